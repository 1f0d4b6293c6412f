"""All that a run of a check found. It is plain data, so it can come from another machine."""

from dataclasses import dataclass, field
from typing import Literal

from mcp_workflows.domain.access import Denial
from mcp_workflows.domain.checks import CheckResult, Failure
from mcp_workflows.domain.text import head_and_tail

State = Literal["passed", "failed", "skipped"]
# A "stop" is whatever kept tests from running: a file that does not load, or a runner that died.
# An "exit" is a command that failed for no reason that could be read.
Kind = Literal["test", "diagnostic", "stop", "exit"]

OUTPUT_BYTES = 16 * 1024


@dataclass(frozen=True)
class Finding:
    """A failure, with what it takes to compare two runs."""

    failure: Failure
    kind: Kind
    tool: str
    # The prefix of the ids of the results that this failure may hide, as a syntax error does.
    hides: str | None = None
    # The file that holds a test, which need not be the one at fault.
    test_file: str | None = None


@dataclass(frozen=True)
class CommandResults:
    command: str
    code: int
    output: str
    seconds: float
    # How many times slower the machine was during the run than when it is calm.
    crowding: float = 1
    # The tools that are known to have run.
    tools: tuple[str, ...] = ()
    # None if no test runner was read.
    tests: dict[str, State] | None = None
    # Passes that the runner only counted.
    unnamed: int = 0
    findings: tuple[Finding, ...] = ()
    # False if the command failed, and also if it ended with code 0 in the middle of its tests.
    ok: bool = False
    timed_out: bool = False
    # How the machine ended the command, as in "was killed".
    trouble: str = ""
    denials: tuple[Denial, ...] = ()
    # The name of each dependency that is not installed, by the id of the failure that it causes.
    missing: dict[str, str] = field(default_factory=dict)

    def count(self, *states: State) -> int:
        named = sum(state in states for state in (self.tests or {}).values())
        return named + (self.unnamed if "passed" in states else 0)


@dataclass(frozen=True)
class Results:
    commands: tuple[CommandResults, ...] = ()
    # A commit with the tracked files as the commands left them, if they changed any.
    regenerated: str = ""
    # If the setup failed, no command ran.
    failed_setup: str = ""

    @property
    def ok(self) -> bool:
        return not self.failed_setup and all(command.ok for command in self.commands)

    @property
    def was_cut_short(self) -> bool:
        return any(command.timed_out or command.trouble for command in self.commands)

    @property
    def counts_tests(self) -> bool:
        return any(command.tests is not None for command in self.commands)

    @property
    def ran(self) -> set[str]:
        """The ids of the tests that were not skipped."""
        tests = (test for command in self.commands for test in (command.tests or {}).items())
        return {name for name, state in tests if state != "skipped"}

    def count(self, *states: State) -> int:
        return sum(command.count(*states) for command in self.commands)

    def summary(self) -> CheckResult:
        several = len(self.commands) > 1
        outputs = [f"$ {each.command}\n{each.output}" if several else each.output for each in self.commands]
        failures = {found.failure.id: found.failure for each in self.commands for found in each.findings}
        return CheckResult(
            self.ok,
            next((each.code for each in self.commands if each.code), 0),
            self.count("passed") if self.counts_tests else None,
            self.count("skipped") if self.counts_tests else None,
            tuple(failures.values()),
            "\n".join(head_and_tail(output, OUTPUT_BYTES // len(outputs)) for output in outputs),
        )
