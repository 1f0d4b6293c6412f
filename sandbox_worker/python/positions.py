"""Finds the script's own line in a stack or an error."""

import re
import sys
from itertools import islice
from types import FrameType

from sandbox_worker.ledger import Fault

FILENAME = "<workflow>"
# The name of the async function whose body the script is, and of its module.
SCRIPT = "workflow"
# Set on an error that the host threw: its line and its request. No script can read or write such a name.
ORIGIN = "__call_origin__"

_WRAPPER_PREFIX = re.compile(rf"\b{SCRIPT}\.<locals>\.")


def current_line() -> int | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename != FILENAME:
        frame = frame.f_back
    return frame.f_lineno if frame else None


def column_of(lines: list[str], line: int, byte_offset: int) -> int:
    return len(lines[line - 1].encode(errors="replace")[:byte_offset].decode(errors="ignore")) + 1


def fault_of(error: BaseException, lines: list[str], fallback_line: int | None = None) -> Fault:
    try:
        detail = _WRAPPER_PREFIX.sub("", str(error))
    except BaseException:
        detail = ""
    message = f"{type(error).__name__}: {detail}" if detail else type(error).__name__
    if origin := vars(error).get(ORIGIN):
        return Fault(message, origin[0], None, origin[1])
    deepest, entry = None, error.__traceback__
    while entry:
        if entry.tb_frame.f_code.co_filename == FILENAME:
            deepest = entry
        entry = entry.tb_next
    if deepest is None or not deepest.tb_lineno:
        return Fault(message, fallback_line)
    line, _, offset, _ = next(islice(deepest.tb_frame.f_code.co_positions(), deepest.tb_lasti // 2, None))
    known = line == deepest.tb_lineno and offset is not None
    return Fault(
        message, deepest.tb_lineno, column_of(lines, deepest.tb_lineno, offset or 0) if known else None
    )
