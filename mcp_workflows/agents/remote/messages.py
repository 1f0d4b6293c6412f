"""What a run's owner and a worker say to each other. It holds no key and no URL of either machine.

The owner starts one activity for each order. Before each model request, the worker asks for permission
through an activity on the owner's own queue, so budgets and the backoff act as they do for a local call.
"""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field, TypeAdapter

from mcp_workflows.agents.remote.version import named_with_version
from mcp_workflows.domain.access import Access, Denial
from mcp_workflows.domain.backend import Entry, Observation, Reply, Route, ToolEffect, ToolKind
from mcp_workflows.domain.checks import Gate, Judgement
from mcp_workflows.domain.command_result import CommandResult
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.mcp import McpChoice
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.checks.results import Results

ASK_OWNER = "mcp-workflows.ask"
RELEASE = "mcp-workflows.release"

REFS = "refs/mcp-workflows"
REF_PATTERN = rf"^{REFS}(/[0-9a-z-]+)+$"

Message = TypeVar("Message")


def _inside(path: str) -> str:
    if PurePosixPath(path).anchor or ".." in path.replace("\\", "/").split("/"):
        raise ValueError("it must lie inside the repository")
    return path


Inside = Annotated[str, AfterValidator(_inside)]
Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
Name = Annotated[str, Field(pattern=r"^[0-9a-z-]+$")]
UsersRef = Annotated[str, Field(pattern=r"^refs/(heads|remotes|tags|named)/\S+$")]


def order_activity() -> str:
    return named_with_version("order")


def owner_queue(owner: str) -> str:
    return f"mcp-workflows-owner-{owner}"


def checks_queue(queue: str) -> str:
    """Checks have slots of their own, as an agent that holds one may be waiting for its check."""
    return f"{queue}.checks"


@dataclass(frozen=True)
class Pushed:
    """A commit on the git remote."""

    ref: Annotated[str, Field(pattern=REF_PATTERN)]
    commit: Hash


@dataclass(frozen=True)
class Environment:
    """A Python environment in the user's checkout."""

    folder: Inside
    # The installed packages, each as `name==version`.
    packages: tuple[Annotated[str, Field(pattern=r"^\w")], ...]
    # The project's own folders that are installed in the environment.
    sources: tuple[Inside, ...]
    # The command that installs the packages from a lock file, which also knows where each comes from.
    sync: tuple[str, ...]


@dataclass(frozen=True)
class Project:
    """What a worker needs to make a checkout like the user's, for its worktrees to borrow from."""

    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    head: Pushed
    # A digest of the manifests and lock files there.
    locks: str
    # The folders of dependencies that the user has installed.
    installed: tuple[Inside, ...]
    environments: tuple[Environment, ...]
    # The pre-commit hook's files that git does not track, and `core.hooksPath`.
    hook_files: dict[Inside, str]
    hooks_path: Inside
    identity: dict[Literal["user.name", "user.email"], str]


@dataclass(frozen=True)
class Site:
    """Where an order is carried out."""

    project: Project
    start: Pushed
    # What the worktree was cut from. For the user's own folder, HEAD: the rest shows as uncommitted.
    base: Hash
    # The workspace's path from the top of the repository.
    root: Inside = "."
    directory: Inside = "."
    # The worker keeps a worktree under this name until it is released. A worktree with no name lasts only for
    # this order.
    worktree: Name | None = None
    setup: str = ""
    setup_access: Access = Access.READ
    # The subject for the commit of the order's edits. None if the order makes no edits.
    message: str | None = None
    # The user's branches, tags and commits that the order names.
    refs: dict[UsersRef, Pushed] = field(default_factory=dict)


@dataclass(frozen=True)
class AgentJob:
    prompt: str | None
    route: Route
    schema: dict[str, Any] | None
    instructions: str
    instructions_from: str
    tools: tuple[ToolKind, ...] | None
    conversation: str | None
    fork: bool
    in_new_session: bool
    mcp: McpChoice
    gate: Gate | None
    may_try_gate: bool
    stall_seconds: float | None
    web: bool
    economy: bool
    # What the agent must be told before its next request.
    messages: tuple[str, ...]
    # The long inputs that the agent is told to read: their texts, by their paths on the owner.
    inputs: dict[str, str]
    kind: Literal["agent"] = "agent"


