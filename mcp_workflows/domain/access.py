"""What an agent or a command may touch."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class Access(StrEnum):
    READ = "read"
    WRITE = "write"
    FULL = "full"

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
    grants: Grants = Grants()
    # The run's own folder for files that outlast a call. Resumes share it.
    scratch: Path | None = None


@dataclass(frozen=True)
class Denial:
    """Something that was refused, and the setting that would allow it."""

    action: str
    setting: str
