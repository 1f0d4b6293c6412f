"""Python's errors, from the hooks' logs or from a printed traceback."""

import re
from typing import Any

from mcp_workflows.workspace.checks.readers.causes import Crash, Frame

_ASSERTIONS = ("AssertionError", "Failed")
_FRAME = re.compile(
    r'^(?:E)? *File "(.+)", line (\d+)(?:, in (.+))?$|^(\S+\.py):(\d+):(?: in (\S+))?', re.MULTILINE
)
_ERROR = re.compile(r"^(?:E +)?(?:\w+\.)*(\w*(?:Error|Exception))(?:: (.*))?$", re.MULTILINE)


def logged_crash(error: dict[str, Any] | None) -> Crash | None:
    if not error:
        return None
    frames, called = ([Frame(*frame) for frame in error.get(key, ())] for key in ("frames", "called"))
    return Crash(error["type"], error["message"], frames, called, error["type"] in _ASSERTIONS)


def printed_crash(text: str) -> Crash:
    frames = [
        Frame(at[1] or at[4], int(at[2] or at[5]), at[3] or at[6] or "") for at in _FRAME.finditer(text)
    ]
    kind, message = [("Failed", text), *_ERROR.findall(text)][-1]
    return Crash(kind, message, frames, is_assertion=kind in _ASSERTIONS)
