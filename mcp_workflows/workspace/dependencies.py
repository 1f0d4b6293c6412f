"""Gives a worktree what git does not: installed packages, and the files that `.worktreeinclude` names.

Small things are copied at once. A large folder is a layer: it starts empty, and confined commands see the
main checkout's through it, by an overlay mount whose writes are kept apart. Where nothing can be
mounted, the layer is filled with a copy.
"""

import contextlib
import ctypes
import itertools
import json
import os
import re
import shlex
import shutil
import stat
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from anyio import to_thread

from mcp_workflows.domain.access import Overlay
from mcp_workflows.domain.files import is_link
from mcp_workflows.workspace.checkouts import support_folder
from mcp_workflows.workspace.git import git_records
from mcp_workflows.workspace.paths import real, within

INCLUDE_FILE = ".worktreeinclude"
DEPENDENCY_FOLDERS = ("node_modules", "target", "vendor", "vendor/bundle", ".yarn/cache", ".yarn/unplugged")

_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
# An install writes these beside the source, and the project does not load without them.
_INSTALL_PRODUCTS = ("*.egg-info", "_version.py", ".pnp.cjs", ".pnp.loader.mjs", ".yarn/install-state.gz")
# These say where the project or the environment lies.
_PROGRAM_FOLDERS = ("bin", ".bin", "Scripts")
_PATH_FILES = re.compile(r".*\.(pth|egg-link)|_.*editable.*\.py")
_MAX_SCRIPT_BYTES = 1 << 20
_MAX_SHEBANG_BYTES = 127
_MAX_COPIED_FILES = 1000
_MAX_COPIED_BYTES = 2 << 20
_FICLONE = 0x40049409


@dataclass
class Provided:
    """What a worktree got from the main checkout, by paths from its top. None of it is ever committed."""

    layers: list[str] = field(default_factory=list)
    copies: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [*self.layers, *self.copies]


def provided_to(top: Path) -> Provided:
    try:
        return Provided(**json.loads((support_folder(top) / "provided.json").read_bytes()))
    except FileNotFoundError:
        return Provided()


async def provide(repository: Path, top: Path, closed: Iterable[Path]) -> None:
    """Does nothing the second time. Nothing in or around the `closed` paths is taken."""
    record = support_folder(top) / "provided.json"
    if record.exists() or not (repository / ".git").exists():
        return
    # Git does not look into a folder that is wholly untracked, so this is quick however much is installed.
    untracked = await git_records(repository, "ls-files", "--others", "--directory")
    included = []
    if (repository / INCLUDE_FILE).is_file():
        options = ("--others", "--ignored", "--directory", f"--exclude-from={INCLUDE_FILE}")
        included = await git_records(repository, "ls-files", *options)
    provided = await to_thread.run_sync(_choose, repository, top, untracked, included, [*closed, top])
    # Recorded first, or after a kill the copies would pass for an agent's work.
    draft = record.with_suffix(".new")
    draft.write_bytes(json.dumps(asdict(provided)).encode())
    draft.replace(record)
    await to_thread.run_sync(_lay_out, repository, top, provided)


def overlays_of(repository: Path, top: Path) -> list[Overlay]:
    overlays = []
    for number, name in enumerate(provided_to(top).layers):
        source, place = real(repository / name), top / name
        # A command may have moved the place away, or put a link there.
        if _may_follow(repository / name) and source.is_dir() and real(place) == place:
            with contextlib.suppress(FileNotFoundError, FileExistsError, NotADirectoryError):
                place.mkdir()
            if place.is_dir():
                overlays.append(Overlay(source, place, support_folder(top) / "changes" / str(number)))
    return overlays


def is_filled(top: Path) -> bool:
    return (support_folder(top) / "filled").exists()


def fill_layers(repository: Path, top: Path) -> None:
    """Copies into each layer what its overlay shows. It can be cut short and done again."""
    if is_filled(top):
        return
    for overlay in overlays_of(repository, top):
        copier = _Copier(repository, top, overlay.main, overlay.place)
        if (upper := overlay.changes / "upper").exists():
            copier.copy_folder(upper, overlay.place)
        copier.copy_folder(overlay.main, overlay.place, upper)
    outdate_builds(repository, top)
    (support_folder(top) / "filled").touch()


