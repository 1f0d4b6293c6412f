"""What waits for what among a run's changes, and how its failures went down. Both stretch to the page."""

from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate, groupby
from statistics import fmean
from typing import NamedTuple

from mcp_workflows.reports.changes.model import Branch, ChangeRow, Changes
from mcp_workflows.reports.changes.wording import name_text
from mcp_workflows.reports.html.markup import Child, Markup, tag
from mcp_workflows.reports.wording import duration

_MOST_NODES = 300
_COLUMN_PIXELS = 90
_ROW_PIXELS, _NODE_PIXELS, _LINE_PIXELS = 34, 26, 10
# The share of a column that a node takes. The rest is for the lines.
_NODE_SHARE = 0.8
_CURVE_PIXELS = 56


def charts(changes: Changes, started_at: float) -> Iterator[Markup]:
    figures = [
        *_graph(changes.rows),
        *(each for branch in changes.branches for each in _curve(branch, started_at)),
    ]
    if figures:
        yield tag("div", figures, class_="charts")


class _Slot(NamedTuple):
    """A change in its own column, or the line from it that passes through a later one."""

    name: str
    column: int


def _slots(rows: dict[str, ChangeRow]) -> tuple[dict[str, int], dict[_Slot, list[_Slot]]]:
    """Each change's column, and for each slot the slots of the column before that lead to it."""
    needs = {name: [each for each in row.after if each in rows] for name, row in rows.items()}
    depth: dict[str, int] = {}
    # The run reports a circle as its error.
    with suppress(CycleError):
        for name in TopologicalSorter(needs).static_order():
            depth[name] = max((depth[each] + 1 for each in needs[name]), default=0)
    sources: dict[_Slot, list[_Slot]] = {}
    for name in filter(depth.__contains__, rows):
        sources[_Slot(name, depth[name])] = [_Slot(each, depth[name] - 1) for each in needs[name]]
        # A line that went behind a change would seem to lead to it, so it gets room of its own.
        for each in needs[name]:
            for column in range(depth[each] + 1, depth[name]):
                sources[_Slot(each, column)] = [_Slot(each, column - 1)]
    return depth, sources


def _heights(depth: dict[str, int], sources: dict[_Slot, list[_Slot]]) -> dict[_Slot, float]:
    """The middle of each slot, measured from the middle of the graph, and near the slots that lead to it."""
    heights: dict[_Slot, float] = {}
    for column, slots in groupby(sorted(sources, key=lambda slot: slot.column), lambda slot: slot.column):
        ordered = sorted(slots, key=lambda slot: fmean([heights[each] for each in sources[slot]] or [0]))
        sizes = [_ROW_PIXELS if depth[slot.name] == column else _LINE_PIXELS for slot in ordered]
        for slot, size, end in zip(ordered, sizes, accumulate(sizes), strict=True):
            heights[slot] = end - size / 2 - sum(sizes) / 2
    return heights


def _graph(rows: list[ChangeRow]) -> Iterator[Markup]:
    needed = {name for row in rows for name in row.after}
    linked = {row.name: row for row in rows if row.after or row.name in needed}
    if len(linked) > _MOST_NODES:
        yield tag("p", f"{len(linked):,} linked changes are too many to draw.", class_="aside")
        return
    depth, sources = _slots(linked)
    if not any(depth.values()):
        return
    heights = _heights(depth, sources)
    middle = max(map(abs, heights.values())) + _NODE_PIXELS / 2
    span = max(depth.values()) + _NODE_SHARE
    width, gap = _NODE_SHARE / span * 100, (1 - _NODE_SHARE) / span * 100
    lines, nodes = [], []
    for slot, height in heights.items():
        x, y, is_change = slot.column / span * 100, middle + height, depth[slot.name] == slot.column
        for source in sources[slot]:
            from_y, bend = middle + heights[source], x - gap / 2
            path = f"M{x - gap:.2f} {from_y}C{bend:.2f} {from_y} {bend:.2f} {y} {x:.2f} {y}"
            through = "" if is_change else f"h{width:.2f}"
            lines.append(tag("path", d=path + through, class_=tone(linked[source.name])))
        if is_change:
            box = {"x": f"{x:.2f}%", "y": y - _NODE_PIXELS / 2, "width": f"{width:.2f}%"}
            nodes.append(tag("foreignObject", _node(linked[slot.name]), height=_NODE_PIXELS, **box))
    size = {"width": round(span * _COLUMN_PIXELS), "height": middle * 2}
    picture = tag("div", tag("svg", _stretched(lines, middle * 2), nodes, **size), class_="graph")
    yield tag("figure", tag("figcaption", "What waits for what"), picture)


def _node(row: ChangeRow) -> Markup:
    about = f"{name_text(row.name)}: {row.status}"
    return tag(
        "a", name_text(row.name), href=f"#{row.anchor}", title=about, aria_label=about, class_=tone(row)
    )


def tone(row: ChangeRow) -> str:
    return row.status.replace(" ", "_")


def _curve(branch: Branch, started_at: float) -> Iterator[Markup]:
    # A resumed run has the landings of the runs before it.
    started_at = min([started_at, *(each.at for each in branch.landings)])
    points = [(each.at - started_at, each.after.failing) for each in branch.landings if each.after]
    if not (points and branch.before and branch.before.failing):
        return
    points.insert(0, (0, branch.before.failing))
    most, seconds = max(failing for _, failing in points), max(points[-1][0], 0.1)
    scaled = [(at / seconds * 96, (1 - failing / most) * _CURVE_PIXELS) for at, failing in points]
    steps = f"M0 {scaled[0][1]:.1f}" + "".join(f"H{x:.2f}V{y:.1f}" for x, y in scaled[1:]) + "H100"
    shapes = [tag("path", d=f"{steps}V{_CURVE_PIXELS}H0Z", class_="area"), tag("path", d=steps)]
    caption = f"Failures on {name_text(branch.name)}: {points[0][1]:,} → {points[-1][1]:,}"
    yield tag(
        "figure",
        tag("figcaption", caption),
        tag(
            "svg",
            _stretched(shapes, _CURVE_PIXELS),
            width="100%",
            height=_CURVE_PIXELS,
            role="img",
            aria_label=caption,
        ),
        tag("div", tag("span", "start"), tag("span", duration(seconds)), class_="ends"),
        class_="curve",
    )


def _stretched(shapes: Child, height: float) -> Markup:
    """A drawing in which x is in hundredths of the width, and y in pixels."""
    return tag("svg", shapes, viewBox=f"0 0 100 {height}", preserveAspectRatio="none")