@dataclass(frozen=True)
class ShellJob:
    command: str
    seconds: float
    stdin: str | None
    env: dict[str, str] | None
    kind: Literal["shell"] = "shell"


@dataclass(frozen=True)
class GitJob:
    arguments: tuple[str, ...]
    kind: Literal["git"] = "git"


@dataclass(frozen=True)
class SetupJob:
    kind: Literal["setup"] = "setup"


@dataclass(frozen=True)
class CheckJob:
    commands: tuple[str, ...]
    limits: tuple[float, ...]
    alone: bool
    kind: Literal["check"] = "check"


@dataclass(frozen=True)
class HookJob:
    kind: Literal["hook"] = "hook"


Job = AgentJob | ShellJob | GitJob | SetupJob | CheckJob | HookJob


@dataclass(frozen=True)
class Order:
    owner: Name
    attempt: Name
    silence_seconds: float
    access: Access
    site: Site
    job: Annotated[Job, Field(discriminator="kind")]
    # If no slot is free within this time, the worker hands the order back. None waits for one.
    patience_seconds: float | None = None


@dataclass(frozen=True)
class Release:
    """Frees a worktree, or without one, all that a worker holds for a run."""

    owner: Name
    worktree: Name | None = None


@dataclass(frozen=True)
class Checkpoint:
    """A conversation, as its first line and those that follow the `kept` ones of the checkpoint before."""

    head: str
    kept: int
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Happening:
    """One call to the link, or the order's edits so far."""

    usage: Usage | None = None
    model: str | None = None
    entry: Entry | None = None
    observation: Observation | None = None
    denial: Denial | None = None
    checkpoint: Checkpoint | None = None
    warning: str | None = None
    doubt: str | None = None
    effect: ToolEffect | None = None
    edits: Pushed | None = None


@dataclass(frozen=True)
class Host:
    name: str
    # The task queue that only this worker's process polls.
    queue: str


@dataclass(frozen=True)
class Report:
    """What the owner is not known to have. Reports overlap, so happenings are numbered from `first`."""

    host: Host
    first: int
    happenings: tuple[Happening, ...]
    signs_of_life: int


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    retry_after: float | None = None
    status: int | None = None

    @classmethod
    def of(cls, failure: CallFailure) -> "Failure":
        return cls(failure.cause, failure.message, failure.retry_after, failure.status)

    def exception(self) -> CallFailure:
        return CallFailure(self.cause, self.message, retry_after=self.retry_after, status=self.status)


@dataclass(frozen=True)
class Question:
    """Asks for permission to send a model request or use a tool, or for the gate's verdict on the edits."""

    about: Literal["turn", "tool", "gate"]
    attempt: str
    report: Report
    # The same when the worker has to ask again, so that it takes only one turn.
    id: str
    # How long the worker keeps its slot while it waits for a turn.
    patience_seconds: float
    expected: Usage = NO_USAGE


@dataclass(frozen=True)
class Permission:
    """With nothing set, it tells the worker to hand the order back."""

    granted: bool = False
    failure: Failure | None = None
    # The agent must take these in, and then ask for its turn again.
    messages: tuple[str, ...] = ()
    judgement: Judgement | None = None


@dataclass(frozen=True)
class Result:
    """Each kind of job sets its own part."""

    reply: Reply | None = None
    command: CommandResult | None = None
    results: Results | None = None
    judgement: Judgement | None = None
    # The commit that `results` or `judgement` names, if the worker made it.
    made: Pushed | None = None


@dataclass(frozen=True)
class Outcome:
    """With neither result nor failure, the order is handed back, to go on from here on any worker."""

    report: Report
    result: Result | None = None
    failure: Failure | None = None
    # The worktree's state on the worker, after a job that may write.
    saved: Worktree | None = None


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
            Cause.WORKER, f"A message ({kind.__name__}) was not understood. {one_line(str(error), 300)}"
        ) from None
    return message
