"""New spend by phase and by model. A replayed call is counted, and costs nothing."""

from collections import defaultdict
from collections.abc import Iterator

from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.text import one_line
from mcp_workflows.reports.html.markup import Markup, tag
from mcp_workflows.reports.wording import by_phase, cost, new_usage, phase_name

_COLUMNS = ("Calls", "Replayed", "Tokens in", "Cached", "Tokens out", "Cost")


def costs(state: RunState) -> Iterator[Markup]:
    by_model: dict[str, list[CallState]] = defaultdict(list)
    for call in state.calls:
        if call.function == "agent" and (call.started_at or call.replayed):
            by_model[one_line(call.model or "unknown", 100)].append(call)
    phases = [(phase_name(title), calls) for title, calls in by_phase(state).items() if calls]
    yield _table("Phase", phases)
    if by_model:
        yield _table("Model", sorted(by_model.items(), key=lambda item: -new_usage(item[1]).usd))
    if state.usage.unpriced:
        note = (
            f"No price is known for {state.usage.unpriced:,} tokens, so the sums in dollars leave them out."
        )
        yield tag("p", note, class_="aside")
    if state.usage.estimated:
        note = "~ marks an estimate: the model did not report its usage, or is newer than the price list."
        yield tag("p", note, class_="aside")
    if any(call.replayed for call in state.calls):
        yield tag("p", "Replayed calls cost nothing, and their tokens are not counted.", class_="aside")


def _table(subject: str, groups: list[tuple[str, list[CallState]]]) -> Markup:
    head = tag("tr", (tag("th", title, scope="col") for title in (subject, *_COLUMNS)))
    total = _row("Total", [call for _, calls in groups for call in calls])
    rows = (_row(name, calls) for name, calls in groups)
    table = tag("table", tag("thead", head), tag("tbody", rows), tag("tfoot", total))
    return tag("div", table, class_="table")


def _row(name: str, calls: list[CallState]) -> Markup:
    usage = new_usage(calls)
    mark = "~" if usage.estimated else ""
    cells = (
        f"{len(calls):,}",
        f"{sum(call.replayed for call in calls):,}",
        f"{mark}{usage.total - usage.output:,}",
        f"{usage.cache_read:,}",
        f"{mark}{usage.output:,}",
        cost(usage),
    )
    return tag(
        "tr",
        tag("th", name, scope="row"),
        (tag("td", cell, data_label=label) for label, cell in zip(_COLUMNS, cells, strict=True)),
    )
