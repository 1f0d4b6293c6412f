"""The interface of a reader: a function that fills a `Reading` from its evidence."""

import re
import sys
from collections import Counter
from collections.abc import Callable

from mcp_workflows.domain.checks import Failure
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.checks.readers.causes import (
    NAMES_ITS_ORIGIN,
    Crash,
    Frame,
    failure_of,
    lasting,
    shortened,
    without_folders,
)
from mcp_workflows.workspace.checks.readers.evidence import Evidence
from mcp_workflows.workspace.checks.results import Finding, State

Reader = Callable[["Reading"], None]

_RANK = {"skipped": 0, "passed": 1, "failed": 2}
_ADDRESS = re.compile(r"\bat 0x[0-9a-fA-F]+")
_LINE_NUMBER = re.compile(r"\b(line) \d+|(\.\w+):\d+(?::\d+)?")
_ID_WIDTH = 300


class Reading:
    """What one tool reported. An id that is not a test's begins with the tool's name and a colon."""

    def __init__(self, tool: str, evidence: Evidence) -> None:
        self.tool, self.evidence = tool, evidence
        self.has_run = False
        self.tests: dict[str, State] | None = None
        self.unnamed = 0
        self.findings: dict[str, Finding] = {}
        # This failure holds whatever the command's exit code was.
        self.has_failed = False
        self._seen: Counter[str] = Counter()

    def ran_tests(self) -> dict[str, State]:
        self.has_run = True
        if self.tests is None:
            self.tests = {}
        return self.tests

    def numbered(self, name: str) -> str:
        """Numbers an id that repeats, so that each is unique."""
        self._seen[name] += 1
        return name if self._seen[name] == 1 else f"{name} #{self._seen[name]}"

    def test(
        self,
        name: str,
        state: State,
        crash: Crash | None = None,
        location: Frame | None = None,
        hides: str | None = None,
    ) -> None:
        """Of several reports on one test, a failure counts most."""
        # A run keeps the same ids for many commits.
        name, tests = sys.intern(_ADDRESS.sub("at 0x…", name)), self.ran_tests()
        tests[name] = max(state, tests.get(name, state), key=_RANK.__getitem__)
        if state == "failed" and name not in self.findings:
            failure = failure_of(
                self.evidence, name, crash or Crash("", "It failed.", is_assertion=True), location
            )
            self.findings[name] = Finding(
                failure, "test", self.tool, hides, location.file if location else None
            )

    def unloaded(self, what: str, crash: Crash, tests: str, location: Frame | None = None) -> None:
        """`tests` is the prefix of the ids of the tests that could not run."""
        self.ran_tests()
        name = f"{self.tool}: {what} cannot run"
        failure = failure_of(self.evidence, name, crash, location)
        self.findings.setdefault(name, Finding(failure, "stop", self.tool, tests))

    def unfinished(self, running: str = "", file: str | None = None) -> None:
        self.ran_tests()
        self.has_failed = True
        name = f"{self.tool}: the tests did not finish"
        said = f"{self.tool} ended " + (
            f"in the middle of {running}" if running else "before all tests had run"
        )
        self.findings[name] = Finding(Failure(name, file, None, f"{said}.", said), "stop", self.tool, "")

    def diagnostic(
        self, file: str | None, line: int | None, code: str, message: str, hides: str | None = None
    ) -> None:
        """`hides` is "file" if the tool cannot check the rest of the file, and "all" if it checks nothing."""
        self.has_run = True
        file = file and self.evidence.name_of(file)
        said = ": ".join(filter(None, (code, without_folders(self.evidence, message.strip()))))
        in_file = f"{self.tool}: {file or 'no file'}: "
        name = self.numbered(
            in_file + one_line(_LINE_NUMBER.sub(r"\1\2", said.partition("\n")[0]), _ID_WIDTH)
        )
        if NAMES_ITS_ORIGIN.search(message) or not file:
            cause = lasting(said)
        else:
            cause = f"{code or lasting(message)} in {file}"
        hidden = {"file": in_file, "all": f"{self.tool}: ", None: None}[hides]
        failure = Failure(name, file, line, shortened(said), cause)
        self.findings[name] = Finding(failure, "diagnostic", self.tool, hidden)
