"""`go test`, which a variable makes verbose, and the errors of `go build` and `go vet`."""

import json
import re
from collections import defaultdict
from pathlib import PurePosixPath

from mcp_workflows.workspace.checks.readers.causes import Crash, Frame
from mcp_workflows.workspace.checks.readers.reading import Reading
from mcp_workflows.workspace.checks.results import State

_PACKAGE_END = re.compile(r"^(ok  |FAIL)\t(\S+)[\t ](.*)$", re.MULTILINE)
_TURN = re.compile(r"^=== (?:RUN|CONT|NAME) +(\S+)$", re.MULTILINE)
_RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \(\d")
_LOGGED = re.compile(r"^ +(\S+\.go):(\d+): ", re.MULTILINE)
_PANIC = re.compile(r"^(?:panic|fatal error): (.*?)(?: \[recovered.*)?$", re.MULTILINE)
_FRAME = re.compile(r"^(?:\S+/)?(\S+)\(.*\)\n\t(.+\.go):(\d+)", re.MULTILINE)
_ERROR = re.compile(r"^(?:vet: )?(\S+\.go):(\d+):\d+: (.*)", re.MULTILINE)
_STATES: dict[str, State] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}


def read(reading: Reading) -> None:
    output = _as_text(reading.evidence.output)
    for file, line, message in dict.fromkeys(_ERROR.findall(output)):
        # The packages that import a broken one are not compiled.
        reading.diagnostic(file, int(line), "", message, "all")
    start = 0
    for end in _PACKAGE_END.finditer(output):
        _read_package(reading, end[2], output[start : end.start()], end[1] == "FAIL", end[3])
        start = end.end()
    if running := _TURN.findall(output[start:]):
        reading.unfinished(running[-1])


def _read_package(reading: Reading, package: str, text: str, has_failed: bool, remark: str) -> None:
    reading.ran_tests()
    states = {name: _STATES[word] for word, name in _RESULT.findall(text)}
    _, *turns = _TURN.split(text)
    printed: dict[str, str] = defaultdict(str)
    for name, lines in zip(turns[::2], turns[1::2], strict=True):
        printed[name] += lines
        # The test was running when the process ended.
        states.setdefault(name, "failed" if has_failed else "passed")
    failed = [name for name, state in states.items() if state == "failed"]
    for name, state in states.items():
        if state != "failed":
            reading.test(f"{package} > {name}", state)
        elif not any(other.startswith(f"{name}/") for other in failed) or _LOGGED.search(printed[name]):
            crash = _crash(reading, package, printed[name])
            hides = None if crash.is_assertion else f"{package} > "
            reading.test(f"{package} > {name}", state, crash, hides=hides)
        else:
            # The test's subtests say why it failed.
            reading.ran_tests()[f"{package} > {name}"] = state
    if has_failed and not failed:
        errors = [
            Crash("", message, [Frame(file, int(line))]) for file, line, message in _ERROR.findall(text)
        ]
        crash = errors[0] if errors else _crash(reading, package, text.strip() or remark)
        reading.unloaded(package, crash, f"{package} > ")


def _crash(reading: Reading, package: str, text: str) -> Crash:
    if panic := _PANIC.search(text):
        frames = [Frame(file, int(line), function) for function, file, line in _FRAME.findall(text)]
        return Crash("panic", panic[1], frames[::-1])
    # A test's file is named without its folder, which is some end of the package's path.
    parts = package.split("/")
    frames = [
        Frame(str(PurePosixPath(*parts[skipped:], file)), int(line))
        for file, line in _LOGGED.findall(text)[:1]
        for skipped in range(len(parts), 0, -1)
    ]
    return Crash("", re.split(r"(?m)^ *--- \w+: ", text)[0], frames, is_assertion=True)


def _as_text(output: str) -> str:
    """What `go test -json` would have printed without that flag."""
    packages: dict[str, list[str]] = defaultdict(list)
    for line in re.findall(r'^\{"(?:Time|ImportPath|Action)":.*\}$', output, re.MULTILINE):
        event = json.loads(line)
        packages[event.get("Package", "")].append(event.get("Output", ""))
    return "".join(text for name in sorted(packages) for text in packages[name]) or output
