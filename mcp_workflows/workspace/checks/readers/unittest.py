"""unittest, through hooks/in_unittest.py."""

import re

from mcp_workflows.workspace.checks.readers.python_errors import logged_crash, printed_crash
from mcp_workflows.workspace.checks.readers.reading import Reading

_NOT_IMPORTED = "unittest.loader._FailedTest."
_SET_UP = re.compile(r"setUp(?:Class|Module) \((.+)\)")


def read(reading: Reading) -> None:
    for entries in reading.evidence.logged_by("unittest"):
        reading.ran_tests()
        name = ""
        for entry in entries:
            if entry["event"] == "end":
                break
            name, crash = entry["name"], logged_crash(entry["error"])
            if crash and name.startswith(_NOT_IMPORTED):
                module = name.removeprefix(_NOT_IMPORTED)
                reading.unloaded(module, printed_crash(crash.message), f"{module}.")
            elif crash and (group := _SET_UP.fullmatch(name)):
                reading.unloaded(group[1], crash, f"{group[1]}.")
            elif entry["event"] != "running":
                reading.test(name, entry["event"], crash)
        else:
            reading.unfinished(name)
