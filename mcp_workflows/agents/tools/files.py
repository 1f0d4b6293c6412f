"""Opening and replacing files at paths that were already resolved and checked against the scope.

A FIFO or a device is refused without waiting on it. A replaced file is whole, old or new, at all times.
"""

import codecs
import difflib
import hashlib
import os
import secrets
import stat
import sys
from io import BufferedReader, TextIOWrapper
from pathlib import Path

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.files import move_over
from mcp_workflows.workspace.access.paths import is_private, readable, real

# As git does, take a NUL among the first bytes for the sign of a binary file.
SNIFF_BYTES = 8000

_O_NOFOLLOW_ANY = 0x2000_0000  # macOS; the os module lacks it
# The longer first, as the mark of UTF-32 starts like that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


def encoding_of(start: bytes) -> tuple[bytes, str]:
    """The byte order mark that a file starts with, if any, and the encoding of what follows."""
    return next(((mark, name) for mark, name in _MARKS.items() if start.startswith(mark)), (b"", "utf-8"))


def decoded(data: bytes) -> str:
    mark, encoding = encoding_of(data)
    return data[len(mark) :].decode(encoding, "replace")


def is_binary(start: bytes) -> bool:
    return b"\0" in start[:SNIFF_BYTES] and "\0" in decoded(start[:SNIFF_BYTES])


def open_text(file: BufferedReader) -> TextIOWrapper | None:
    """None for a binary file. Only LF ends a line, so that the numbers agree with git's."""
    file.seek(0)
    if is_binary(start := file.read(SNIFF_BYTES)):
        return None
    mark, encoding = encoding_of(start)
    file.seek(len(mark))
    return TextIOWrapper(file, encoding, errors="replace", newline="\n")


def open_regular(path: Path) -> BufferedReader:
    _require_regular(path, path.stat())  # before opening, which itself disturbs a FIFO or a device
    file = open(path, "rb", opener=_open_checked)  # noqa: SIM115
    try:
        _require_regular(path, os.fstat(file.fileno()))
    except Refusal:
        file.close()
        raise
    return file


def _require_regular(path: Path, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise Refusal(f"{path.name} is a folder. Use list to see its files.")
    if not stat.S_ISREG(status.st_mode):
        raise Refusal(f"{path.name} is a pipe, a socket or a device, not a file.")


def _open_checked(path: str | Path, flags: int) -> int:
    """A command running meanwhile may have turned a part of the checked path into a symlink."""
    if sys.platform != "win32":
        flags |= os.O_NONBLOCK | (_O_NOFOLLOW_ANY if sys.platform == "darwin" else os.O_NOFOLLOW)
    descriptor = os.open(path, flags, 0o666)
    if sys.platform == "linux":
        opened = os.readlink(f"/proc/self/fd/{descriptor}")  # noqa: PTH115
        if opened not in (str(path), f"{path} (deleted)"):
            os.close(descriptor)
            raise Refusal(f"{Path(path).name} moved while it was being opened. Try again.")
    return descriptor


def version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def fingerprint(path: Path) -> str:
    """Changes with the file's bytes. Empty if there is no file to read."""
    # Most of the instruction files that are looked for do not exist, and resolving a path is slow.
    if not os.path.exists(path):  # noqa: PTH110 - it never raises
        return ""
    try:
        with open_regular(real(path)) as file:
            return hashlib.file_digest(file, "blake2s").hexdigest()
    except (Refusal, OSError):
        return ""


def replace_file(path: Path, data: bytes, old: os.stat_result | None) -> None:
    """Puts `data` at `path`, with the mode of the `old` file there."""
    if old and not os.access(path, os.W_OK):
        raise Refusal(f"{path.name} is marked read-only.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".mcp-workflows-{secrets.token_hex(6)}")
    try:
        with open(draft, "xb", opener=_open_checked) as file:
            if old:
                mode = stat.S_IMODE(old.st_mode)
                os.chmod(file.fileno() if os.chmod in os.supports_fd else draft, mode)  # noqa: PTH101
            file.write(data)
        move_over(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def missing(path: Path, shown: str, scope: Scope) -> Refusal:
    """The error for a path that does not exist, with the name that was probably meant."""
    try:
        names = sorted(sibling.name for sibling in readable(scope, str(path.parent)).iterdir())
    except (Refusal, OSError):
        names = []
    close = difflib.get_close_matches(path.name, names, cutoff=0.75)
    close = [name for name in close if not is_private(path.parent / name, scope)]
    hint = f"Did you mean {close[0]} in that folder?" if close else "Find it with list."
    return Refusal(f"{shown} does not exist. {hint}")
