"""gcc and its linker. Clang words its errors in the same way."""

import re

from mcp_workflows.workspace.checks.readers.reading import Reading

_ERROR = re.compile(
    r"^(\S.*?\.(?:[ch](?:c|h|pp|xx)?|mm?|inc|inl)):(\d+)(?::\d+)?: (fatal )?error: (.*?)(?: \[(-W\S+)\])?$",
    re.MULTILINE,
)
_UNDEFINED = re.compile(r"undefined reference to .*")
# gcc's quotation marks follow the locale.
_QUOTES = str.maketrans("\u2018\u2019`", "'''")


def read(reading: Reading) -> None:
    output = reading.evidence.output
    for file, line, fatal, message, warning in _ERROR.findall(output):
        hides = "file" if fatal or message.startswith(("expected ", "unknown type")) else None
        reading.diagnostic(file, int(line), warning, message.translate(_QUOTES), hides)
    for message in dict.fromkeys(_UNDEFINED.findall(output)):
        reading.diagnostic(None, None, "", message.translate(_QUOTES))
