"""The calls that a resumed run may reuse."""

from dataclasses import dataclass

from mcp_workflows.domain.backend import Route
from mcp_workflows.domain.effects import ANY_EFFECT, NO_EFFECT, Effect
from mcp_workflows.domain.events import CallAsked, CallFinished, CallReplayed, CallStarted, RunStarted
from mcp_workflows.domain.status import CallStatus, Miss
from mcp_workflows.store.journal import Inheritance
from mcp_workflows.store.reading import JournalReader


@dataclass(slots=True)
class Record:
    """One call of an earlier run. Positions are on the one clock of a chain of resumed runs."""

    call: int
    key: str
    continues: int | None
    route: Route | None
    asked: int
    miss: Miss | None
    started: CallStarted | None = None
    finished: int = 0
    finished_at: float = 0
    outcome: CallFinished | None = None

    @property
    def succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.status is CallStatus.SUCCEEDED

    @property
    def effect(self) -> Effect:
        return ANY_EFFECT if self.started and self.started.effects else NO_EFFECT

    @property
    def supersedes(self) -> bool:
        """Whether the earlier answers that this call passed over are known to be out of date."""
        made_up = self.started is not None and self.started.placeholder
        return self.miss is Miss.CHANGED or (self.succeeded and not made_up)


@dataclass(frozen=True)
class History:
    started: RunStarted
    # In the order asked.
    records: list[Record]
    last_call: int
    # An edit to the workspace after this time is one that the records do not know of.
    current_at: float
    inheritance: Inheritance


def read_history(reader: JournalReader) -> History:
    _, current_at, started = reader.start()
    inherited = last_call = started.last_inherited_call
    records: dict[int, Record] = {}
    used = set()
    wrote = False
    for position, at, event in reader.events([CallAsked, CallStarted, CallFinished, CallReplayed]):
        last_call, current_at = max(last_call, event.call), max(current_at, at)
        if isinstance(event, CallAsked):
            route = Route(event.model, event.effort) if event.model else None
            records[event.call] = Record(event.call, event.key, event.continues, route, position, event.miss)
        elif isinstance(event, CallReplayed):
            used.add(event.record)
        elif record := records.get(event.call):
            if isinstance(event, CallStarted):
                record.started = event
                wrote |= event.call > inherited and event.effects and not event.placeholder
            else:
                record.finished, record.finished_at, record.outcome = position, at, event
    own = [record for record in records.values() if record.call > inherited]
    asked_again = {record.key for record in own}
    superseded = {record.key for record in own if record.supersedes}
    for record in [record for call, record in records.items() if call <= inherited and call not in used]:
        # After a write, what this run did not use may describe a workspace that is gone.
        if wrote or record.key in superseded or (record.key in asked_again and not record.succeeded):
            del records[record.call]
    if not wrote:
        # Replaying an answer makes it no fresher, unless it was verified.
        verified = used if started.settings.reuse == "verified" else set()
        older = [record for call, record in records.items() if call <= inherited and call not in verified]
        current_at = max((record.finished_at for record in older), default=0) or current_at
    inheritance = Inheritance(reader.path, records.keys(), reader.last_position())
    return History(started, list(records.values()), last_call, current_at, inheritance)
