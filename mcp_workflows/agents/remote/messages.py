"""What a run's owner and a worker say to each other. It holds no key, URL or path of either machine.

The owner starts one activity for each attempt. Before each model request, the worker asks for permission
through an activity on the owner's own queue, so budgets and the backoff act as they do for a local call.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter

from mcp_workflows.domain.access import Access, Denial
from mcp_workflows.domain.backend import Entry, Observation, Reply, Route, ToolKind
from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.usage import NO_USAGE, Usage

# The number changes only if an earlier release would misread a message. Unknown fields are ignored.
RUN_AGENT = "mcp-workflows.agent.1"
ASK_PERMISSION = "mcp-workflows.leave.1"

REFS = "refs/mcp-workflows"
REF_PATTERN = rf"^{REFS}(/[0-9a-z-]+)+$"

Message = TypeVar("Message")


def _inside(path: str) -> str:
    if PurePosixPath(path).is_absolute() or ".." in path.replace("\\", "/").split("/"):
        raise ValueError("it must lie inside the repository")
    return path


def _known_cause(cause: object) -> object:
    return cause if cause in list(Cause) else Cause.WORKER


Folder = Annotated[str, AfterValidator(_inside)]
Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
Name = Annotated[str, Field(pattern=r"^[0-9a-z-]+$")]


def owner_queue(owner: str) -> str:
    return f"mcp-workflows-owner-{owner}"


@dataclass(frozen=True)
class Pushed:
    """A commit on the git remote."""

    ref: Annotated[str, Field(pattern=REF_PATTERN)]
    commit: Hash


@dataclass(frozen=True)
class Order:
    owner: Name
    attempt: Name
    silence_seconds: float
    prompt: str | None
    route: Route
    schema: dict[str, Any] | None
    instructions: str
    tools: tuple[ToolKind, ...] | None
    conversation: str | None
    fork: bool
    gate: Gate | None
    stall_seconds: float | None
    commit_message: str
    access: Access
    web: bool
    start: Pushed
    # Without a worktree of its own, the agent sees what differs from this commit as uncommitted.
    head: Hash | None
    # Both from the top of the repository.
    root: Folder
    directory: Folder
    economy: bool = False


@dataclass(frozen=True)
class Checkpoint:
    """A conversation, as its first line and those that follow the `kept` ones of the checkpoint before."""

    head: str
    kept: int
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Happening:
    """One call to the link."""

    usage: Usage | None = None
    model: str | None = None
    entry: Entry | None = None
    observation: Observation | None = None
    denial: Denial | None = None
    checkpoint: Checkpoint | None = None
    warning: str | None = None
    doubt: str | None = None


@dataclass(frozen=True)
class Report:
    """What the owner is not known to have. Reports overlap, so happenings are numbered from `first`."""

    host: str
    first: int
    happenings: tuple[Happening, ...]
    signs_of_life: int


@dataclass(frozen=True)
class Failure:
    cause: Annotated[Cause, BeforeValidator(_known_cause)]
    message: str
    retry_after: float | None = None
    status: int | None = None

    @classmethod
    def of(cls, failure: CallFailure) -> "Failure":
        return cls(failure.cause, failure.message, failure.retry_after, failure.status)

    def exception(self) -> CallFailure:
        return CallFailure(self.cause, self.message, retry_after=self.retry_after, status=self.status)


@dataclass(frozen=True)
class TurnRequest:
    """For permission to send a model request."""

    attempt: str
    report: Report
    # How long the worker keeps its slot for an answer.
    patience_seconds: float
    # The same when the worker has to ask again, so that it takes only one turn.
    id: str
    expected: Usage = NO_USAGE


@dataclass(frozen=True)
class Permission:
    """Neither granted nor failed, it tells the worker to hand the call back."""

    granted: bool = False
    failure: Failure | None = None


@dataclass(frozen=True)
class Outcome:
    """With neither reply nor failure, the call is handed back, to go on from here on any worker."""

    report: Report
    reply: Reply | None = None
    failure: Failure | None = None
    conversation: str | None = None
    work: Pushed | None = None
    note: str = ""
    # Set by the owner, for a worker that went silent.
    lost: bool = False


def encode(message: object) -> bytes:
    return json.dumps(message, default=vars, separators=(",", ":")).encode()


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def decode(kind: type[Message], data: bytes) -> Message:
    # Through `json`, which unlike pydantic's parser takes half of a surrogate pair.
    try:
        message: Message = _adapter(kind).validate_python(json.loads(data))  # type: ignore[arg-type]
    except ValueError as error:
        raise CallFailure(
            Cause.WORKER,
            f"A message ({kind.__name__}) was not understood. Run the same release of mcp-workflows "
            f"on the owner and its workers. {one_line(str(error), 300)}",
        ) from None
    return message
