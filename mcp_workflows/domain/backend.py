"""The line between the engine and whatever runs an agent.

A backend runs one task, once. Retries, backoff, budgets, watchdogs, schema checks and repairs,
gates and worktrees are the engine's, so they are the same for every backend.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from mcp_workflows.domain.access import Denial, Scope
from mcp_workflows.domain.checks import Gate, Judgement
from mcp_workflows.domain.mcp import McpChoice
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.domain.worktree import Worktree

Effort = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
Tier = Literal["fast", "standard", "deep"]
ToolKind = Literal["read", "search", "edit", "shell", "web"]
# `git` only reads the repository. `edit` and `command` can change whatever the call's access allows.
ToolEffect = Literal["read", "git", "edit", "command", "outside"]

MOCK = "mock"
# Stands where a tool's name would, in an observation of a file's bytes.
FILE_OBSERVATION = "(file)"
NO_SERVERS = McpChoice()


@dataclass(frozen=True)
class Route:
    """A model spec such as `anthropic:claude-haiku-4-5`, `codex` or `mock`, and its effort."""

    model: str
    effort: Effort | None = None
    # The models that a conversation goes on with, in turn, when this one is out of service.
    fallback: tuple["Route", ...] = ()


@dataclass(frozen=True)
class AgentTask:
    # None goes on from `conversation` with nothing added: the attempt before was cut off.
    prompt: str | None
    route: Route
    scope: Scope
    # A JSON Schema with any root. The backend asks for such a value; the engine checks it.
    schema: dict[str, Any] | None = None
    # The agent type's and the project's instructions, beyond the backend's own.
    instructions: str = ""
    # The kinds of tools that the agent type leaves; None for all that the scope allows.
    tools: frozenset[ToolKind] | None = None
    # What this backend last gave to `Link.checkpoint`. Many tasks may start from the same one.
    conversation: str | None = None
    # Others may go on from `conversation` too, so a backend with stateful sessions must copy it.
    fork: bool = False
    mcp: McpChoice = NO_SERVERS
    # A local backend leaves these to the engine. A remote one passes them on to its worker.
    gate: Gate | None = None
    worktree: Worktree | None = None
    stall_seconds: float | None = None
    commit_message: str = ""
    # False on a worker, where each attempt that has no worktree gets a folder of its own.
    lasting_folder: bool = True
    # It goes on from an earlier run, whose temporary files and background commands are gone.
    in_new_session: bool = False
    # Judges the work as it is now, for the agent's `check` tool.
    try_gate: Callable[[], Awaitable[Judgement]] | None = None
    # The call's label, by which a dry run finds its given answer.
    label: str = ""


@dataclass(frozen=True)
class Reply:
    """With a schema, `text` is the value as JSON text, or whatever the model said instead."""

    text: str


@dataclass(frozen=True)
class Observation:
    """A tool call and a digest of its answer, so that a resume can check that it still holds."""

    tool: str
    arguments: dict[str, Any]
    digest: str

    @property
    def path(self) -> str | None:
        """The file or folder that the tool's answer came from, if the call names one."""
        names_one = self.tool in ("read", "list", "search", FILE_OBSERVATION)
        return str(self.arguments.get("path") or ".") if names_one else None

    @property
    def sees_project(self) -> bool:
        """The tool's answer may have come from anywhere in the project.

        Earlier releases kept no path of an edit.
        """
        return self.tool in ("shell", "git", "edit", "write")

    @property
    def is_own_edit(self) -> bool:
        return self.tool == FILE_OBSERVATION and "edited" in self.arguments


@dataclass(frozen=True)
class Entry:
    """One step of an agent's transcript."""

    role: Literal["user", "assistant", "tool_call", "tool_result", "note"]
    text: str
    tool: str | None = None


@dataclass(frozen=True)
class Capabilities:
    """An option that a backend cannot honour is refused by name."""

    # Gives signs of life while a model writes. Without them, it keeps a deadline of its own.
    streams: bool = True
    continues: bool = True
    forks: bool = True
    # Reports every tool call as an observation and can check them again.
    verifies: bool = False
    # Calls `Link.before_tool` for every tool call. Otherwise a call counts as having done all that it could.
    reports_effects: bool = False
    # Passes on what `Link.take_messages` gives.
    takes_messages: bool = False
    # Its answers are made up: they never replay into a real run.
    placeholder: bool = False


class Link(Protocol):
    """A backend's line to its run."""

    async def turn(self, expected: Usage = NO_USAGE) -> None:
        """Wait for permission to send the next model request. Raises `CallFailure` past a limit.

        `expected` is the request's input and likely output, priced. The budget holds it until `spent`.
        """

    def take_messages(self, *, answered: bool = False) -> list[str]:
        """What the agent must be told before its next request: a person's words, or that a limit is near.

        If it has `answered`, only a person's words are worth another request.
        """

    async def before_tool(self, effect: ToolEffect) -> None:
        """Wait until the journal holds the latest checkpoint, and that a tool may have this effect."""

    def allow_silence(self, first_event: float, between_events: float, *, retry: bool = True) -> None:
        """The seconds of silence that count as a stall from now on, unless the script set `stallMs`.

        Without `retry`, a stall fails the call at once: asking a local server again would only queue again.
        """

    def warn(self, text: str) -> None:
        """Add a warning to the run. The same text is shown once."""

    def doubt(self, text: str) -> None:
        """Say why this call's answer may be wrong or partial. The run then ends with errors."""

    def alive(self) -> None:
        """The model sent something. Cheap enough to call for every chunk."""

    def busy(self) -> AbstractContextManager[None]:
        """Hold the watchdog during work that has its own deadline, such as a tool call."""

    def spent(self, usage: Usage, model: str | None = None) -> None:
        """Add what one request used, whether or not it succeeded, and the model that really ran."""

    def record(self, entry: Entry) -> None:
        """Add to the transcript. The engine records the task's prompt itself."""

    def checkpoint(self, conversation: str, kept: int = 0) -> None:
        """Save the conversation so far, this task's prompt included, in the backend's own format.

        After its first line it may leave out the `kept` lines that this attempt's last checkpoint had there.
        """

    def observed(self, observation: Observation) -> None: ...

    def denied(self, denial: Denial) -> None: ...


def whole_checkpoint(last: str, conversation: str, kept: int) -> str:
    """What `Link.checkpoint` was given, with the lines that it left out."""
    head, *added = conversation.split("\n")
    return "\n".join([head, *last.split("\n")[1 : kept + 1], *added])


class RemoteLink(Link, Protocol):
    """The link that a backend on other machines needs."""

    async def wait_for_backoff(self) -> None:
        """Wait until `turn` would not, without taking a turn."""

    def moved(self, host: str) -> None:
        """The machine that has the call now. Empty while it waits for one."""


class Backend(Protocol):
    """Runs agents on one model. All of a run's calls to that model share it."""

    @property
    def capabilities(self) -> Capabilities: ...

    async def run(self, task: AgentTask, link: Link) -> Reply:
        """Raises `CallFailure`. When cancelled, it ends at once and leaves no process behind."""

    async def close(self) -> None: ...


class SamplingChannel(Protocol):
    """The MCP client's model. Requests and results are `sampling/createMessage` JSON."""

    @property
    def supports_tools(self) -> bool: ...

    async def sample(self, request: dict[str, Any]) -> dict[str, Any]:
        """Raises `CallFailure` on a refusal, and on silence past the channel's deadline."""
