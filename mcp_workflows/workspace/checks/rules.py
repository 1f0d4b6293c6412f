"""What a gate holds against a piece of work, given the results before and after it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.text import counted
from mcp_workflows.workspace.checks.edits import Edits
from mcp_workflows.workspace.checks.readers import READERS
from mcp_workflows.workspace.checks.results import CommandResults, Finding, Results, State

_NUMBER = re.compile(r" #\d+$")
_NO_TESTS_ID = tuple(f"{tool}: " for tool in (*READERS, "command"))


@dataclass(frozen=True)
class Objection:
    id: str
    # What is wrong with the test or the file, unless it is simply a failure.
    text: str = ""
    finding: Finding | None = None
    # The same failure was there where the work began.
    is_old: bool = False

    @property
    def may_be_flaky(self) -> bool:
        found = self.finding
        return found is not None and found.kind != "diagnostic" and not self.is_old


def objections(gate: Gate, now: Results, before: Results | None, edits: Edits) -> list[Objection]:
    """Without `before`, no failure is tolerated, and no test counts as missing."""
    earlier = before.commands if before else ()
    found = list(_not_fixed(gate.fixes, now, before))
    if gate.baseline and earlier:
        for command, old in zip(now.commands, earlier, strict=True):
            comparison = _Comparison(command, old, edits)
            found += comparison.new_failures()
            if not gate.may_drop_tests:
                found += comparison.lost_tests()
    else:
        failing = (each for command in now.commands if not command.ok for each in command.findings)
        found += (Objection(each.failure.id, finding=each) for each in failing)
    if before and earlier and not gate.may_drop_tests and not found:
        found += _fewer_tests(now, before, edits)
    if before and gate.reduces:
        found += _not_reduced(gate.reduces, now, before)
    first: dict[str, Objection] = {}
    for objection in found:
        first.setdefault(objection.id, objection)
    return list(first.values())


def _fewer_tests(now: Results, before: Results, edits: Edits) -> Iterator[Objection]:
    ran, runs = before.count("passed", "failed"), now.count("passed", "failed")
    if runs < ran:
        yield Objection("", f"{counted(ran, 'test')} ran before the work, and only {runs:,} now")
        for command, old in zip(now.commands, before.commands, strict=True):
            yield from _Comparison(command, old, edits).lost_tests()


def _not_fixed(wanted: tuple[str, ...], now: Results, before: Results | None) -> Iterator[Objection]:
    if not wanted:
        return
    failing, failed = (
        {each.failure.id: each for command in (results or Results()).commands for each in command.findings}
        for results in (now, before)
    )
    tests = {name: state for command in now.commands for name, state in (command.tests or {}).items()}
    # Of equal diagnostics, none can be told from another, so their number must fall.
    allowed = Counter(map(_unnumbered, failed)) - Counter(
        _unnumbered(name) for name in wanted if name in failed
    )
    left = Counter(map(_unnumbered, failing))
    hidden = tuple(each.hides for each in failing.values() if each.hides and each.hides == f"{each.tool}: ")
    for name in wanted:
        if name.startswith(_NO_TESTS_ID):
            if left[plain := _unnumbered(name)] > allowed[plain]:
                yield Objection(name, finding=failing.get(name) or failing[plain], is_old=name in failed)
            elif name.startswith(hidden) and name in failed and not failed[name].hides:
                yield Objection(name, "cannot be checked while another error stops the tool")
            continue
        parts = (f"{name}[", f"{name}::", f"{name} > ", f"{name}.")
        members = [name] if name in tests else [test for test in tests if test.startswith(parts)]
        for test in members:
            if tests[test] != "passed":
                text = "must pass, and is skipped" if tests[test] == "skipped" else "must pass"
                yield Objection(test, text, failing.get(test), is_old=test in failed)
        if not members and not (name in failed and any(command.unnamed for command in now.commands)):
            yield Objection(name, "must pass, and no test of this id ran")


def _not_reduced(causes: tuple[str, ...], now: Results, before: Results) -> list[Objection]:
    """A failure that has another cause by now is progress, as it got further."""
    left, at_start = (
        [each for command in results.commands for each in command.findings if each.failure.cause in causes]
        for results in (now, before)
    )
    is_stuck = 0 < len(at_start) <= len(left)
    return [Objection(each.failure.id, finding=each, is_old=True) for each in left if is_stuck]


def _unnumbered(name: str) -> str:
    return _NUMBER.sub("", name)


class _Comparison:
    """One command's results, now and where the work began."""

    def __init__(self, now: CommandResults, before: CommandResults, edits: Edits) -> None:
        self._now, self._before, self._edits = now, before, edits
        self._states: dict[str, State] = {
            edits.after_moves(name): state for name, state in (before.tests or {}).items()
        }
        self._old = {edits.after_moves(each.failure.id): each for each in before.findings}
        still_hiding = {each.failure.id for each in now.findings if each.hides is not None}
        self._lifted = [
            each for name, each in self._old.items() if each.hides is not None and name not in still_hiding
        ]

    def new_failures(self) -> Iterator[Objection]:
        for found in self._now.findings:
            old = self._old.get(found.failure.id)
            # A failure that cannot be read is the same one only if it says the same.
            is_old = old is not None and (found.kind != "exit" or old.failure.cause == found.failure.cause)
            if not is_old and not self._is_uncovered(found):
                yield Objection(found.failure.id, finding=found)

    def lost_tests(self) -> Iterator[Objection]:
        tests, has_names = self._now.tests or {}, not self._now.unnamed
        # A parameter may change, if as many cases run.
        cases = Counter(_without_parameters(name) for name, state in tests.items() if state != "skipped")
        cases.subtract(
            _without_parameters(name) for name, state in self._states.items() if state != "skipped"
        )
        for name, state in self._states.items():
            if state != "skipped" and tests.get(name) == "skipped":
                yield Objection(name, "ran before, and is now skipped")
            elif (
                name not in tests
                and state != "skipped"
                and cases[_without_parameters(name)] < 0
                and has_names
            ):
                yield Objection(name, "ran before, and no longer does")
        for stop in self._lifted:
            if stop.kind == "stop" and stop.hides and stop.tool != "go":
                start = self._edits.after_moves(stop.hides)
                shown = (name for name, state in tests.items() if state != "skipped")
                stopped = any(each.hides == start for each in self._now.findings)
                if not stopped and not any(name.startswith(start) for name in shown):
                    yield Objection(stop.hides, "could not run before, and now has no test that runs")

    def _is_uncovered(self, found: Finding) -> bool:
        """Whether a failure may have been there all along, behind one that the work has mended."""
        name, file = found.failure.id, found.failure.file
        before, now, edits = self._before, self._now, self._edits
        if before.ok or self._states.get(name) == "passed":
            return False
        if found.kind == "test":
            if name in self._states or found.tool not in before.tools or self._was_behind(name):
                return True
            if cases := _cases_of(name, self._states):
                # The test's parameters have changed.
                return _cases_of(name, now.tests or {}).count("failed") <= cases.count("failed")
            return edits.leaves_alone(found.test_file) and not before.unnamed
        if found.kind == "stop":
            ran = any(test.startswith(found.hides or "") for test in self._states)
            return not ran and (found.tool not in before.tools or self._was_behind(found.hides or ""))
        if edits.wrote(file, found.failure.line):
            return False
        if found.tool not in before.tools:
            if any(each.kind == "exit" for each in self._lifted):
                return edits.leaves_alone(file)
            # As in `a && b`, where `a` now passes.
            failing = {each.tool for each in now.findings}
            return all(each.tool in now.tools and each.tool not in failing for each in before.findings)
        if not self._was_behind(name):
            return False
        # A new syntax error hides the others, which is no progress.
        stops_tool = found.hides == f"{found.tool}: "
        was_broken = any(each.failure.file == file and each.hides == found.hides for each in self._lifted)
        return not stops_tool or was_broken or edits.leaves_alone(file)

    def _was_behind(self, name: str) -> bool:
        return any(name.startswith(self._edits.after_moves(each.hides or "")) for each in self._lifted)


def _cases_of(name: str, tests: dict[str, State]) -> list[State]:
    stem = _without_parameters(name)
    return [state for other, state in tests.items() if other.startswith(f"{stem}[")] if stem != name else []


def _without_parameters(name: str) -> str:
    return name.partition("[")[0] if "::" in name else name
