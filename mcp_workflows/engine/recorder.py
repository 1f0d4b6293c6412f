"""The one way in which a run's state changes: an event goes to the journal and to the state."""

import logging
import time

from mcp_workflows.domain.errors import Cause
from mcp_workflows.domain.events import ErrorCounted, Event, Noticed, Problem, Warned
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.store.journal import Journal
from mcp_workflows.store.reading import JournalReader

logger = logging.getLogger(__name__)

# What the log tells of an event: no prompt, answer or transcript.
_LOGGED = (
    "call",
    "function",
    "model",
    "miss",
    "carries_on",
    "status",
    "cause",
    "message",
    "changed",
    "seen",
    "usage",
)
ERROR_CHARS = 20_000
_MAX_WARNINGS = 50
_WARNING_CHARS = 1000


class Recorder:
    """Keeps a live run's state equal to what a reader of its journal would make of it."""

    def __init__(self, journal: Journal, state: RunState) -> None:
        self.journal = journal
        self.reader = JournalReader(journal.path)
        self.state = state
        self._is_detailed = False
        self._doubts: set[str] = set()

    def start_log(self) -> None:
        self._is_detailed = logger.isEnabledFor(logging.DEBUG)
        for warning in self.state.warnings:
            logger.info("Warned: %s", warning)

    def record(self, event: Event) -> None:
        # After an interruption, a remote call can report when the journal is already closed.
        if not self.state.status.live:
            return
        if self._is_detailed:
            logger.debug("%s %s", type(event).__name__, _outline(event))
        now = time.time()
        self.journal.append(event, now)
        self.state.apply(event, now)

    def warn(self, text: str) -> None:
        text = text[:_WARNING_CHARS]
        if text not in self.state.warnings and len(self.state.warnings) < _MAX_WARNINGS:
            logger.info("Warned: %s", text)
            self.record(Warned(text))

    def doubt(self, text: str, line: int | None = None) -> None:
        """The result may be wrong or partial. Unlike a warning, this reaches the status and the exit code."""
        if (text := text[:_WARNING_CHARS]) not in self._doubts:
            self._doubts.add(text)
            self.record(ErrorCounted(Problem(text, line, Cause.INCOMPLETE)))

    def count_error(self, text: str, line: int | None, cause: Cause, about: str = "") -> None:
        self.record(ErrorCounted(Problem(text[:ERROR_CHARS], line, cause, about)))

    def notice(self, text: str) -> None:
        if text != self.state.notice:
            self.record(Noticed(text))


def _outline(event: Event) -> str:
    return " ".join(f"{name}={value}" for name in _LOGGED if (value := getattr(event, name, None)))
