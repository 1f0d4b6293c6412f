"""One gate on one piece of work, from the first run to the verdict."""

import re
from collections.abc import Sequence

from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import Gate, Judgement, Outcome
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.file_kinds import configures_checks, scripts_run_by
from mcp_workflows.workspace.checks import trouble, wording
from mcp_workflows.workspace.checks.edits import Edits
from mcp_workflows.workspace.checks.results import CommandResults, Results
from mcp_workflows.workspace.checks.rules import Objection, objections
from mcp_workflows.workspace.checks.slots import crowding
from mcp_workflows.workspace.checks.subject import Subject

# Two runs may each have a flaky test of their own.
_MOST_RUNS = 3
_RUNS_TESTS = re.compile(
    r"\b(?:pytest|unittest|jest|vitest|mocha|tox|nox)\b|\s--test\b"
    r"|\b(?:go|cargo|npm|pnpm|yarn|make|just|run|manage\.py) +(?:-\S+ +)*(?:tests?|check)\b"
)


def needs_baseline(gate: Gate) -> bool:
    """Whether it is clear, before anything has run, that the gate needs a baseline."""
    return (
        gate.baseline
        or bool(gate.fixes or gate.reduces)
        or (not gate.may_drop_tests and bool(_RUNS_TESTS.search(gate.command)))
    )


