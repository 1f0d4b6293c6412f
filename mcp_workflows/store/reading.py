"""Reads a journal, also while another process writes it."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from mcp_workflows.domain import events
from mcp_workflows.domain.backend import Entry
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.store.call_cache import restore_calls
from mcp_workflows.store.codec import FORMAT_VERSION, KINDS, decode_stored
from mcp_workflows.store.texts import Fetch, conversation_text, expanded, is_shortened

EventT = TypeVar("EventT")

# The folder, beside a journal, of the earlier journals that it takes calls and texts from.
EARLIER = "earlier"

_BULKY = (
    events.CallSaid,
    events.ConversationSaved,
    events.CallAnswered,
    events.CallAffected,
    events.GateStarted,
)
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
        self._inherited: dict[int, str] | None = None

    def state(self) -> RunState:
        """The same object each time, brought up to date."""
        if self._state is None:
            self._position, at, started = self.start()
            self._state = RunState(started, at)
            if restore_calls(self._state, self.path):
                for _, at, event in self._select(_STATE_KINDS, "call IS NULL", ()):
                    self._state.apply(event, at)
                self._position = self.last_position()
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
        """Position, time and event."""
        return self._select(kinds, "seq > ?", (after,))

    def history(self, kinds: Sequence[type]) -> Iterator[tuple[int, float, Any]]:
        """As `events`, after those of the inherited calls."""
        for path, condition, values in self._parts():
            yield from self._select(kinds, condition, values, path=path)

    def last(self, kind: type[EventT], call: int) -> EventT | None:
        """The latest of that call, or else of the calls that it carries on."""
        for _, _, event in self._of_call([kind], call, "DESC LIMIT 1"):
            return event  # type: ignore[no-any-return]
        earlier = next((event.carries_on for _, _, event in self._of_call([events.CallAsked], call)), None)
        return self.last(kind, earlier) if earlier else None

    def conversation(self, call: int) -> str | None:
        saved = self.last(events.ConversationSaved, call)
        with self._texts() as fetch:
            return (saved and conversation_text(saved, fetch)) or None

    def detail(self, record: int) -> CallDetail:
        kinds = [events.CallAsked, events.CallSaid, events.CallFinished]
        found = [event for _, _, event in self._of_call(kinds, record)]
        if not found:
            raise self._damaged(f"call {record} is missing")
        detail = CallDetail(found[0])
        if earlier := detail.asked.carries_on:
            detail.transcript = self.detail(earlier).transcript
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
        """Position, time, kind and JSON of every event, but of a call's checkpoints only the last."""
        checkpoint = KINDS[events.ConversationSaved]
        last_ones = f"SELECT max(seq) FROM events WHERE kind = '{checkpoint}' GROUP BY call"
        latest = f"(kind != '{checkpoint}' OR seq IN ({last_ones}))"
        with self._texts() as fetch:
            for path, condition, values in self._parts():
                query = f"SELECT seq, at, kind, data FROM events WHERE {condition} AND {latest} ORDER BY seq"
                for position, at, kind, data in self._query(query, values, path):
                    data = expanded(data, fetch) if isinstance(data, str) else data
                    if kind == checkpoint:
                        [saved] = self._decoded(position, kind, data, FORMAT_VERSION)
                        data = json.dumps(
                            {"call": saved.call, "conversation": conversation_text(saved, fetch)}
                        )
                    yield position, at, kind, data

    def inherited_files(self) -> dict[int, str]:
        """The name of the earlier journal that holds each inherited call."""
        if self._inherited is None:
            self._inherited = dict(self._query("SELECT call, file FROM inherited ORDER BY call", (), since=2))
        return self._inherited

    def earlier_journals(self) -> list[Path]:
        return sorted((self.path.parent / EARLIER).glob("*.sqlite"))

    def text_names(self) -> list[str]:
        return [name for (name,) in self._query("SELECT name FROM texts", (), since=2)]

    def _parts(self) -> Iterator[tuple[Path, str, Sequence[object]]]:
        """Each file, oldest first, with the condition that picks this run's share of its events."""
        by_file: dict[str, list[int]] = {}
        for call, name in self.inherited_files().items():
            by_file.setdefault(name, []).append(call)
        for name, calls in by_file.items():
            yield (
                self.path.parent / EARLIER / name,
                "call IN (SELECT value FROM json_each(?))",
                [json.dumps(calls)],
            )
        yield self.path, "TRUE", ()

    def _of_call(self, kinds: Sequence[type], call: int, order: str = "") -> Iterator[tuple[int, float, Any]]:
        name = self.inherited_files().get(call)
        return self._select(
            kinds, "call = ?", (call,), order, self.path.parent / EARLIER / name if name else None
        )

    def _select(
        self,
        kinds: Sequence[type],
        condition: str,
        values: Sequence[object],
        order: str = "",
        path: Path | None = None,
    ) -> Iterator[tuple[int, float, Any]]:
        marks = ", ".join("?" * len(kinds))
        query = f"SELECT seq, at, kind, data FROM events WHERE {condition} AND kind IN ({marks}) ORDER BY seq"
        with self._texts() as fetch, self._open(path or self.path) as (db, version):
            for position, at, kind, data in db.execute(f"{query} {order}", [*values, *map(KINDS.get, kinds)]):
                if isinstance(data, str) and is_shortened(data):
                    data = expanded(data, fetch)
                for event in self._decoded(position, kind, data, version):
                    if type(event) in kinds:
                        yield position, at, event

    def _decoded(self, position: int, kind: str, data: str, version: int) -> list[Any]:
        try:
            return decode_stored(kind, data, version)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise self._damaged(f"event {position} is malformed") from None

    @contextmanager
    def _texts(self) -> Iterator[Fetch]:
        journals: list[sqlite3.Connection] = []

        def fetch(name: str) -> bytes:
            if not journals:
                found = (
                    opened.enter_context(self._open(path)) for path in (self.path, *self.earlier_journals())
                )
                journals.extend(db for db, version in found if version >= 2)
            for db in journals:
                for (data,) in db.execute("SELECT data FROM texts WHERE name = ?", (name,)).fetchall():
                    return bytes(data)
            raise self._damaged(f"a text is missing, which may have been in the folder {EARLIER} beside it")

        with ExitStack() as opened:
            yield fetch

    def _query(
        self, query: str, values: Sequence[Any], path: Path | None = None, since: int = 0
    ) -> Iterator[Any]:
        """Gives nothing from a format older than `since`."""
        with self._open(path or self.path) as (db, version):
            if version >= since:
                yield from db.execute(query, values)

    @contextmanager
    def _open(self, path: Path) -> Iterator[tuple[sqlite3.Connection, int]]:
        try:
            with closing(sqlite3.connect(read_only_uri(path), uri=True)) as db:
                version = db.execute("PRAGMA user_version").fetchone()[0]
                if version > FORMAT_VERSION:
                    raise DamagedJournal(
                        f"{path} has format {version}, from a later release. Upgrade mcp-workflows."
                    )
                yield db, version
        except (sqlite3.Error, zlib.error) as error:
            raise self._damaged(str(error) if path == self.path else f"{error} in {path}") from None

    def _damaged(self, why: str) -> DamagedJournal:
        return DamagedJournal(
            f"The journal {self.path} cannot be read: {why}. Restore it, or start the workflow again."
        )
