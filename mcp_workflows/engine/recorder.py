"""The one way in which a run's state changes: an event goes to the journal and to the state."""

import time

from mcp_workflows.domain.events import Event, Noticed, Warned
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.store.journal import Journal
from mcp_workflows.store.reading import JournalReader

_MAX_WARNINGS = 50
_WARNING_CHARS = 1000


class Recorder:
    """Keeps a live run's state equal to what a reader of its journal would make of it."""

    def __init__(self, journal: Journal, state: RunState) -> None:
        self.journal = journal
        self.reader = JournalReader(journal.path)
        self.state = state

    def record(self, event: Event) -> None:
        # After an interruption, a remote call can report when the journal is already closed.
        if not self.state.status.live:
            return
        now = time.time()
        self.journal.append(event, now)
        self.state.apply(event, now)

    def warn(self, text: str) -> None:
        text = text[:_WARNING_CHARS]
        if text not in self.state.warnings and len(self.state.warnings) < _MAX_WARNINGS:
            self.record(Warned(text))

    def notice(self, text: str) -> None:
        if text != self.state.notice:
            self.record(Noticed(text))
