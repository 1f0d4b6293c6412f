"""Where a failure comes from. A cause holds no line number or value, so it changes only with the fault."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcp_workflows.domain.checks import Failure
from mcp_workflows.domain.file_kinds import is_test_file
from mcp_workflows.domain.text import head_and_tail, one_line, printable
from mcp_workflows.workspace.checks.readers.evidence import Evidence

_MESSAGE_BYTES = 1000
_CAUSE_WIDTH = 200
# A message that matches this names its own origin, wherever it shows.
NAMES_ITS_ORIGIN = re.compile(
    r"no module named|cannot import|has no attribute|cannot find|is not a (function|constructor)"
    r"|does not (exist|provide)|no exported member|no member named|unresolved|no method named|no such file"
    r"|could not be resolved|unknown import|undefined reference|untyped function|unexpected keyword"
    r"|missing .*argument|argument .* to \"|too (many|few) arguments|library stubs|^undefined: ",
    re.IGNORECASE,
)
_PASSING_DETAILS = re.compile(r"0x[0-9a-fA-F]+|(?<![\w.])(?:/var)?/tmp/[^\s'\"]+|\b\d+(?:\.\d+)?(?:m?s)?\b")


class Frame(NamedTuple):
    file: str
    line: int | None
    function: str = ""


@dataclass(frozen=True)
class Crash:
    """An error that failed a test."""

    type: str
    message: str
    # The outermost frame comes first.
    frames: Sequence[Frame] = ()
    # The functions that a failed assertion calls.
    called: Sequence[Frame] = ()
    is_assertion: bool = False


def failure_of(evidence: Evidence, test: str, crash: Crash, location: Frame | None = None) -> Failure:
    """The failure points at the project's innermost code that took part, or else at the test's `location`."""
    frames = _in_project(evidence, crash.frames)
    is_in_test = (
        not frames or is_test_file(frames[-1].file) or bool(location and frames[-1].file == location.file)
    )
    called = [frame for frame in _in_project(evidence, crash.called) if not is_test_file(frame.file)]
    text = without_folders(evidence, printable(crash.message).strip())
    said = f"{crash.type}: {text}" if crash.type and text else crash.type or text
    at = frames[-1] if frames else location
    if is_in_test and called:
        at = called[0]
        cause = f"A wrong result of {at.function} in {at.file}"
    elif is_in_test and at and crash.is_assertion and at.function.rpartition(".")[2].startswith("test"):
        # Many classes may inherit the function.
        cause = f"{crash.type} in {at.function} of {at.file}"
    elif is_in_test and crash.is_assertion:
        cause = f"{crash.type or 'A failure'} in {test.partition('[')[0]}"
    elif is_in_test or not at or (NAMES_ITS_ORIGIN.search(text) and not crash.is_assertion):
        cause = lasting(said) if text else f"{crash.type or 'A failure'} in {test.partition('[')[0]}"
    elif at.function and not at.function.startswith("<"):
        cause = f"{crash.type} in {at.function} of {at.file}"
    else:
        cause = f"{lasting(said)} in {at.file}"
    return Failure(test, at.file if at else None, at.line if at else None, shortened(said), cause)


def lasting(message: str) -> str:
    """The first line, without what differs from run to run."""
    return one_line(_PASSING_DETAILS.sub("…", message.partition("\n")[0]), _CAUSE_WIDTH)


def shortened(message: str) -> str:
    return head_and_tail(printable(message).strip(), _MESSAGE_BYTES)


def without_folders(evidence: Evidence, text: str) -> str:
    for top in (evidence.top, evidence.seen_top):
        text = text.replace(f"{top.as_uri()}/", "").replace(f"{top}{os.sep}", "").replace(str(top), ".")
    return text


def _in_project(evidence: Evidence, frames: Sequence[Frame]) -> list[Frame]:
    return [
        frame._replace(file=evidence.name_of(frame.file))
        for frame in frames
        if evidence.is_projects(frame.file)
    ]
