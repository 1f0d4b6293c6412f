"""A gate's verdicts in words, for the agent that must act on them and for the user."""

from collections import defaultdict
from collections.abc import Sequence

from mcp_workflows.domain.checks import Failure, Gate
from mcp_workflows.domain.text import counted, head_and_tail, one_line
from mcp_workflows.workspace.checks.results import OUTPUT_BYTES, CommandResults, Results
from mcp_workflows.workspace.checks.rules import Objection

_MOST_CAUSES = 20
_MOST_NAMES = 30
_MOST_IDS = 5
_TAIL_BYTES = 4 * 1024


def rejected(gate: Gate, how: str, details: str) -> str:
    return f"The gate `{gate.command}` rejected the work. It {how}:\n{details}"


def unjudged(command: CommandResults, reason: str) -> str:
    return f"The check `{command.command}` {reason}:\n{head_and_tail(command.output, _TAIL_BYTES)}"


def changed_protected(gate: Gate, files: Sequence[str]) -> str:
    advice = f"Put them back as they were. Protected: {gate.protected}"
    return rejected(gate, "changes protected files", f"{_listed(files)}\n{advice}")


def objected(gate: Gate, found: Sequence[Objection], now: Results) -> str:
    """With a baseline, the text shows only what is new."""
    failures = [each.finding.failure for each in found if each.finding and each.finding.kind != "exit"]
    others = [f"{each.id} {each.text}".strip() for each in found if not each.finding]
    parts = [_by_cause(failures), _listed(others)]
    if not any(each.finding for each in found):
        return rejected(gate, "lacks tests that must run", parts[1])
    unread = {each.id for each in found if each.finding and each.finding.kind == "exit"}
    for command in now.commands:
        own = [each.failure for each in command.findings if each.failure.id in unread]
        if own:
            parts.append(command.output if own[0].id.startswith("command: ") else own[0].message)
        elif not command.ok and not gate.baseline:
            parts.append(head_and_tail(command.output, OUTPUT_BYTES // 2))
    code = now.summary().code
    how = f"exited with code {code}" if code else "ended with code 0, but its results show a failure"
    if gate.baseline and failures:
        how = f"has {counted(len(failures), 'failure')} that the work must mend"
    return rejected(gate, how, "\n\n".join(filter(None, parts)))


def _by_cause(failures: Sequence[Failure]) -> str:
    groups: dict[str, list[Failure]] = defaultdict(list)
    for failure in failures:
        # Each diagnostic has a line of its own to mend.
        groups[failure.id if failure.id.endswith(failure.message[-20:]) else failure.cause].append(failure)
    lines = []
    for first, *others in list(groups.values())[:_MOST_CAUSES]:
        location = ":".join(str(part) for part in (first.file, first.line) if part)
        headline, _, rest = first.message.partition("\n")
        said = "" if first.id.endswith(headline) else f" - {headline}"
        lines.append(f"FAILED {first.id}{said}" + (f" ({location})" if location else ""))
        lines += [f"    {line}" for line in rest.splitlines()]
        if others:
            names = ", ".join(one_line(each.id, 120) for each in others[:_MOST_IDS])
            lines.append(
                f"    {len(others):,} more with this cause: {names}{', …' * (len(others) > _MOST_IDS)}"
            )
    if len(groups) > _MOST_CAUSES:
        lines.append(f"and {len(groups) - _MOST_CAUSES:,} more")
    return "\n".join(lines)


def _listed(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MOST_NAMES:,} more"] if len(lines) > _MOST_NAMES else []
    return "\n".join([*lines[:_MOST_NAMES], *more])