def outdate_builds(repository: Path, top: Path) -> None:
    """Cargo and Maven go by times, so they would take a later build in the main checkout for this one's."""
    layers = provided_to(top).layers
    builds = [repository / name for name in layers if PurePosixPath(name).name == "target"]
    if not builds:
        return
    dated = support_folder(top) / "dated"
    outputs = (path for build in builds for depth in ("*", "*/*", "*/*/deps") for path in build.glob(depth))
    if dated.exists() and all(_modified(path) < _modified(dated) for path in outputs):
        return
    dated.touch()
    skipped = {top / name for name in layers}
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if Path(folder, name) not in skipped]
        for file in (Path(folder, name) for name in files):
            if not file.is_symlink():
                os.utime(file)


def _modified(path: Path) -> int:
    try:
        return path.lstat().st_mtime_ns
    except FileNotFoundError:
        return 0


def _choose(
    repository: Path, top: Path, untracked: list[str], included: list[str], closed: list[Path]
) -> Provided:
    def is_wanted(name: str) -> bool:
        source, target = repository / name, top / name
        is_closed = within(real(source), closed) or any(path.is_relative_to(source) for path in closed)
        return not is_closed and not os.path.lexists(target) and real(target) == target

    # A new folder that the worktree lacks is the user's uncommitted work, and so is all that is in it.
    names = [name.removesuffix("/") for name in untracked if (top / name).parent.is_dir()]
    environments = [name for name in names if _is_environment(repository / name)]
    programs = [real(entry) for entry in os.get_exec_path() if Path(entry).is_absolute()]
    programs += [real(repository / name / "bin/python") for name in environments]
    programs = [path for path in programs if path.is_relative_to(repository)]
    layers = {
        name
        for name in names
        if name in environments
        or _matches(name, DEPENDENCY_FOLDERS)
        or any(path.is_relative_to(repository / name) for path in programs)
    }
    layers = {name for name in layers if (repository / name).is_dir() and _may_follow(repository / name)}
    wanted = {*layers, *(name for name in names if _matches(name, _INSTALL_PRODUCTS))}
    wanted.update(name.removesuffix("/") for name in included)
    provided = Provided()
    for name in sorted(filter(is_wanted, wanted)):
        if wanted.isdisjoint(map(str, PurePosixPath(name).parents)):
            (provided.layers if name in layers or _is_bulky(repository / name) else provided.copies).append(
                name
            )
    return provided


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(f"/{name}", f"*/{pattern}") for pattern in patterns)


def _is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _may_follow(source: Path) -> bool:
    """An agent can plant a link in the main checkout, so one counts only if it leads to packages."""
    behind = real(source)
    return behind == source or _is_environment(behind) or behind.name == source.name == "node_modules"


def _is_bulky(source: Path) -> bool:
    if is_link(source) or not source.is_dir():
        return False
    paths = list(itertools.islice(source.rglob("*"), _MAX_COPIED_FILES))
    return len(paths) == _MAX_COPIED_FILES or sum(path.lstat().st_size for path in paths) > _MAX_COPIED_BYTES


def _lay_out(repository: Path, top: Path, provided: Provided) -> None:
    for name in provided.layers:
        (top / name).mkdir(parents=True, exist_ok=True)
    for name in provided.copies:
        source, target = repository / name, top / name
        target.parent.mkdir(parents=True, exist_ok=True)
        _Copier(repository, top, source, target).copy(source, target)


