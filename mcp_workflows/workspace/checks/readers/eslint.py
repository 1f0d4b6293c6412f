"""ESLint's default format: a file, then its problems."""

import re

from mcp_workflows.workspace.checks.readers.reading import Reading

_FILE = re.compile(r"^(\S.*)\n((?: +\d+:\d+ +(?:error|warning) .*\n?)+)", re.MULTILINE)
_PROBLEM = re.compile(r"^ +(\d+):\d+ +(error|warning) +(.*?)(?:  +(\S+))? *$", re.MULTILINE)


def read(reading: Reading) -> None:
    output = reading.evidence.output
    reading.has_run = reading.evidence.ended_clean("eslint")
    warnings_fail = "ESLint found too many warnings" in output
    for file, problems in _FILE.findall(output):
        for line, level, message, rule in _PROBLEM.findall(problems):
            if level == "error" or warnings_fail:
                hides = "file" if message.startswith("Parsing error") else None
                reading.diagnostic(file, int(line), rule, message, hides)
