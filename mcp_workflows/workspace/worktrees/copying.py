"""Copies files of the main checkout into a worktree, and points what named that checkout to the worktree."""

import contextlib
import ctypes
import os
import re
import shlex
import shutil
import stat
import sys
from pathlib import Path

from mcp_workflows.workspace.access.paths import real

# These say where the project or the environment lies.
_PROGRAM_FOLDERS = ("bin", ".bin", "Scripts")
_PATH_FILES = re.compile(r".*\.(pth|egg-link)|_.*editable.*\.py")
_MAX_SCRIPT_BYTES = 1 << 20
_MAX_SHEBANG_BYTES = 127
_FICLONE = 0x40049409
_JUNCTION = 0xA0000003

# ruff: noqa: PTH101, PTH102, PTH115, PTH118, PTH119, PTH123 - with paths it takes twice as long


class Copier:
    """Copies one file or folder to `target` in the worktree. It follows no link and replaces nothing."""

    def __init__(self, repository: Path, top: Path, source: Path, target: Path) -> None:
        self._repository = repository
        self._top = top
        self._source = source
        self._target = target
        self._moves = {os.fsencode(source): os.fsencode(target), os.fsencode(repository): os.fsencode(top)}
        self._old_paths = re.compile(rb"(?<![\w.-])(%s)(?![\w.-])" % b"|".join(map(re.escape, self._moves)))
        self._can_clone = sys.platform in ("linux", "darwin")

    def copy(self, upper: Path | None = None) -> None:
        """`upper` holds what was written over the source through an overlay."""
        over = [str(upper)] if upper and upper.exists() else []
        self._copy([*over, str(self._source)], str(self._target))

    def _copy(self, versions: list[str], target: str) -> None:
        """The first of `versions` hides the other, unless both are folders."""
        source = versions[0]
        status = os.lstat(source)
        if _is_folder(status):
            self._copy_folder(versions[:1] if _hides_lower_folder(source) else versions, target)
        elif stat.S_ISLNK(status.st_mode) or stat.S_ISDIR(status.st_mode):
            _make_link(Path(target), self._link(source, Path(target)), to_folder=Path(source).is_dir())
        # An overlay marks a deleted file with a device of that name.
        elif stat.S_ISREG(status.st_mode):
            self._copy_file(source, target, status)
            os.chmod(target, stat.S_IMODE(status.st_mode))
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _copy_folder(self, versions: list[str], target: str) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(target)
        if not _is_folder(os.lstat(target)):
            return
        entries: dict[str, list[str]] = {}
        for folder in versions:
            if _is_folder(os.lstat(folder)):
                for entry in list(os.scandir(folder)):
                    entries.setdefault(entry.name, []).append(entry.path)
        for name, found in entries.items():
            # The user may be installing something just now.
            with contextlib.suppress(FileNotFoundError, FileExistsError):
                self._copy(found, os.path.join(target, name))

    def _copy_file(self, source: str, target: str, status: os.stat_result) -> None:
        folder, name = os.path.split(source)
        may_name_paths = os.path.basename(folder) in _PROGRAM_FOLDERS or _PATH_FILES.fullmatch(name)
        is_script = may_name_paths and status.st_size <= _MAX_SCRIPT_BYTES
        # APFS, Btrfs and XFS can share a file's blocks with its copy.
        if sys.platform == "darwin" and self._can_clone and not is_script:
            self._can_clone = not ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), 0)
            if self._can_clone:
                return
        with open(source, "rb") as original, open(target, "xb") as copy:
            if is_script:
                text = original.read()
                copy.write(text if b"\0" in text else self._moved_script(text))
                return
            if sys.platform == "linux" and self._can_clone:
                import fcntl

                with contextlib.suppress(OSError):
                    fcntl.ioctl(copy, _FICLONE, original.fileno())
                    return
                self._can_clone = False
            shutil.copyfileobj(original, copy)

    def _link(self, source: str, target: Path) -> str:
        destination = os.readlink(source).removeprefix("\\\\?\\")
        if not Path(destination).is_absolute():
            original = os.path.normpath(self._repository / target.parent.relative_to(self._top) / destination)
            if Path(original).is_relative_to(self._repository):
                return destination
            destination = original
        return os.fsdecode(self._moved(os.fsencode(destination)))

    def _moved(self, text: bytes) -> bytes:
        return self._old_paths.sub(lambda found: self._moves[found[1]], text)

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


def _is_folder(status: os.stat_result) -> bool:
    """On Windows, a link to a folder looks like a folder."""
    return stat.S_ISDIR(status.st_mode) and getattr(status, "st_reparse_tag", 0) != _JUNCTION


def _hides_lower_folder(folder: str) -> bool:
    """An overlay marks a folder that was deleted and made anew."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False
