"""Every call with its transcript, folded. The calls share a fixed room, so the page stays one that opens."""

from collections.abc import Iterator

from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.text import counted, head_and_tail, well_formed
from mcp_workflows.reports.html.markup import Markup, badge, tag
from mcp_workflows.reports.transcript import call_passages
from mcp_workflows.reports.wording import (
    by_phase,
    call_name,
    duration,
    history,
    look,
    models,
    phase_name,
    spend,
    whereabouts,
)
from mcp_workflows.store.reading import JournalReader

_ALL_CALLS_BYTES = 40_000_000
_ONE_CALL_BYTES = 1_000_000
_SHORTEST_CUT_BYTES = 200
# A browser lays out only what is unfolded.
_CALLS_TO_A_FOLD = 200


def call_folds(state: RunState, reader: JournalReader) -> Iterator[Markup]:
    room = min(_ALL_CALLS_BYTES // len(state.calls), _ONE_CALL_BYTES)
    unfolded = "" if len(state.calls) <= _CALLS_TO_A_FOLD else None
    for title, calls in by_phase(state).items():
        for first in range(0, len(calls), _CALLS_TO_A_FOLD):
            some = calls[first : first + _CALLS_TO_A_FOLD]
            facts = [counted(len(calls), "call")]
            if len(some) < len(calls):
                facts = [f"{first + 1:,} to {first + len(some):,} of {len(calls):,}"]
            if failed := sum(call.cause is not None for call in some):
                facts.append(f"{failed:,} failed")
            summary = tag("summary", phase_name(title), " ", tag("small", ", ".join(facts)))
            folds = (_call(state.run_id, call, reader, room) for call in some)
            yield tag("details", summary, folds, class_="phase", open=unfolded)


def _call(run_id: str, call: CallState, reader: JournalReader, room: int) -> Markup:
    summary = tag(
        "summary",
        badge(look(call)),
        tag("b", call_name(call, 120)),
        tag("small", models(call), f" · {duration(call.seconds)}" if call.started_at else ""),
    )
    facts = ["Replayed at no cost" if call.replayed else spend(call.usage)]
    facts += [counted(call.tool_calls, "tool call")] + ([f"script line {call.line}"] if call.line else [])
    facts += [*whereabouts(call), *history(call)]
    # A link to something inside a fold unfolds it.
    body = [tag("p", "; ".join(facts), class_="aside", id=f"call-{call.number}")]
    parts = call_passages(reader, call)
    sizes = [len(well_formed(part.text).encode()) for part in parts]
    share = _share(sizes, room)
    for part in parts:
        text = tag("pre", head_and_tail(part.text, share))
        body.append(tag("div", tag("h4", part.heading), text, class_=part.kind))
    if max(sizes) > share:
        command = tag("code", f"mcp-workflows status {run_id} --agent {call.number}")
        body.append(tag("p", "Long passages are cut. To read them whole: ", command, class_="aside"))
    return tag("details", summary, body, class_="call")


def _share(sizes: list[int], room: int) -> int:
    """The most that one passage may take, if the short ones stay whole and the others share the rest."""
    for index, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - index)):
            return max(share, _SHORTEST_CUT_BYTES)
        room -= size
    return max(sizes)