class Hearing:
    def __init__(
        self, gate: Gate, work: Subject, start: Subject | None, edits: Edits, seconds: float, link: Link
    ) -> None:
        """`seconds` is the user's limit for a command."""
        self._gate, self._work, self._start, self._edits = gate, work, start, edits
        self._seconds, self._link = seconds, link
        self._before = start.runs.latest if start else None
        self._is_base = start is not None and start.runs is work.runs

    async def verdict(self) -> Judgement:
        if needs_baseline(self._gate) and not self._is_base:
            await self._baseline()
        suspects: set[str] = set()
        always: set[str] | None = None
        for attempt in range(_MOST_RUNS):
            now = await self._results(attempt)
            if ended := await self._without_results(now):
                return ended
            found = await self._objections(now)
            if ended := self._without_baseline(now):
                return ended
            if not found:
                return self._passed(now, suspects)
            if blocked := await self._blocked(found, now):
                return blocked
            ids = {each.id for each in found}
            suspects |= {each.id for each in found if each.finding}
            always = ids if always is None else always & ids
            # Tests that vanished may have been cut off by one that failed.
            failures = [each for each in found if each.finding]
            if not failures or not all(each.may_be_flaky for each in failures) or (attempt and always):
                break
        return self._judgement("failed", wording.objected(self._gate, found, now), now)

    async def _baseline(self) -> Results | None:
        if self._start:
            try:
                self._before = await self._start.as_baseline()
            except CallFailure as failure:
                # The work may be what supplies the dependencies.
                if failure.cause is not Cause.UNJUDGED or self._gate.baseline:
                    raise
                self._link.warn(f"The tests could not be counted where the work began. {failure.message}")
                self._start = None
        return self._before

    async def _results(self, attempt: int) -> Results:
        limits = [self._limit(number) for number in range(len(self._gate.commands))]
        now = await self._work.results(attempt, limits)
        cut_early = [
            (number, each)
            for number, each in enumerate(now.commands)
            if each.timed_out and limits[number] < self._seconds
        ]
        # Before its first test, a suite may have been compiling.
        is_unsure = any(not (each.tools and self._is_too_slow(number, each)) for number, each in cut_early)
        was_killed = any(each.trouble == "was killed" for each in now.commands)
        return await self._work.results(attempt) if is_unsure or was_killed else now

    def _expected(self, number: int) -> float | None:
        before = self._before
        old = before.commands[number] if before and before.commands else None
        if old is None or (seconds := trouble.expected_seconds(old)) is None:
            return None
        # The baseline's own time already shows the load that there was then.
        return max(seconds, trouble.SHORTEST_BASELINE) * max(1, crowding() / old.crowding)

    def _limit(self, number: int) -> float:
        if (expected := self._expected(number)) is None:
            return self._seconds
        return min(self._seconds, max(trouble.LEAST_SECONDS, 1.5 * trouble.SLOWDOWN * expected))

    def _is_too_slow(self, number: int, command: CommandResults) -> bool:
        expected = self._expected(number)
        if expected is None or self._is_base:
            return False
        return command.seconds >= trouble.SLOWDOWN * expected

    async def _without_results(self, now: Results) -> Judgement | None:
        if now.failed_setup:
            before = None if self._is_base else await self._baseline()
            if before and not before.failed_setup:
                return self._judgement("failed", now.failed_setup)
            return self._judgement(
                "unjudged", f"Where the work began, the setup fails too. {now.failed_setup}"
            )
        for number, command in enumerate(now.commands):
            if command.timed_out and not self._is_base:
                await self._baseline()
            if command.timed_out and self._is_too_slow(number, command) and self._before:
                took = self._before.commands[number].seconds
                how = f"timed out after {command.seconds:.0f} s, and took {took:.1f} s before the work"
                stops = [f"{each.failure.message}\n" for each in command.findings if each.kind == "stop"]
                return self._judgement(
                    "failed", wording.rejected(self._gate, how, "".join(stops) + command.output), now
                )
            if reason := trouble.trouble_of(command):
                return self._judgement("unjudged", wording.unjudged(command, reason))
        return None

    def _without_baseline(self, now: Results) -> Judgement | None:
        """If the baseline was cut short, nobody knows which failures are new."""
        if self._gate.baseline and self._before and self._before.commands:
            for command, old in zip(now.commands, self._before.commands, strict=True):
                if not command.ok and (reason := trouble.trouble_of(old)):
                    return self._judgement(
                        "unjudged", wording.unjudged(old, f"{reason} where the work began")
                    )
        return None

    async def _objections(self, now: Results) -> Sequence[Objection]:
        gate = self._gate
        if self._is_base:
            self._before = now
        elif now.ok and not gate.may_drop_tests and (now.counts_tests or self._may_have_dropped_all_tests()):
            await self._baseline()
        return objections(gate, now, self._before, self._edits)

    def _may_have_dropped_all_tests(self) -> bool:
        scripts = scripts_run_by(self._gate.command)
        return any(configures_checks(file) or file in scripts for file in self._edits.modified)

    async def _blocked(self, found: Sequence[Objection], now: Results) -> Judgement | None:
        if not any(map(trouble.may_be_the_machines, now.commands)):
            return None
        blocked = trouble.obstacle_behind(found, now, await self._baseline())
        return self._judgement("unjudged", wording.unjudged(*blocked)) if blocked else None

    def _passed(self, now: Results, flaky: set[str]) -> Judgement:
        # A failure that cannot be read may hide any other. It is tolerated only beside results that can.
        if all(each.kind == "exit" for command in now.commands for each in command.findings) and not any(
            command.ok or command.tools for command in now.commands
        ):
            command = now.commands[0]
            reason = trouble.obstacle(command) or (
                "fails where the work began too, and names no test or diagnostic to compare (make it pass, "
                "or have it write JUnit XML or SARIF to $WORKFLOW_RESULTS)"
            )
            return self._judgement("unjudged", wording.unjudged(command, reason), now)
        for command in self._before.commands if self._before and not self._gate.may_drop_tests else ():
            if reason := trouble.trouble_of(command):
                self._link.warn(
                    f"Not all tests were counted where the work began: `{command.command}` {reason}."
                )
        revision = self._work.revision
        commit = now.regenerated or (revision.commit if revision else "")
        has_replaced = bool(self._before and not self._gate.may_drop_tests and self._before.ran - now.ran)
        return Judgement("passed", commit, "", now.summary(), tuple(sorted(flaky)), has_replaced)

    def _judgement(self, outcome: Outcome, message: str, now: Results | None = None) -> Judgement:
        revision = self._work.revision
        return Judgement(
            outcome, revision.commit if revision else "", message, now.summary() if now else None
        )
