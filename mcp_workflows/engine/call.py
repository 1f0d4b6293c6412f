"""One request of a script, checked and ready to be replayed or run."""

from typing import NamedTuple

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.backend import Backend, Route
from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.events import Function
from mcp_workflows.domain.mcp import McpChoice
from mcp_workflows.domain.options import AgentOptions, CallOptions
from mcp_workflows.domain.place import Place
from mcp_workflows.engine.worktrees import SharedWorktree


class AgentSetup(NamedTuple):
    """Who does an `agent()` call, and whose conversation it goes on from."""

    route: Route
    # What the first call's options mean today. A replayed conversation stays on its recorded route.
    resolved_model: str
    type: AgentType | None
    backend: Backend
    gate: Gate | None
    parent: "AgentHandle | None"
    mcp: McpChoice
    max_turns: int


class AgentHandle(NamedTuple):
    """What later calls need of an `agent()` call. It outlives the call, so it holds no text."""

    call: int
    # The call's own id, or the id of the record that it replays.
    record: int
    # The id by which keys and references know it, which stays when a resume carries the call on.
    origin: int
    # The `origin` of the call that began its conversation.
    conversation: int
    label: str | None
    setup: AgentSetup
    scope: Scope
    worktree: SharedWorktree | None


class Call(NamedTuple):
    """All that was decided about a request before anything is spent. It never changes."""

    id: int
    request: int
    script: int
    line: int | None
    function: Function
    # The prompt with its inputs, the command, the question, or what stands for the call in reports.
    prompt: str
    # Siblings may share these, so the label in them may be another call's.
    options: CallOptions
    label: str | None
    phase: str
    scope: Scope
    place: Place
    worktree: SharedWorktree | None
    # Calls with the same key ask for the same thing.
    key: str
    # The key that it would have without its gate.
    work_key: str
    may_write: bool
    # Whether its answer will be made up.
    placeholder: bool
    # About the memory that its prompt and options take.
    size: int
    agent: AgentSetup | None
    # The arguments of `git()`.
    arguments: tuple[str, ...] = ()
    # What `merge()` offers, under the names that the script gave.
    candidates: tuple[tuple[str, SharedWorktree], ...] = ()

    @property
    def model_asked(self) -> str | None:
        options = self.options
        if type(options) is not AgentOptions:
            return None
        return options.tier or ":".join(filter(None, (options.provider, options.model))) or None
