"""A checkout at one moment: its commit, branches and stashes, and every file that this commit cannot restore.

The copies are ours, byte for byte: no filter of git's touches them, and nothing is written to the repository.
"""

import gzip
import hashlib
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path

from anyio import to_thread

from mcp_workflows.domain.limits import MIB
from mcp_workflows.workspace.access.asking_git import ask_git
from mcp_workflows.workspace.access.bulk import entries_of, files_below
from mcp_workflows.workspace.access.paths import real, within
from mcp_workflows.workspace.access.project_folders import project_folders
from mcp_workflows.workspace.git.new_branches import BRANCH_PREFIX
from mcp_workflows.workspace.git.running import GitError, git, git_items

# A file's mode and id, as git writes them: "100644 3b18e5…".
Version = str
ABSENT, LINK, SUBMODULE = "", "120000", "160000"
PACK = "commits.pack"
_STATUS = (
    *("--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=normal"),
    *("--ignored=matching", "--ignore-submodules=all"),
)


@dataclass
class _Room:
    """How much is kept of one file or folder that git lists, and how much in total."""

    files: int
    size: int
    left: int

    def takes(self, paths: list[Path]) -> bool:
        size = sum(map(_size, paths))
        fits = len(paths) <= self.files and size <= min(self.size, self.left)
        self.left -= size * fits
        return fits


@dataclass
class Snapshot:
    """Files are named from `top`. A file that is in neither `files` nor `skipped` is as `head` has it."""

    root: str
    top: str
    in_git: bool = False
    # Each of these fields is empty if the checkout has no such thing.
    head: str = ""
    branch: str = ""
    files: dict[str, Version] = field(default_factory=dict)
    permissions: dict[str, int] = field(default_factory=dict)
    # Where the index differs from `head`.
    staged: dict[str, Version] = field(default_factory=dict)
    # Files and folders that were not read, each with whether git ignores it or a tool can make it again.
    skipped: dict[str, bool] = field(default_factory=dict)
    submodules: list[str] = field(default_factory=list)
    branches: dict[str, str] = field(default_factory=dict)
    # The message of each stash by its commit, the newest first.
    stashes: dict[str, str] = field(default_factory=dict)

    def knows(self, name: str) -> bool:
        parts = name.split("/")
        ways = ("/".join(parts[:count]) for count in range(1, len(parts) + 1))
        return name in self.files or self.skipped.keys().isdisjoint(ways)


async def first_snapshot(root: Path, store: Path, closed: Collection[Path]) -> Snapshot:
    """Keeps copies in `store`. Nothing in the `closed` folders is taken."""
    snapshot = Snapshot(str(root), str(top := project_folders(root)[-1]), (top / ".git").exists())
    overlooked = []
    try:
        listed = await git_items(root, "ls-files", "--stage", "-v", "--full-name") if snapshot.in_git else []
    except GitError:
        snapshot, listed = Snapshot(str(root), str(root)), []
    for item in listed:
        name = item.partition("\t")[2]
        if item[2:8] == SUBMODULE and (top / name / ".git").exists():
            snapshot.submodules.append(name)
        elif item[0].islower() or (item[0] == "S" and os.path.lexists(top / name)):
            overlooked.append(name)
    await _fill(snapshot, overlooked, closed, store)
    if snapshot.head:
        await to_thread.run_sync(_keep_commits, snapshot, store)
    return snapshot


async def later_snapshot(first: Snapshot, closed: Collection[Path], also: Collection[str] = ()) -> Snapshot:
    """A snapshot only for comparing, which keeps no copies.

    It knows the files of `first`, and those in `also`.
    """
    # A repository that a command has made may name programs for git to run.
    snapshot = Snapshot(first.root, first.top, first.in_git and Path(first.top, ".git").exists())
    await _fill(snapshot, [*first.files, *also], closed, None)
    return snapshot


async def users_branches(top: Path) -> dict[str, str]:
    listed = await git(top, "for-each-ref", "--format=%(refname) %(objectname)", "refs/heads")
    tips = dict(line.split() for line in listed.splitlines())
    return {ref: tip for ref, tip in tips.items() if not ref.startswith(f"refs/heads/{BRANCH_PREFIX}")}


def kept_bytes(store: Path, version: Version) -> bytes | None:
    copy = store / version.partition(" ")[2]
    return gzip.decompress(copy.read_bytes()) if copy.is_file() else None


