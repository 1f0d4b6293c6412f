"""rustc and Clippy, in the full and the short format."""

import re

from mcp_workflows.workspace.checks.readers.reading import Reading

_ERROR = r"error(?:\[(?P<code>E\d+)\])?: (?P<message>.*)"
_LOCATION = r"(?P<file>\S.*?\.rs):(?P<line>\d+):\d+"
_FORMATS = [
    re.compile(text, re.MULTILINE) for text in (rf"^{_ERROR}\n *--> {_LOCATION}", rf"^{_LOCATION}: {_ERROR}")
]
_UNRESOLVED = ("E0405", "E0412", "E0425", "E0432", "E0433", "E0583")
# Borrows are checked only in a function whose types are right.
_BORROWS = ("E0381", "E0382", "E0384", "E0499", "E0502", "E0505", "E0506", "E0507", "E0515", "E0596", "E0597")
_SYNTAX = re.compile(r"expected |unexpected |.*delimiter|unterminated|unknown start")


def read(reading: Reading) -> None:
    found = (error for shape in _FORMATS for error in shape.finditer(reading.evidence.output))
    # Cargo compiles a library twice, once with its tests.
    for error in {error[0]: error for error in found}.values():
        code, message = error["code"] or "", error["message"]
        stops = code in _UNRESOLVED or (not code and _SYNTAX.match(message))
        hides = "all" if stops else "file" if code and code not in _BORROWS else None
        reading.diagnostic(error["file"], int(error["line"]), code, message, hides)
