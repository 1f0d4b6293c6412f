"""Tells trouble on the machine from a fault of the work."""

import re
from collections.abc import Sequence

from mcp_workflows.workspace.checks.results import CommandResults, Results
from mcp_workflows.workspace.checks.rules import Objection

# A suite is at fault if it takes this many times as long as it did, and at least so many seconds.
SLOWDOWN = 10
LEAST_SECONDS = 30
# A shorter time is mostly that of starting, which a busy disk can multiply.
SHORTEST_BASELINE = 0.5

_MISSING_PROGRAM = re.compile(
    r"([\w.+-]+): (?:command )?not found$|python[\d.]*: No module named (pytest|mypy|ruff|pyright|tox|nox)$",
    re.MULTILINE,
)
_REFUSED = re.compile(
    r"permission|not permitted|read-only|unreachable|resolution|proxy|\bE(?:ACCES|PERM|ROFS|AI_AGAIN)\b",
    re.IGNORECASE,
)
_FROM_A_CACHE = re.compile(r"\(cached\)|cache hit")


def expected_seconds(before: CommandResults) -> float | None:
    """How long the command should take once its tests pass, if the baseline can tell."""
    is_partial = before.timed_out or before.trouble
    if is_partial or _FROM_A_CACHE.search(before.output):
        return None
    if before.ok:
        return before.seconds
    # A test that fails may have done little of its work.
    passed = before.count("passed")
    is_whole = passed and all(each.hides is None for each in before.findings)
    return before.seconds * before.count("passed", "failed") / passed if is_whole else None


def may_be_the_machines(command: CommandResults) -> bool:
    return not command.ok and bool(command.denials or command.missing or _missing_program(command))


def trouble_of(command: CommandResults, setting: str = "command_timeout_seconds in config.toml") -> str:
    """Why the command has no results to go by."""
    if command.timed_out:
        return f"timed out after {command.seconds:.1f} s (the limit is {setting})"
    return command.trouble


def obstacle(command: CommandResults, before: CommandResults | None = None) -> str:
    """What the machine lacks or refuses, unless the command did as well without that in the run `before`."""
    if command.ok:
        return ""
    program = _missing_program(command)
    if program and (before is None or _missing_program(before) == program):
        return _not_installed(program)
    if command.missing and before is None:
        return _not_installed(min(command.missing.values()))
    harmless = before.denials if before and before.ok else ()
    denial = next((each for each in command.denials if each not in harmless), None)
    return f"was not allowed to {denial.action} (that needs {denial.setting})" if denial else ""


def obstacle_behind(
    found: Sequence[Objection], now: Results, before: Results | None
) -> tuple[CommandResults, str] | None:
    """The command that the machine made fail, and how."""
    objected = {each.id: each.finding for each in found if each.finding}
    for number, command in enumerate(now.commands):
        old = before.commands[number] if before and before.commands else None
        own = [each for each in command.findings if each.failure.id in objected]
        lacking = (command.missing.get(each.failure.id) for each in own)
        if package := next((each for each in lacking if old and each in old.missing.values()), None):
            return command, _not_installed(package)
        if not own or not (reason := obstacle(command, old)):
            continue
        # What was refused before the work too does not explain a test that passed then.
        is_old_denial = old is not None and bool(command.denials) and set(command.denials) <= set(old.denials)
        failed_before = {each.failure.id for each in old.findings} if old else set()
        is_explained = any(
            _REFUSED.search(each.failure.message)
            or (each.kind != "test" and each.failure.id in failed_before)
            for each in own
        )
        if is_explained or not is_old_denial:
            return command, reason
    return None


def _not_installed(name: str) -> str:
    return f"could not find {name} (install it, or have `setup` do so)"


def _missing_program(command: CommandResults) -> str:
    is_unread = any(each.kind == "exit" for each in command.findings)
    missing = _MISSING_PROGRAM.search(command.output) if is_unread else None
    return (missing[1] or missing[2]) if missing else ""
