"""pytest, through the plugin in hooks/in_pytest.py, or its JUnit file where the plugin was not loaded."""

import re
from pathlib import Path
from typing import Any

from mcp_workflows.workspace.checks.readers.causes import Frame
from mcp_workflows.workspace.checks.readers.junit import cases_in
from mcp_workflows.workspace.checks.readers.python_errors import logged_crash, printed_crash
from mcp_workflows.workspace.checks.readers.reading import Reading

JUNIT_FILE = "pytest.xml"
_BROKEN_CONFTEST = re.compile(r"^\w+ while loading conftest '(.+)'\.\n((?:.+\n?)*)", re.MULTILINE)


def read(reading: Reading) -> None:
    evidence = reading.evidence
    for entries in evidence.logged_by("pytest"):
        _read_process(reading, entries)
    for _, data in evidence.files(evidence.logs, JUNIT_FILE):
        _read_junit(reading, data)
    if not reading.tests and (broken := _BROKEN_CONFTEST.search(evidence.output)):
        file = evidence.name_of(broken[1])
        reading.unloaded(file, printed_crash(broken[2]), "", Frame(file, None))


def _read_process(reading: Reading, entries: list[dict[str, Any]]) -> None:
    reading.ran_tests()
    files: dict[str, str] = {}
    name, file = "", None
    for entry in entries:
        if entry["event"] == "end":
            return
        path, colons, rest = entry["name"].partition("::")
        if path not in files:
            files[path] = reading.evidence.name_of(str(Path(entry["root"], path)))
        file = files[path]
        name, crash = file + colons + rest, logged_crash(entry.get("error"))
        if entry["event"] == "unloaded" and crash:
            reading.unloaded(name, crash, "" if name == "." else name, Frame(file, None))
        elif entry["event"] != "running":
            reading.test(name, entry["event"], crash, Frame(file, entry["line"]))
    reading.unfinished(name, file)


def _read_junit(reading: Reading, data: bytes) -> None:
    reading.ran_tests()
    for case in cases_in(data):
        file = case.file or ""
        module = file.removesuffix(".py").replace("/", ".")
        classes = (
            case.group.removeprefix(module).split(".") if case.group.startswith(module) else [case.group]
        )
        if case.group or case.state != "failed":
            name = "::".join(filter(None, (file, *classes, case.name)))
            reading.test(name, case.state, printed_crash(case.text), Frame(file, None))
        else:
            reading.unloaded(file, printed_crash(case.text), file, Frame(file, None))
