"""Ruff, in its full and its concise format, which is also flake8's."""

import re

from mcp_workflows.workspace.checks.readers.reading import Reading

_RULE = (
    r"(?P<rule>[A-Z]+\d+|SyntaxError|unformatted|[a-z]+(?:-[a-z0-9]+)+(?=:)):? (?:\[\*\] )?(?P<message>.*)"
)
_LOCATION = r"(?P<file>\S.*?\.(?:pyi?|ipynb|toml))(?::cell \d+)?:(?P<line>\d+):\d+"
_FORMATS = [
    re.compile(text, re.MULTILINE) for text in (rf"^{_RULE}\n *--> {_LOCATION}", rf"^{_LOCATION}: {_RULE}")
]
_UNFORMATTED = re.compile(r"^Would reformat: (.+)", re.MULTILINE)


def read(reading: Reading) -> None:
    output = reading.evidence.output
    reading.has_run = "All checks passed!" in output
    for error in (error for shape in _FORMATS for error in shape.finditer(output)):
        hides = "file" if error["rule"] in ("invalid-syntax", "SyntaxError", "E999") else None
        reading.diagnostic(error["file"], int(error["line"]), error["rule"], error["message"], hides)
    for file in _UNFORMATTED.findall(output):
        reading.diagnostic(file, None, "unformatted", "File would be reformatted")
