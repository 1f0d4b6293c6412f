"""The calls that a resumed run may reuse."""

from dataclasses import dataclass

from mcp_workflows.domain.backend import Route
from mcp_workflows.domain.events import CallAsked, CallFinished, CallReplayed, CallStarted, RunStarted
from mcp_workflows.domain.status import CallStatus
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
    started: CallStarted | None = None
    finished: int = 0
    outcome: CallFinished | None = None

    @property
    def succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.status is CallStatus.SUCCEEDED


@dataclass(frozen=True)
class History:
    started: RunStarted
    # In the order asked.
    records: list[Record]
    last_call: int
    last_active: float
    inheritance: Inheritance


def read_history(reader: JournalReader) -> History:
    _, last_active, started = reader.start()
    inherited = last_call = started.last_inherited_call
    records: dict[int, Record] = {}
    used = set()
    wrote = False
    for position, at, event in reader.events([CallAsked, CallStarted, CallFinished, CallReplayed]):
        last_call, last_active = max(last_call, event.call), max(last_active, at)
        if isinstance(event, CallAsked):
            route = Route(event.model, event.effort) if event.model else None
            records[event.call] = Record(event.call, event.key, event.continues, route, position)
        elif isinstance(event, CallReplayed):
            used.add(event.record)
        elif record := records.get(event.call):
            if isinstance(event, CallStarted):
                record.started = event
                wrote |= event.call > inherited and event.effects and not event.placeholder
            else:
                record.finished, record.outcome = position, event
    asked_again = {record.key for record in records.values() if record.call > inherited}
    for record in [record for call, record in records.items() if call <= inherited and call not in used]:
        # After a write, what this run did not use may describe a workspace that is gone.
        if wrote or (record.key in asked_again and not record.succeeded):
            del records[record.call]
    inheritance = Inheritance(reader.path, records.keys(), reader.last_position())
    return History(started, list(records.values()), last_call, last_active, inheritance)
