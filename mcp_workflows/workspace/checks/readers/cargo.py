"""`cargo test`. A test's id is its target and its name, as names repeat across targets."""

import re

from mcp_workflows.workspace.checks.readers.causes import Crash, Frame
from mcp_workflows.workspace.checks.readers.reading import Reading
from mcp_workflows.workspace.checks.results import State

_START = re.compile(
    r"^(?: +(?:Running (?:unittests )?(\S+) \(.*?([\w-]+)-[0-9a-f]+(?:\.exe)?\)|(Doc-tests \S+))\n+)?"
    r"running \d+ tests?$",
    re.MULTILINE,
)
_TEST = re.compile(r"^test (.+?)(?: - should panic| - compile(?: fail)?)? \.\.\. (ok|ignored)?", re.MULTILINE)
_END = re.compile(r"^test result: \w+\. (\d+) passed;", re.MULTILINE)
_FAILED = re.compile(r"^failures:\n((?:    .+\n)+)\ntest result", re.MULTILINE)
_PRINTED = re.compile(r"^---- (.+) stdout ----\n((?:(?!---- |failures:).*\n)*)", re.MULTILINE)
_PANIC = re.compile(r"panicked at (.+?):(\d+):\d+:\n((?:(?!note: |stack backtrace).+\n)*)")
_DOC_LINE = re.compile(r" \(line \d+\)")
_FUNCTION = re.compile(r"\bfn (\w+)")


def read(reading: Reading) -> None:
    _, *parts = _START.split(reading.evidence.output)
    for file, crate, docs, text in zip(*[iter(parts)] * 4, strict=True):
        _read_target(reading, docs or (f"{crate} {file}" if file else "tests"), text)


def _read_target(reading: Reading, target: str, text: str) -> None:
    reading.ran_tests()
    failed = [line.strip() for listed in _FAILED.findall(text) for line in listed.splitlines()]
    # What a test prints may come between its name and its result.
    states: dict[str, State] = {
        name: "skipped" if word == "ignored" else "passed" for name, word in _TEST.findall(text)
    }
    ends = _END.findall(text)
    if not ends:
        states = {name: "passed" for name, word in _TEST.findall(text) if word == "ok"}
        reading.unfinished(target)
    states |= dict.fromkeys(failed, "failed")
    printed = dict(_PRINTED.findall(text))
    # Without --no-fail-fast, no later target runs.
    hides = None if re.search(r"^error: \d+ targets? failed", reading.evidence.output, re.MULTILINE) else ""
    for name in sorted(states, key=lambda name: (len(name), name)):
        crash = _crash(reading, name, printed.get(name, "")) if states[name] == "failed" else None
        # Unit tests lie in the files that they test.
        location = crash.frames[0] if crash and crash.frames and crash.is_assertion else None
        reading.test(
            reading.numbered(f"{target} > {_DOC_LINE.sub('', name)}"), states[name], crash, location, hides
        )
    reading.unnamed += max(int(ends[-1]) - list(states.values()).count("passed"), 0) if ends else 0


def _crash(reading: Reading, test: str, printed: str) -> Crash:
    if not (panic := _PANIC.search(printed)):
        return Crash("", printed, is_assertion=True)
    file, line = panic[1], int(panic[2])
    # A panic names no function.
    function = ["", *_FUNCTION.findall("\n".join(reading.evidence.lines_of(file)[:line]))][-1]
    return Crash(
        "panic", panic[3], [Frame(file, line, function)], is_assertion=test.rpartition("::")[2] == function
    )
