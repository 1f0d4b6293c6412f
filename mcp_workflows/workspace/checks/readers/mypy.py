"""mypy."""

import re

from mcp_workflows.workspace.checks.readers.reading import Reading

_ERROR = re.compile(r"^(\S.*?\.pyi?)(?::(\d+))?(?::\d+)*: error: (.*?)(?:  \[([\w-]+)\])?$", re.MULTILINE)
_SUMMARY = re.compile(
    r"^(?:Success: no issues found in|Found \d+ errors? in) \d+ (?:source )?file", re.MULTILINE
)
# After these errors a value is `Any`, and nothing that is done with it is checked.
_GIVES_ANY = (
    "no-untyped-def",
    "import-not-found",
    "import-untyped",
    "name-defined",
    "type-arg",
    "var-annotated",
)


def read(reading: Reading) -> None:
    output = reading.evidence.output
    reading.has_run = bool(_SUMMARY.search(output))
    has_stopped = "(errors prevented further checking)" in output
    for file, line, message, code in _ERROR.findall(output):
        hides = "all" if has_stopped or code == "syntax" else "file" if code in _GIVES_ANY else None
        reading.diagnostic(file, int(line) if line else None, code, message, hides)
