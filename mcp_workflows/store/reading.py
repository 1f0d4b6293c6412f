"""Reads a journal, also while another process writes it."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from mcp_workflows.domain import events
from mcp_workflows.domain.backend import Entry
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.store.codec import FORMAT_VERSION, KINDS, decode

EventT = TypeVar("EventT")

_BULKY = (events.CallSaid, events.ConversationSaved)
_STATE_KINDS = [kind for kind in KINDS if kind not in (*_BULKY, events.RunStarted)]


class DamagedJournal(Refusal):
    pass


def read_only_uri(journal: Path) -> str:
    with suppress(OSError):
        if journal.with_name(f"{journal.name}-wal").stat().st_size:
            return f"{journal.as_uri()}?mode=ro"
    # Its owner has closed it. Else SQLite would make files beside it, which a full or read-only disk refuses.
    return f"{journal.as_uri()}?mode=ro&immutable=1"


@dataclass
class CallDetail:
    asked: events.CallAsked
    transcript: list[Entry] = field(default_factory=list)
    finished: events.CallFinished | None = None


class JournalReader:
    """Holds nothing open between its calls. Each raises `DamagedJournal` if the file is unreadable."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._state: RunState | None = None
        self._position = 0

    def state(self) -> RunState:
        """The same object each time, brought up to date."""
        if self._state is None:
            self._position, at, started = self.start()
            self._state = RunState(started, at)
        for position, at, event in self.events(_STATE_KINDS, after=self._position):
            try:
                self._state.apply(event, at)
            except IndexError:
                raise self._damaged(f"event {position} is about an unknown call") from None
            self._position = position
        return self._state

    def start(self) -> tuple[int, float, events.RunStarted]:
        for found in self._select([events.RunStarted], "call IS NULL", (), "LIMIT 1"):
            return found
        raise self._damaged("it records no start")

    def events(self, kinds: Sequence[type], after: int = 0) -> Iterator[tuple[int, float, Any]]:
        """Position, time and event, inherited ones included."""
        return self._select(kinds, "seq > ?", (after,))

    def last(self, kind: type[EventT], call: int) -> EventT | None:
        found = [event for _, _, event in self._select([kind], "call = ?", (call,))]
        return found[-1] if found else None

    def detail(self, record: int) -> CallDetail:
        kinds = [events.CallAsked, events.CallSaid, events.CallFinished]
        found = [event for _, _, event in self._select(kinds, "call = ?", (record,))]
        if not found:
            raise self._damaged(f"call {record} is missing")
        detail = CallDetail(found[0])
        for event in found[1:]:
            if isinstance(event, events.CallSaid):
                detail.transcript.append(event.entry)
            else:
                detail.finished = event
        return detail

    def log(self) -> list[str]:
        return [event.text for _, _, event in self._select([events.Logged], "call IS NULL", ())]

    def last_position(self) -> int:
        return int(next(self._query("SELECT max(seq) FROM events", ()))[0])

    def rows(self) -> Iterator[tuple[int, float, str, str]]:
        """Position, time, kind and JSON of every event."""
        return self._query("SELECT seq, at, kind, data FROM events ORDER BY seq", ())

    def _select(
        self, kinds: Sequence[type], condition: str, values: Sequence[int], limit: str = ""
    ) -> Iterator[tuple[int, float, Any]]:
        marks = ", ".join("?" * len(kinds))
        query = f"SELECT seq, at, kind, data FROM events WHERE {condition} AND kind IN ({marks}) ORDER BY seq"
        for position, at, kind, data in self._query(f"{query} {limit}", [*values, *map(KINDS.get, kinds)]):
            try:
                yield position, at, decode(kind, data)
            except (ValueError, TypeError):
                raise self._damaged(f"event {position} is malformed") from None

    def _query(self, query: str, values: Sequence[Any]) -> Iterator[Any]:
        try:
            db = sqlite3.connect(read_only_uri(self.path), uri=True)
            try:
                version = db.execute("PRAGMA user_version").fetchone()[0]
                if version > FORMAT_VERSION:
                    raise DamagedJournal(
                        f"{self.path} has format {version}, from a later release. Upgrade mcp-workflows."
                    )
                yield from db.execute(query, values)
            finally:
                db.close()
        except sqlite3.Error as error:
            raise self._damaged(str(error)) from None

    def _damaged(self, why: str) -> DamagedJournal:
        return DamagedJournal(
            f"The journal {self.path} cannot be read: {why}. Restore it, or start the workflow again."
        )
