"""JUnit XML in $WORKFLOW_RESULTS."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from mcp_workflows.workspace.checks.readers.causes import Crash, Frame
from mcp_workflows.workspace.checks.readers.reading import Reading
from mcp_workflows.workspace.checks.results import State

_LOCATION = re.compile(r"([\w./\\-]+\.\w+):(\d+)")


class Case(NamedTuple):
    group: str
    name: str
    state: State
    file: str | None
    line: int | None
    type: str
    message: str
    text: str


def read(reading: Reading) -> None:
    for _, data in reading.evidence.files(reading.evidence.results, "**/*"):
        if is_sarif(data):
            continue
        reading.ran_tests()
        for case in cases_in(data):
            frames = [Frame(file, int(line)) for file, line in _LOCATION.findall(case.text)][::-1]
            is_assertion = not case.type or bool(re.search("(?i)assert|fail|expect", case.type))
            crash = Crash(case.type, case.message or case.text, frames, is_assertion=is_assertion)
            location = Frame(reading.evidence.name_of(case.file), case.line) if case.file else None
            name = reading.numbered(" > ".join(filter(None, (case.group, case.name))))
            reading.test(name, case.state, crash, location)
            reading.has_failed |= case.state == "failed"


def is_sarif(data: bytes) -> bool:
    return data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def cases_in(data: bytes) -> Iterator[Case]:
    root = ElementTree.fromstring(data.lstrip())
    if root.tag not in ("testsuites", "testsuite"):
        raise ValueError(f"<{root.tag}> does not begin JUnit XML")
    for case in root.iter("testcase"):
        problem = next((child for child in case if child.tag in ("failure", "error")), None)
        state: State = "passed" if case.find("skipped") is None else "skipped"
        said = {} if problem is None else {**problem.attrib, "text": problem.text or ""}
        line = case.get("line", "")
        yield Case(
            case.get("classname", ""),
            case.get("name", ""),
            "failed" if said else state,
            case.get("file"),
            int(line) if line.isdecimal() else None,
            *(said.get(key, "") for key in ("type", "message", "text")),
        )
