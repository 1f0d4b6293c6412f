"""One request of a script, checked and ready to be replayed or run."""

from dataclasses import dataclass

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.backend import Backend, Route
from mcp_workflows.domain.events import Function
from mcp_workflows.domain.options import AgentOptions, AskOptions, ShellOptions
from mcp_workflows.domain.worktree import Worktree


@dataclass(slots=True, eq=False)
class Isolation:
    """The worktree that a call shares with the calls that go on from its conversation."""

    worktree: Worktree | None = None
    # The latest finish among the replayed calls that told of it. Forks finish in any order.
    replayed_to: int = 0


@dataclass(slots=True, eq=False)
class Conversation:
    """Calls that continue one another, one at a time, in the order asked."""

    latest: "Agent | None" = None


@dataclass(slots=True, eq=False)
class Agent:
    """What later calls need of an `agent()` call. It outlives the call, so it holds no text."""

    # The call's own id, or the id of the record that it replays.
    record: int
    route: Route
    # What the first call's options mean today. A replayed conversation stays on its recorded route.
    resolved_model: str
    type: AgentType | None
    scope: Scope
    isolation: Isolation | None
    conversation: Conversation
    parent: "Agent | None"
    label: str | None


@dataclass(slots=True, eq=False)
class Call:
    id: int
    request: int
    script: int
    line: int | None
    function: Function
    # The prompt with its inputs, the command, or the question.
    prompt: str
    options: AgentOptions | ShellOptions | AskOptions
    phase: str
    scope: Scope
    key: str
    # Whether it may change the workspace, once started.
    effects: bool
    # Whether its answer will be made up.
    placeholder: bool
    # About the memory that its prompt and options take.
    size: int
    agent: Agent | None = None
    backend: Backend | None = None

    @property
    def label(self) -> str | None:
        return self.agent.label if self.agent else self.options.label

    @property
    def model_asked(self) -> str | None:
        options = self.options
        if not isinstance(options, AgentOptions):
            return None
        return options.tier or ":".join(filter(None, (options.provider, options.model))) or None
