"""The lines above and below the lists: a run's state, one call's facts, and the keys."""

from rich.text import Text

from mcp_workflows.domain.run_state import CallState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.text import counted, one_line
from mcp_workflows.inspector.following import SETBACK, Phase, RunView
from mcp_workflows.inspector.styles import (
    AMBER,
    BLUE,
    FAINT,
    GREEN,
    LINE,
    RED,
    badge,
    clock,
    faint,
    short_count,
    spread,
)
from mcp_workflows.reports.wording import MISSES, call_name, cost, look, models, spend, whereabouts

_BAR: dict[str, str] = {
    CallStatus.SUCCEEDED: GREEN,
    CallStatus.RECOVERED: AMBER,
    SETBACK: AMBER,
    CallStatus.FAILED: RED,
    CallStatus.SKIPPED: AMBER,
    CallStatus.UNCERTAIN: AMBER,
    CallStatus.STOPPED: FAINT,
    CallStatus.RUNNING: BLUE,
    CallStatus.QUEUED: LINE,
}


def run_banner(run: RunView, width: int) -> Text:
    title = Text.assemble((one_line(run.name, width // 3), "bold"), "  ", badge(run.status))
    whole = run.whole
    counts = f" {whole.settled:,}/{whole.statuses.total():,} settled"
    if running := whole.statuses[CallStatus.RUNNING]:
        counts += f", {running:,} running"
    tokens = f"{'~' if run.usage.estimated else ''}{short_count(run.usage.total)} tokens"
    figures = Text(f"{clock(run.elapsed)} · {tokens} · {cost(run.usage)}")
    bar = _bar(whole, max(min(width // 4, width - figures.cell_len - len(counts) - 2), len(_BAR)))
    lines = [spread(title, faint(run.run_id), width), spread(bar.append(counts), figures, width)]
    for branch in run.changes.branches[:2]:
        name = Text.assemble(faint("Branch "), (one_line(branch.name, width // 2), "bold"))
        lines.append(spread(name, faint(run.changes.tally), width))
        if not run.status.live:
            lines.append(
                Text(one_line(f"{branch.advice} {branch.command}", 1000), GREEN if branch.command else AMBER)
            )
    if run.changes.command:
        lines.append(Text(one_line(f"{run.changes.advice} {run.changes.command}", 1000), GREEN))
    if run.failures:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in run.failures.most_common())
        lines.append(Text(f"✗ Failures: {causes}", RED))
    if run.error:
        lines.append(Text(f"✗ {one_line(run.error, width)}", RED))
    if run.notice:
        lines.append(Text(one_line(run.notice, width), AMBER))
    if run.questions:
        more = f" (1 of {len(run.questions):,})" if len(run.questions) > 1 else ""
        question = Text(f"? {one_line(run.questions[0].text, width)}", f"bold {AMBER}")
        lines.append(spread(question, key_hints({"a": f"answer{more}"}), width))
    return Text("\n").join(lines)


def _bar(phase: Phase, width: int) -> Text:
    """Each status that occurs gets a cell at least, so one failure in thousands shows."""
    total = phase.statuses.total()
    cells = {status: max(count * width // total, 1) for status, count in phase.statuses.items()}
    cells = cells or {CallStatus.QUEUED: width}
    cells[max(cells, key=cells.__getitem__)] += width - sum(cells.values())
    parts = (
        (("─" if status in (CallStatus.QUEUED, CallStatus.RUNNING) else "━") * cells.get(status, 0), colour)
        for status, colour in _BAR.items()
    )
    return Text.assemble(*parts)


def call_banner(call: CallState, width: int) -> Text:
    """Three lines."""
    title = Text.assemble(badge(look(call)), "  ", (call_name(call, 120), "bold"))
    figures = []
    if call.started_at:
        figures.append(clock(call.seconds))
        if call.function == "agent":
            figures += [counted(call.tool_calls, "tool call"), spend(call.usage)]
    elif call.replayed:
        figures.append("replayed from an earlier run at no cost")
    if call.miss:
        figures.append(f"not reused: {MISSES[call.miss]}")
    last = (
        Text(one_line(f"{call.cause}: {call.message}", width), RED)
        if call.cause
        else faint(" · ".join(figures))
    )
    location = faint(f"script line {call.line}" if call.line else "")
    return Text("\n").join(
        [title, spread(Text(", ".join([models(call), *whereabouts(call)])), location, width), last]
    )


def key_hints(keys: dict[str, str], width: int = 1000) -> Text:
    """As many as fit, from the first. The last is always there."""
    hints = [Text.assemble((key, f"bold {BLUE}"), (f" {meaning}", FAINT)) for key, meaning in keys.items()]
    while len(hints) > 1 and sum(hint.cell_len + 2 for hint in hints) - 2 > width:
        del hints[-2]
    return Text("  ").join(hints)
