"""Writes a run's journal: an append-only table of events in one SQLite file.

Whatever is appended in one turn of the event loop shares a commit. A commit outlives the process;
a power cut may take the last few with it, but leaves the file whole.
"""

import asyncio
import os
import sqlite3
from collections.abc import Callable
from pathlib import Path

from mcp_workflows.domain.events import Event, RunStarted
from mcp_workflows.store.codec import FORMAT_VERSION, KINDS, encode
from mcp_workflows.store.inheritance import Inheritance
from mcp_workflows.store.texts import TextWriter

_INSERT = "INSERT INTO events VALUES (?, ?, ?, ?, ?)"
_SCHEMA = f"""
PRAGMA synchronous = OFF; -- only while there is nothing to lose
PRAGMA journal_mode = WAL;
PRAGMA user_version = {FORMAT_VERSION};
PRAGMA synchronous = NORMAL;
BEGIN;
CREATE TABLE events (seq INTEGER PRIMARY KEY, at REAL, kind TEXT, call INTEGER, data TEXT);
CREATE INDEX events_by_call ON events (call);
CREATE TABLE texts (name TEXT PRIMARY KEY, data BLOB);
CREATE TABLE inherited (call INTEGER PRIMARY KEY, file TEXT);
"""

_Row = tuple[int, float, str, int | None, str]


class Journal:
    """The writing end of one run's journal. Events are stored in the order of `append`."""

    def __init__(self, path: Path, started: RunStarted, at: float, inheritance: Inheritance | None) -> None:
        """Creates the file, with all that it inherits or not at all. May be called in a thread."""
        self.path = path
        self.position = (inheritance.last_position if inheritance else 0) + 1
        # Why it cannot be written. Once set, `committed` never returns, so that nothing more starts.
        self.fault: str | None = None
        self.on_commit: Callable[[], None] = lambda: None
        self._pending: list[_Row] = []
        self._timer: asyncio.TimerHandle | None = None
        self.texts = TextWriter()
        self._waiting: list[asyncio.Future[None]] = []
        self._db = sqlite3.connect(path.as_uri(), uri=True, check_same_thread=False)
        try:
            self._create(started, at, inheritance)
        except BaseException:
            self._db.close()
            raise

    def _create(self, started: RunStarted, at: float, inheritance: Inheritance | None) -> None:
        self._db.executescript(_SCHEMA)
        if inheritance:
            files, self.texts.known = inheritance.link_into(self.path.parent)
            self._db.executemany("INSERT INTO inherited VALUES (?, ?)", files)
        self._db.execute(_INSERT, (self.position, at, KINDS[RunStarted], None, encode(started)))
        self._db.commit()

    def append(self, event: Event, at: float) -> None:
        if not self._pending:
            # Unlike `call_soon`, this comes last in the next turn, so what that appends shares the commit.
            self._timer = asyncio.get_running_loop().call_later(0, self.commit)
        self.position += 1
        call = getattr(event, "call", None)
        self._pending.append(
            (self.position, at, KINDS[type(event)], call, self.texts.shortened(encode(event)))
        )

    async def committed(self, position: int | None = None) -> None:
        """Returns once all that was appended is stored, or all up to `position`."""
        if (position or self.position) > self.position - len(self._pending) or self.fault:
            self._waiting.append(waiter := asyncio.get_running_loop().create_future())
            await waiter

    def check_present(self) -> bool:
        """SQLite would go on writing to a file that was removed."""
        if not (present := os.access(self.path, os.F_OK)):
            self.fault = "it was removed"
            self.on_commit()
        return present

    def commit(self) -> None:
        if not self._pending or not self.check_present():
            return
        if self._timer:
            self._timer.cancel()
        try:
            with self._db:
                self._db.executemany(_INSERT, self._pending)
                if self.texts.pending:
                    self._db.executemany("INSERT INTO texts VALUES (?, ?)", self.texts.pending)
        except sqlite3.Error as error:
            # The events stay pending: there may be room for them when the run closes.
            self.fault = str(error)
        else:
            self._pending.clear()
            self.texts.pending.clear()
        if not self.fault:
            for waiter in self._waiting:
                if not waiter.done():
                    waiter.set_result(None)
            self._waiting.clear()
        self.on_commit()

    @property
    def complete(self) -> bool:
        return not self._pending

    def close(self) -> None:
        """May be called in a thread, as it waits for the disk."""
        self._db.close()
        # As a cycle, a large run would stay in memory until a collection that holds up the next.
        self.on_commit = lambda: None