async def _fill(snapshot: Snapshot, names: list[str], closed: Collection[Path], store: Path | None) -> None:
    top, root = Path(snapshot.top), Path(snapshot.root)
    untracked: list[str] = []
    ignored: list[str] = []
    if not snapshot.in_git:
        untracked = [
            (path.relative_to(top)).as_posix() for path in sorted(root.glob("*")) if path.name != ".git"
        ]
    for item in await git_items(root, "status", *_STATUS, "--", ".") if snapshot.in_git else ():
        kind, _, rest = item.partition(" ")
        if kind == "#":
            key, _, value = rest.partition(" ")
            if key == "branch.oid" and value != "(initial)":
                snapshot.head = value
            elif key == "branch.head" and value != "(detached)":
                snapshot.branch = f"refs/heads/{value}"
        elif kind in "?!":
            (untracked if kind == "?" else ignored).append(rest.removesuffix("/"))
        elif kind == "u":
            names.append(rest.split(" ", 9)[9])
        else:
            state, _, _, mode, _, _, blob, name = rest.split(" ", 7)
            names.append(name)
            if state[0] != ".":
                snapshot.staged[name] = f"{mode} {blob}" if int(mode) else ABSENT
    if snapshot.in_git:
        snapshot.branches = await users_branches(top)
        stashes = []
        with suppress(GitError):  # There is no stash.
            stashes = await git_items(top, "log", "--walk-reflogs", "--format=%H %gs", "refs/stash", "--")
        snapshot.stashes = {
            commit: message for commit, _, message in (each.partition(" ") for each in stashes)
        }

    def read() -> None:
        wanted = [*names, *_within(snapshot, untracked, _Room(50_000, 256 * MIB, 1024 * MIB), closed, False)]
        wanted += _within(snapshot, ignored, _Room(1000, 16 * MIB, 64 * MIB), closed, True)
        _read_files(snapshot, [name for name in wanted if not within(top / name, closed)], store)

    await to_thread.run_sync(read)


def _within(
    snapshot: Snapshot, names: list[str], room: _Room, closed: Collection[Path], are_ignored: bool
) -> Iterator[str]:
    """The files of those entries that fit the room. The others are noted as skipped."""
    top = Path(snapshot.top)
    # Single files first, as a `.env` matters more than a folder of build products.
    for name in sorted(names, key=lambda name: (top / name).is_dir()):
        paths, is_bulk = [top / name], False
        if paths[0].is_dir() and not paths[0].is_symlink():
            with suppress(OSError):
                is_bulk = not entries_of(top / name) and any((top / name).iterdir())
            paths = list(islice(files_below(paths, closed), room.files + 1))
        if not is_bulk and room.takes(paths):
            yield from (path.relative_to(top).as_posix() for path in paths)
        else:
            snapshot.skipped[name] = are_ignored or is_bulk


def _size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except OSError:
        return 0


def _read_files(snapshot: Snapshot, names: list[str], store: Path | None) -> None:
    is_plain_folder = cache(lambda folder: real(folder) == folder)
    for name in dict.fromkeys(names):
        path = Path(snapshot.top, name)
        try:
            mode = path.lstat().st_mode if is_plain_folder(path.parent) else 0
            if not (stat.S_ISLNK(mode) or stat.S_ISREG(mode)):
                raise FileNotFoundError
            data = os.fsencode(path.readlink()) if stat.S_ISLNK(mode) else path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            snapshot.files[name] = ABSENT
        except OSError:
            snapshot.skipped[name] = False
        else:
            blob = hashlib.new("sha256" if len(snapshot.head) == 64 else "sha1", b"blob %d\0" % len(data))
            blob.update(data)
            kind = LINK if stat.S_ISLNK(mode) else "100755" if mode & stat.S_IXUSR else "100644"
            snapshot.files[name], snapshot.permissions[name] = (
                f"{kind} {blob.hexdigest()}",
                stat.S_IMODE(mode),
            )
            if store:
                (store / blob.hexdigest()).write_bytes(gzip.compress(data, 1))


def _keep_commits(snapshot: Snapshot, store: Path) -> None:
    """What only a branch, a stash or the index holds would go with the next `git gc`."""
    top = Path(snapshot.top)
    blobs = (version.partition(" ")[2] for version in snapshot.staged.values() if version)
    if wanted := {*snapshot.branches.values(), *snapshot.stashes, *blobs} - {snapshot.head}:
        pushed = os.fsdecode(ask_git(top, "rev-parse", "--remotes") or b"").split()
        revisions = "".join(f"{each}\n" for each in (*wanted, "--not", snapshot.head, *pushed))
        if pack := ask_git(top, "pack-objects", "--revs", "--stdout", "--quiet", stdin=revisions.encode()):
            (store / PACK).write_bytes(pack)
