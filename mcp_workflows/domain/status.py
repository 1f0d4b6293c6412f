"""The states of runs and calls. Journals store these values."""

from enum import StrEnum


class RunStatus(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    COMPLETED_WITH_ERRORS = "completed_with_errors"
    FAILED = "failed"
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"

    @property
    def live(self) -> bool:
        return self in _LIVE


class CallStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"
    # Its gate rejected it, and a call that continued it passed the same gate. It is no error.
    RECOVERED = "recovered"
    # The run ended before the call did.
    STOPPED = "stopped"
    # It was in flight when its owner died: nobody knows how far it got.
    UNCERTAIN = "uncertain"

    @property
    def open(self) -> bool:
        return self in OPEN


_LIVE = (RunStatus.RUNNING, RunStatus.PAUSED)
OPEN = (CallStatus.QUEUED, CallStatus.RUNNING)


class Miss(StrEnum):
    """Why a call of a resumed run was not replayed."""

    NEW = "new"
    FAILED = "failed_before"
    UNCERTAIN = "uncertain"
    UNFINISHED = "unfinished"
    AFTER_WRITE = "after_write"
    NEW_CONVERSATION = "new_conversation"
    PLACEHOLDER = "mock_answer"
    UNVERIFIABLE = "unverifiable"
    CHANGED = "changed"
    HURRIED = "hurried"
    # Only the gate runs, on the work that was kept.
    NEW_GATE = "new_gate"
