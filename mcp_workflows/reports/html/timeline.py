"""When each call ran, by phase. Calls that overlapped lie in different lanes."""

import heapq
from collections.abc import Iterator

from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.text import counted
from mcp_workflows.reports.html.markup import Markup, badge, tag
from mcp_workflows.reports.views import call_line
from mcp_workflows.reports.wording import by_phase, duration, look, phase_name

_LANE_PIXELS = 16
_PHASE_PIXELS = 192
_NARROWEST_PERCENT = 0.25
_TICKS = (0, 25, 50, 75, 100)


def timeline(state: RunState) -> Iterator[Markup]:
    # A change mostly waits, and its work is drawn as the calls that it makes.
    drawn = {
        title: [call for call in calls if (call.started_at or call.replayed) and call.function != "change"]
        for title, calls in by_phase(state).items()
    }
    shown = [call for calls in drawn.values() for call in calls]
    if not shown:
        yield tag("p", "No call has started.")
        return
    span = max(max(_end(call) for call in shown) - state.started_at, 0.1)
    looks = sorted({look(call) for call in shown})
    yield tag("p", (badge(name) for name in looks), class_="legend")
    rows = [
        (
            tag("div", phase_name(title), tag("small", counted(len(calls), "call"))),
            _chart(calls, state.started_at, span),
        )
        for title, calls in drawn.items()
        if calls
    ]
    axis = tag("div", (tag("span", duration(span * tick / 100)) for tick in _TICKS), class_="axis")
    yield tag("div", rows, tag("div"), axis, class_="timeline")
    if waiting := sum(not (call.started_at or call.replayed) for call in state.calls):
        yield tag("p", f"Not drawn: {counted(waiting, 'call')} that did not start.", class_="aside")


def _start(call: CallState) -> float:
    return call.started_at or call.asked_at


def _end(call: CallState) -> float:
    return _start(call) + call.seconds


def _lanes(calls: list[CallState]) -> list[tuple[CallState, int]]:
    free_from: list[tuple[float, int]] = []
    in_lanes = []
    for call in sorted(calls, key=_start):
        reusable = free_from and free_from[0][0] <= _start(call)
        lane = heapq.heappop(free_from)[1] if reusable else len(free_from)
        heapq.heappush(free_from, (_end(call), lane))
        in_lanes.append((call, lane))
    return in_lanes


def _chart(calls: list[CallState], origin: float, span: float) -> Markup:
    in_lanes = _lanes(calls)
    lanes = max(lane for _, lane in in_lanes) + 1
    pitch = max(min(_LANE_PIXELS, _PHASE_PIXELS // lanes), 3)
    grid = [tag("line", x1=f"{tick}%", x2=f"{tick}%", y1=0, y2="100%") for tick in _TICKS]
    bars = []
    # Trouble is drawn last, so that no crowd of successes covers it.
    for call, lane in sorted(in_lanes, key=lambda pair: pair[0].status is not CallStatus.SUCCEEDED):
        width = max(call.seconds / span * 100, _NARROWEST_PERCENT)
        left = min((_start(call) - origin) / span * 100, 100 - width)
        position = {"x": f"{left:.2f}%", "y": lane * pitch, "width": f"{width:.2f}%", "height": pitch * 0.75}
        bar = tag("rect", tag("title", call_line(call)), class_=look(call), **position)
        bars.append(tag("a", bar, href=f"#call-{call.number}", tabindex=-1))
    return tag("svg", grid, bars, width="100%", height=lanes * pitch)
