"""pyright."""

import re

from mcp_workflows.workspace.checks.readers.reading import Reading

# A message goes on in lines that are indented further, and ends with its rule.
_ERROR = re.compile(r"^  (\S.*?):(\d+):\d+ - error: (.*(?:\n[ \xa0]{3,}\S.*)*)", re.MULTILINE)
_RULE = re.compile(r" \((report\w+)\)$")
_SUMMARY = re.compile(r"^\d+ errors?, \d+ warnings?, \d+ (?:informations?|notes?)", re.MULTILINE)
_GIVES_UNKNOWN = ("", "reportMissingImports", "reportUndefinedVariable", "reportMissingParameterType")


def read(reading: Reading) -> None:
    reading.has_run = bool(_SUMMARY.search(reading.evidence.output))
    for file, line, text in _ERROR.findall(reading.evidence.output):
        rule = "".join(_RULE.findall(text))
        reading.diagnostic(
            file, int(line), rule, _RULE.sub("", text), "file" if rule in _GIVES_UNKNOWN else None
        )
