"""What waits for what among a run's changes, and how its failures went down. Both stretch to the page."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from statistics import fmean

from mcp_workflows.reports.changes.model import Branch, ChangeRow, Changes
from mcp_workflows.reports.changes.wording import name_text
from mcp_workflows.reports.html.markup import Child, Markup, tag
from mcp_workflows.reports.wording import duration

_MOST_NODES = 300
_COLUMN_PIXELS = 90
_ROW_PIXELS, _NODE_PIXELS = 34, 26
# The share of a column that a node takes. The rest is for the lines.
_NODE_SHARE = 0.8
_CURVE_PIXELS = 72


def charts(changes: Changes, started_at: float) -> Iterator[Markup]:
    yield from _graph(changes.rows)
    for branch in changes.branches:
        yield from _curve(branch, started_at)


def _columns(rows: dict[str, ChangeRow]) -> list[list[ChangeRow]]:
    """Each change stands to the right of all that it waits for, and near their height."""
    needs = {name: [each for each in row.after if each in rows] for name, row in rows.items()}
    depth: dict[str, int] = {}
    # The run reports a circle as its error.
    with suppress(CycleError):
        for name in TopologicalSorter(needs).static_order():
            depth[name] = max((depth[each] + 1 for each in needs[name]), default=0)
    columns: dict[int, list[ChangeRow]] = defaultdict(list)
    for name in filter(depth.__contains__, rows):
        columns[depth[name]].append(rows[name])
    height: dict[str, float] = {}
    for index in range(len(columns)):
        columns[index].sort(key=lambda row: fmean([height[each] for each in needs[row.name]] or [0]))
        height |= {row.name: place - len(columns[index]) / 2 for place, row in enumerate(columns[index])}
    return [columns[index] for index in range(len(columns))]


def _graph(rows: list[ChangeRow]) -> Iterator[Markup]:
    needed = {name for row in rows for name in row.after}
    linked = {row.name: row for row in rows if row.after or row.name in needed}
    if len(linked) > _MOST_NODES:
        yield tag("p", f"{len(linked):,} linked changes are too many to draw.", class_="aside")
        return
    if len(columns := _columns(linked)) < 2:
        return
    tallest, span = max(map(len, columns)), len(columns) - 1 + _NODE_SHARE
    places = {
        row.name: (index / span * 100, (place + (tallest - len(column)) / 2) * _ROW_PIXELS)
        for index, column in enumerate(columns)
        for place, row in enumerate(column)
    }
    width, height = _NODE_SHARE / span * 100, (tallest - 1) * _ROW_PIXELS + _NODE_PIXELS
    lines, nodes = [], []
    for name, (x, y) in places.items():
        row = linked[name]
        for need in filter(places.__contains__, row.after):
            from_x, from_y, to_y = (
                places[need][0] + width,
                places[need][1] + _NODE_PIXELS / 2,
                y + _NODE_PIXELS / 2,
            )
            bend = x - (100 / span - width) / 2
            turn = x - (100 / span - width)
            path = f"M{from_x:.2f} {from_y}H{turn:.2f}C{bend:.2f} {from_y} {bend:.2f} {to_y} {x:.2f} {to_y}"
            lines.append(tag("path", d=path, class_=tone(linked[need])))
        about = f"{name_text(name)}: {row.status}"
        link = tag(
            "a", name_text(name), href=f"#{row.anchor}", title=about, aria_label=about, class_=tone(row)
        )
        nodes.append(
            tag("foreignObject", link, x=f"{x:.2f}%", y=y, width=f"{width:.2f}%", height=_NODE_PIXELS)
        )
    picture = tag("svg", _stretched(lines, height), nodes, width=round(span * _COLUMN_PIXELS), height=height)
    caption = tag("figcaption", "Each change waits for those to its left")
    yield tag("figure", caption, tag("div", picture, class_="graph"))


def tone(row: ChangeRow) -> str:
    return row.status.replace(" ", "_")


def _curve(branch: Branch, started_at: float) -> Iterator[Markup]:
    points = [(each.at - started_at, each.after.failing) for each in branch.landings if each.after]
    if not (points and branch.before and branch.before.failing):
        return
    points.insert(0, (0, branch.before.failing))
    most, seconds = max(failing for _, failing in points), max(points[-1][0], 0.1)
    scaled = [(max(at, 0) / seconds * 96, (1 - failing / most) * _CURVE_PIXELS) for at, failing in points]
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
    """In it, x is in hundredths of the width and y in pixels."""
    return tag("svg", shapes, viewBox=f"0 0 100 {height}", preserveAspectRatio="none")
