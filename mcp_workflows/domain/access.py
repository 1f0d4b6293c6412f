"""What an agent or a command may touch."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol


class Access(StrEnum):
    READ = "read"
    WRITE = "write"
    FULL = "full"

    @property
    def can_write(self) -> bool:
        return self is not Access.READ

    def covers(self, other: "Access") -> bool:
        return _RANK[self] >= _RANK[other]


_RANK = {access: rank for rank, access in enumerate(Access)}


@dataclass(frozen=True)
class Grants:
    """What only the user can allow to confined commands."""

    allowed_hosts: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()
    write_paths: tuple[Path, ...] = ()
    allow_loopback: bool = False


@dataclass(frozen=True)
class Ceilings:
    """What a command's processes may use together, at every access."""

    # None stands for three quarters of the machine's memory.
    memory_mb: int | None = None
    processes: int = 2000
    # The size of the files that a command writes. None stands for half of the space that is free at its
    # start.
    scratch_mb: int | None = None


@dataclass(frozen=True)
class Overlay:
    """A folder of the main checkout that commands see in a worktree. Their writes never reach it."""

    main: Path
    # An empty folder in the worktree.
    mount_point: Path
    # Takes what commands write. It lies outside the worktree and the project, and is made on first use.
    changes: Path


@dataclass(frozen=True)
class Mounts:
    """Shows commands a worktree at its project's own path, at every access. It needs namespaces."""

    worktree: Path
    project: Path
    # The repository's common git folder. The worktree would hide it, so commands get it at `git_folder_at`,
    # an empty folder outside the worktree and the project that is made on first use.
    git_folder: Path
    git_folder_at: Path
    overlays: tuple[Overlay, ...] = ()
    # The folders in the worktree that have a `.git` file of their own.
    submodules: tuple[Path, ...] = ()


class CallFiles(Protocol):
    """What the file tools know of a call's commands."""

    @property
    def folder(self) -> Path | None:
        """Holds their $TMPDIR as "tmp" and their saved output as "output", once it is made."""

    def make_folder(self) -> Path: ...


class Masking(Protocol):
    def mask(self, text: str) -> str: ...


@dataclass(frozen=True)
class Scope:
    """Where work happens and how far it may reach. Every path is absolute and resolved."""

    directory: Path
    # Readable, and writable from `write` access up. `directory` lies in one of them.
    roots: tuple[Path, ...]
    access: Access = Access.READ
    web: bool = False
    read_paths: tuple[Path, ...] = ()
    # Our own config and runs: out of reach even where they lie inside a root.
    private: tuple[Path, ...] = ()
    # Outside the roots, yet commands must write there: a worktree's share of the git folder.
    command_write_paths: tuple[Path, ...] = ()
    command_timeout: float = 600
    ceilings: Ceilings = Ceilings()
    grants: Grants = Grants()
    # The run's own folder for files that outlast a call. Resumes share it.
    scratch: Path | None = None
    # The project's build caches, which last across runs.
    caches: Path | None = None
    mounts: Mounts | None = None
    # The main checkout, for a worktree without mounts: a test that reaches for it must fail. The file tools
    # can still read it, and what is granted by name inside it stays open.
    hidden_from_commands: tuple[Path, ...] = ()
    # More environment for commands, at every access. A PATH here goes before the usual one.
    variables: tuple[tuple[str, str], ...] = ()
    # The run's secrets. Read them through `secrets_of`.
    secrets: Masking | None = field(default=None, compare=False, repr=False)
    # A commit. Instruction files that differ from it are work under review, so agents get the commit's
    # version.
    instructions_from: str = ""
    # Set by `call_session`.
    session: CallFiles | None = field(default=None, compare=False, repr=False)

    def seen_at(self, path: Path) -> Path:
        """Where commands find a path."""
        if mounts := self.mounts:
            for real, seen in ((mounts.worktree, mounts.project), (mounts.git_folder, mounts.git_folder_at)):
                if path.is_relative_to(real):
                    return seen / path.relative_to(real)
        return path

    @property
    def granted(self) -> Grants:
        """The grants that act at this access."""
        return (
            Grants(allow_loopback=self.grants.allow_loopback) if self.access is Access.READ else self.grants
        )


@dataclass(frozen=True)
class Denial:
    """Something that was refused, and the setting that would allow it."""

    action: str
    setting: str
