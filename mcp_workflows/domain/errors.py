"""The two kinds of trouble: input that is refused, and a call that went wrong."""

from enum import StrEnum


class Refusal(Exception):
    """Bad input. The message names the cause and the fix, and is shown as it is."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class Cause(StrEnum):
    """Why a call failed. Reports count failures by these values, and journals store them."""

    THROTTLED = "throttled"
    OVERLOADED = "overloaded"
    QUOTA = "quota_spent"
    AUTH = "bad_key"
    CONNECTION = "connection"  # unreachable, or a stream that broke midway
    CONTEXT = "context_too_long"
    REFUSED = "model_refused"
    TRUNCATED = "output_cut_short"
    EMPTY = "empty_answer"
    PROVIDER = "provider_error"
    SAMPLING = "sampling"
    STALLED = "stalled"
    TIMEOUT = "timeout"
    SCHEMA = "schema"
    TURNS = "turn_limit"
    BUDGET = "budget"
    GATE = "gate"
    # Trouble on the machine kept a gate from a verdict. It says nothing about the work.
    UNJUDGED = "unjudged"
    BLOCKED = "blocked"  # a change needs one that did not land
    INCOMPLETE = "incomplete"  # of no call: the result may be wrong or partial
    COMMAND = "command"
    WORKTREE = "worktree"
    MERGE = "rejected_work"  # of no call: work that a merge or the script turned down
    SETUP = "setup"
    WORKER = "worker"  # a remote worker refused the call, or none could finish it
    PROTECTED = "protected_files"
    REPEATING = "repeated_itself"
    MCP = "mcp_server"
    UNANSWERED = "unanswered"
    INTERNAL = "internal"


# No other call would fare better, so these end the run. Throttling gets here only once it has lasted.
FATAL_CAUSES = frozenset({Cause.AUTH, Cause.QUOTA, Cause.THROTTLED, Cause.OVERLOADED})
# These cut a call off, and leave its turns so far as good as they were. A resume goes on from them.
CUT_OFF_CAUSES = FATAL_CAUSES | {
    Cause.BUDGET,
    Cause.CONNECTION,
    Cause.STALLED,
    Cause.SAMPLING,
    Cause.TIMEOUT,
    Cause.TURNS,
    Cause.WORKER,
    Cause.MCP,
    Cause.UNJUDGED,
}
# The `status` of a failure for a model that is retired or unknown.
NO_SUCH_MODEL = 404


class CallFailure(Exception):
    """Ends one attempt at a call. The engine decides from the cause whether another follows."""

    def __init__(
        self, cause: Cause, message: str, *, retry_after: float | None = None, status: int | None = None
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.message = message
        self.retry_after = retry_after
        # The HTTP status, if a provider gave one.
        self.status = status
