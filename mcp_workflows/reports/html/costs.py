"""The tables of a run's new spend."""

from collections.abc import Iterator

from mcp_workflows.domain.run_state import RunState
from mcp_workflows.reports.costs import Spending, cost_notes, spendings
from mcp_workflows.reports.html.markup import Markup, tag
from mcp_workflows.reports.wording import cost

_COLUMNS = ("Calls", "Replayed", "Tokens in", "Cached", "Tokens out", "Cost")


def costs(state: RunState) -> Iterator[Markup]:
    for subject, groups in spendings(state).items():
        head = tag("tr", (tag("th", title, scope="col") for title in (subject, *_COLUMNS)))
        total = Spending.of("Total", [call for group in groups for call in group.calls])
        table = tag("table", tag("thead", head), tag("tbody", map(_row, groups)), tag("tfoot", _row(total)))
        yield tag("div", table, class_="table")
    for note in cost_notes(state):
        yield tag("p", note, class_="aside")


def _row(group: Spending) -> Markup:
    usage = group.usage
    mark = "~" if usage.estimated else ""
    figures = (
        f"{len(group.calls):,}",
        f"{group.replayed:,}",
        f"{mark}{usage.total - usage.output:,}",
        f"{usage.cache_read:,}",
        f"{mark}{usage.output:,}",
        cost(usage),
    )
    cells = (tag("td", figure, data_label=label) for label, figure in zip(_COLUMNS, figures, strict=True))
    return tag("tr", tag("th", group.name, scope="row"), cells)
