"""TypeScript's compiler, with and without `--pretty`."""

import re

from mcp_workflows.workspace.checks.readers.reading import Reading

_ERROR = re.compile(r"^(?:(\S.*?)(?:\((\d+),\d+\):|:(\d+):\d+ -) )?error TS(\d+): (.*)", re.MULTILINE)
# After these errors a value is `any`, and nothing that is done with it is checked.
_GIVES_ANY = (2304, 2305, 2307, 7006, 7016, 7031)
_SYNTAX = (
    1002,
    1003,
    1005,
    1009,
    1010,
    1109,
    1110,
    1126,
    1127,
    1128,
    1131,
    1136,
    1160,
    1161,
    1434,
    17002,
    17008,
)


def read(reading: Reading) -> None:
    reading.has_run = reading.evidence.ended_clean("tsc")
    for error in _ERROR.finditer(reading.evidence.output):
        file, line, number = error[1], error[2] or error[3], int(error[4])
        stops = number in _SYNTAX or not file or file.endswith(".json")
        hides = "all" if stops else "file" if number in _GIVES_ANY else None
        reading.diagnostic(file, int(line) if line else None, f"TS{number}", error[5], hides)
