"""The calls that a resumed run may reuse or continue."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from mcp_workflows.domain.backend import MOCK, Route
from mcp_workflows.domain.change import Role
from mcp_workflows.domain.effects import ALWAYS_SEEN, OUTSIDE, WORKSPACE, Effect
from mcp_workflows.domain.events import (
    CallAffected,
    CallAnswered,
    CallAsked,
    CallFinished,
    CallReplayed,
    CallStarted,
    RunStarted,
    WorktreeChanged,
)
from mcp_workflows.domain.status import CallStatus, Miss
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.store.inheritance import Inheritance
from mcp_workflows.store.reading import JournalReader

_KINDS = [CallAsked, CallStarted, CallAffected, CallAnswered, WorktreeChanged, CallFinished, CallReplayed]
# How long a call that was killed may have gone on writing after the journal's last event.
_LAST_WRITE_SECONDS = 1


@dataclass(slots=True)
class Record:
    """One call of an earlier run, with all the calls that it carried on.

    Positions are on the one clock of a chain of resumed runs.
    """

    call: int
    # The first of those calls. Later calls know it by this id.
    origin: int
    key: str
    work_key: str
    continues: int | None
    route: Route | None
    asked: int
    asked_at: float
    miss: Miss | None
    fine_print: str | None
    # The time at which the project was last known to be as the call saw it.
    known_at: float
    role: Role | None = None
    carried_on: tuple[int, ...] = ()
    started: CallStarted | None = None
    seen: Effect = ALWAYS_SEEN
    # If it carried a call on: where it was itself asked, which counts for the areas first seen since.
    carried_at: int = 0
    seen_later: dict[str, int] | None = None
    # The position by which it had made its last change to each area.
    changed: dict[str, int] = field(default_factory=dict)
    # Its agent gave a valid answer, which a gate may then have rejected.
    answered: bool = False
    worktree: Worktree | None = None
    # The commit at which it found its worktree, if it noted that.
    began_at: str | None = None
    finished: int = 0
    finished_at: float = 0
    # The time from which the call may have been writing in the user's checkout.
    writes_from: float = 0
    outcome: CallFinished | None = None

    @property
    def succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.status is CallStatus.SUCCEEDED

    @property
    def made_up(self) -> bool:
        return self.started is not None and self.started.placeholder

    @property
    def supersedes(self) -> bool:
        """Whether the earlier answers that this call passed over are known to be out of date."""
        return self.miss is Miss.CHANGED or (self.succeeded and not self.made_up)


@dataclass(frozen=True)
class History:
    """What a chain of runs has left for its next resume."""

    started: RunStarted
    # In the order asked.
    records: list[Record]
    last_call: int
    # An edit to the workspace after this time is one that the records do not know of.
    current_at: float
    reader: JournalReader
    last_position: int
    # The times between which the chain itself was writing in the user's checkout.
    own_spans: list[tuple[float, float]]

    @property
    def inheritance(self) -> Inheritance:
        calls = [call for record in self.records for call in (*record.carried_on, record.call)]
        return Inheritance(self.reader, calls, self.last_position)


def read_history(reader: JournalReader) -> History:
    start, current_at, started = reader.start()
    started_at = current_at
    inherited = last_call = started.last_inherited_call
    last_position = reader.last_position()
    records: dict[int, Record] = {}
    effects: dict[int, set[str]] = {}
    used = set()
    own_spans = []
    for position, at, event in reader.history(_KINDS):
        if position < start and isinstance(event, CallReplayed):
            continue
        last_call, current_at = max(last_call, event.call), max(current_at, at)
        if isinstance(event, CallAsked):
            earlier = records.pop(event.carries_on or 0, None)
            own_spans += _own_spans([earlier] if earlier else [], at)
            records[event.call] = _asked(event, position, at, earlier)
        elif isinstance(event, CallReplayed):
            used.add(event.record)
        elif record := records.get(event.call):
            _apply(record, event, position, at, effects)
    own_spans += _own_spans(records.values(), current_at + _LAST_WRITE_SECONDS)
    if started.settings.reuse == "current":
        for call in used & records.keys():
            records[call].known_at = started_at
    written = {
        area
        for call, effect in effects.items()
        if call > inherited and not (call in records and records[call].made_up)
        for area in effect
    }
    own = [record for record in records.values() if record.call > inherited]
    is_trial = started.settings.dry_run or started.settings.model == MOCK
    asked_again = set() if is_trial else {record.key for record in own}
    superseded = {record.key for record in own if record.supersedes}
    for record in [record for call, record in records.items() if call <= inherited and call not in used]:
        # After a write, what this run did not use may describe files that are gone.
        if (
            written & record.seen
            or record.key in superseded
            or (record.key in asked_again and not record.succeeded)
        ):
            del records[record.call]
    if not written & ALWAYS_SEEN:
        # Replaying an answer makes it no fresher, unless it was verified.
        verified = used if started.settings.reuse == "verified" else set()
        older = [record for call, record in records.items() if call <= inherited and call not in verified]
        current_at = max((record.finished_at for record in older), default=0) or current_at
    return History(started, list(records.values()), last_call, current_at, reader, last_position, own_spans)


def _own_spans(records: Iterable[Record], cut_off_by: float) -> list[tuple[float, float]]:
    writers = (record for record in records if record.writes_from and not (record.worktree or record.made_up))
    return [(record.writes_from, record.finished_at or cut_off_by) for record in writers]


def _asked(event: CallAsked, position: int, at: float, earlier: Record | None) -> Record:
    route = Route(event.model, event.effort) if event.model else None
    record = Record(
        event.call,
        event.call,
        event.key,
        event.work_key or event.key,
        event.continues,
        route,
        position,
        at,
        event.miss,
        event.fine_print,
        at,
        event.role,
    )
    if earlier:
        record.origin, record.asked, record.seen = earlier.origin, earlier.asked, earlier.seen
        record.carried_at, record.seen_later = position, earlier.seen_later
        record.carried_on = (*earlier.carried_on, earlier.call)
        record.changed, record.worktree = earlier.changed, earlier.worktree
        if earlier.outcome is None:
            # Nobody knows when its last write ended.
            record.changed = dict.fromkeys(earlier.changed, position)
        record.started, record.began_at = earlier.started, earlier.began_at
        record.answered = earlier.answered and event.miss is not Miss.HURRIED
    return record


def _apply(record: Record, event: object, position: int, at: float, effects: dict[int, set[str]]) -> None:
    changed: tuple[str, ...] | set[str] = ()
    seen_before = record.seen
    if isinstance(event, CallStarted):
        # A second start of the same call is one that was asked to begin afresh.
        record.answered &= not (record.started and record.started.call == event.call)
        record.started = event
        changed, record.seen = event.changed, record.seen.union(event.seen)
    elif isinstance(event, CallAffected):
        changed, record.seen = event.changed, record.seen.union(event.seen)
    elif isinstance(event, CallAnswered):
        record.answered = True
    elif isinstance(event, WorktreeChanged):
        record.worktree, record.began_at = event.worktree, record.began_at or event.worktree.tip
    elif isinstance(event, CallFinished):
        record.finished, record.finished_at, record.outcome = position, at, event
        record.answered |= record.succeeded
        record.worktree = event.worktree or record.worktree
        changed = effects.get(record.call, ())
    if record.carried_at and (news := record.seen - seen_before):
        record.seen_later = {**(record.seen_later or {}), **dict.fromkeys(news, record.carried_at)}
    # A gate that runs alone counts as no write if it changes only what git ignores.
    if not record.writes_from and (
        WORKSPACE in changed or OUTSIDE in changed or record.miss is Miss.NEW_GATE
    ):
        record.writes_from = at
    if changed:
        effects.setdefault(record.call, set()).update(changed)
        record.changed.update(dict.fromkeys(changed, position))