class _Copier:
    """Copies from the main checkout, and points what named that checkout to the worktree.

    What the worktree already has stays as it is. No link is followed.
    """

    def __init__(self, repository: Path, top: Path, source: Path, target: Path) -> None:
        self._repository = repository
        self._top = top
        self._draft = support_folder(top) / "copying"
        self._moves = {os.fsencode(source): os.fsencode(target), os.fsencode(repository): os.fsencode(top)}
        self._old_places = re.compile(rb"(?<![\w.-])(%s)(?![\w.-])" % b"|".join(map(re.escape, self._moves)))
        self._can_clone = sys.platform in ("linux", "darwin")

    def copy_folder(self, source: Path, target: Path, changes: Path | None = None) -> None:
        """`changes` is an overlay's upper folder. What was deleted there is left out."""
        if changes and not changes.exists():
            changes = None
        if changes and _hides_lower_folder(changes):
            return
        for entry in source.iterdir():
            changed = changes / entry.name if changes else None
            # The user may be installing something just now.
            with contextlib.suppress(FileNotFoundError):
                if not (changed and changed.is_char_device()):
                    self.copy(entry, target / entry.name, changed)

    def copy(self, source: Path, target: Path, changes: Path | None = None) -> None:
        status = source.lstat()
        # On Windows, a link to a folder may look like a folder.
        is_folder = stat.S_ISDIR(status.st_mode) and not is_link(source)
        if os.path.lexists(target):
            if is_folder and target.is_dir() and not is_link(target):
                self.copy_folder(source, target, changes)
        elif is_folder:
            target.mkdir()
            self.copy_folder(source, target)
        elif stat.S_ISLNK(status.st_mode) or stat.S_ISDIR(status.st_mode):
            _make_link(target, self._link(source, target), to_folder=source.is_dir())
        elif stat.S_ISREG(status.st_mode):
            # Under another name first, so that a kill leaves no half of a file.
            self._draft.unlink(missing_ok=True)
            self._write_draft(source, status)
            self._draft.chmod(stat.S_IMODE(status.st_mode))
            os.utime(self._draft, ns=(status.st_atime_ns, status.st_mtime_ns))
            self._draft.replace(target)

    def _link(self, source: Path, target: Path) -> str:
        destination = os.readlink(source).removeprefix("\\\\?\\")  # noqa: PTH115
        if not Path(destination).is_absolute():
            original = self._repository / target.parent.relative_to(self._top) / destination
            if Path(os.path.normpath(original)).is_relative_to(self._repository):
                return destination
            destination = os.path.normpath(original)
        return os.fsdecode(self._moved(os.fsencode(destination)))

    def _moved(self, text: bytes) -> bytes:
        return self._old_places.sub(lambda found: self._moves[found[1]], text)

    def _write_draft(self, source: Path, status: os.stat_result) -> None:
        may_name_places = source.parent.name in _PROGRAM_FOLDERS or _PATH_FILES.fullmatch(source.name)
        if may_name_places and status.st_size <= _MAX_SCRIPT_BYTES:
            text = source.read_bytes()
            self._draft.write_bytes(text if b"\0" in text else self._moved_script(text))
            return
        self._can_clone = self._can_clone and _clone(source, self._draft)
        if not self._can_clone:
            shutil.copyfile(source, self._draft)

    def _moved_script(self, text: bytes) -> bytes:
        first, _, rest = text.partition(b"\n")
        moved = self._moved(first)
        if moved != first and first.startswith(b"#!/") and b"python" in first:
            words = [os.fsdecode(self._moved(word)) for word in first[2:].split()]
            if len(moved) > _MAX_SHEBANG_BYTES or len(moved.split()) > len(words):
                # The kernel cannot run such a line. This one is both shell and Python.
                moved = os.fsencode(f"#!/bin/sh\n'''exec' {shlex.join(words)} \"$0\" \"$@\"\n' '''")
        return moved + text[len(first) : len(first) + 1] + self._moved(rest)


def _make_link(link: Path, destination: str, *, to_folder: bool) -> None:
    if sys.platform == "win32" and to_folder:
        import _winapi

        # Only an administrator may make a symbolic link. A junction needs its folder to be there.
        folder = real(link.parent / destination)
        folder.mkdir(parents=True, exist_ok=True)
        _winapi.CreateJunction(str(folder), str(link))
    else:
        link.symlink_to(destination)


def _clone(source: Path, target: Path) -> bool:
    """Btrfs, XFS and APFS can share a file's blocks with its copy."""
    if sys.platform == "darwin":
        return not ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), 0)
    import fcntl

    with source.open("rb") as original, target.open("wb") as copy:
        try:
            fcntl.ioctl(copy, _FICLONE, original.fileno())
        except OSError:
            return False
    return True


def _hides_lower_folder(folder: Path) -> bool:
    """An overlay marks a folder that was deleted and made anew."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False
