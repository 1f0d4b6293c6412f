"""What the readers of JavaScript's test runners share. A test's id is its file and its titles."""

import json
import re
from collections.abc import Sequence

from mcp_workflows.domain.text import printable
from mcp_workflows.workspace.checks.readers.causes import Crash, Frame
from mcp_workflows.workspace.checks.readers.reading import Reading
from mcp_workflows.workspace.checks.results import State

_FRAME = re.compile(r"^ *at (?:async )?(?:(.*?) \()?([^()\n]+?):(\d+):\d+\)?(?: \{)?$", re.MULTILINE)
# Node begins an uncaught error with its file and line.
_LOCATION = re.compile(r"^((?:file://|/|[A-Z]:\\).+):(\d+)$", re.MULTILINE)
_ERROR = re.compile(r"^ *(\w*Error)(?: \[\w+\])?: ", re.MULTILINE)
_ASSERTION = re.compile(r"^(?:Assertion|JestAssertion|Error: (?:expect|Snapshot))")
_JESTS_HEADING = re.compile(r"^\s*● Test suite failed to run\s*")
_VITESTS_FRAME = re.compile(r"^ \u276f (?:(.+) )?(\S+:\d+:\d+)$", re.MULTILINE)
_STATES: dict[str, State] = {"passed": "passed", "failed": "failed"}


def crash_in(text: str) -> Crash:
    text = _JESTS_HEADING.sub("", printable(text))
    frames = [Frame(at[2], int(at[3]), _function(at[1] or "")) for at in _FRAME.finditer(text)][::-1]
    frames += [Frame(at[1], int(at[2])) for at in _LOCATION.finditer(text)][:1]
    error = _ERROR.search(text)
    message = _FRAME.split(text[error.end() if error else 0 :])[0].strip()
    kind = error[1] if error else "Error"
    return Crash(kind, message, frames, is_assertion=bool(_ASSERTION.match(f"{kind}: {message}")))


def read_logs(reading: Reading) -> None:
    """Reads the logs that the hooks for `node --test` and Mocha wrote."""
    for entries in reading.evidence.logged_by(reading.tool):
        reading.ran_tests()
        name, file = "", None
        for entry in entries:
            if entry["event"] == "end":
                break
            file = reading.evidence.name_of(entry.get("file") or ".")
            name, location = _id(file, entry["titles"]), Frame(file, entry.get("line"))
            crash = crash_in(entry["error"]) if entry.get("error") else None
            if entry["event"] == "unloaded" and crash:
                # Mocha puts the name of the next test in a hook's title.
                reading.unloaded(name.partition(' hook for "')[0], crash, file, location)
            elif entry["event"] != "running":
                reading.test(reading.numbered(name), entry["event"], crash, location)
        else:
            reading.unfinished(name, file)


def read_jest_reports(reading: Reading) -> None:
    """Vitest writes the same format."""
    evidence = reading.evidence
    for _, data in evidence.files(evidence.logs, f"{reading.tool}-*.json"):
        if not data:
            reading.unfinished()
            continue
        reading.ran_tests()
        for suite in sorted(json.loads(data)["testResults"], key=lambda suite: suite["name"]):
            file, tests = evidence.name_of(suite["name"]), suite["assertionResults"]
            for test in tests:
                name = reading.numbered(_id(file, [*test["ancestorTitles"], test["title"]]))
                crash = crash_in(test["failureMessages"][0]) if test.get("failureMessages") else None
                location = Frame(file, (test.get("location") or {}).get("line"))
                reading.test(name, _STATES.get(test["status"], "skipped"), crash, location)
            if suite["status"] == "failed" and all(test["status"] != "failed" for test in tests):
                crash = crash_in(_printed_by_vitest(evidence.output, file) or suite["message"])
                reading.unloaded(file, crash, file, Frame(file, None))


def _printed_by_vitest(output: str, file: str) -> str:
    """Vitest's report has no stack for a file that does not load."""
    found = re.search(rf"^ FAIL .*\[ {re.escape(file)} \]\n(?: FAIL .*\n)*((?:.+\n)+)", output, re.MULTILINE)
    return _VITESTS_FRAME.sub(r"    at \1 (\2)", found[1]) if found else ""


def _id(file: str, titles: Sequence[str]) -> str:
    return " > ".join([file, *filter(None, titles)])


def _function(name: str) -> str:
    """A function's name, without what depends on how it was called."""
    name = re.sub(r"^(?:new |(?:Object|Module|Proxy|Context|exports)\.)+| \[as .*", "", name)
    return "" if "<anonymous>" in name else name
