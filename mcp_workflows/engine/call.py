"""One request, checked and ready to be replayed or run."""

from typing import NamedTuple

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.backend import Backend, Route
from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.mcp import McpChoice
from mcp_workflows.domain.status import Miss
from mcp_workflows.engine.worktrees.shared import SharedWorktree
from mcp_workflows.store.history import Record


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
    stall_seconds: float | None
    schema: dict[str, object] | None
    # The routes and backends that go on with the conversation, in turn, if its model is out of service.
    fallback: tuple[tuple[Route, Backend], ...]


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
    """What the scheduler, replay and the journal know of a call, whatever its kind. It never changes."""

    id: int
    script: int
    line: int | None
    function: str
    # The prompt with its inputs, the command, the question, or what stands for the call in reports.
    prompt: str
    label: str | None
    phase: str
    scope: Scope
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
    # Set if the call talks to a model.
    agent: AgentSetup | None


class Rerun(NamedTuple):
    """Why a call is not replayed, and what it can keep of an earlier attempt."""

    miss: Miss | None = None
    # The record whose turns, answer and worktree this call carries on.
    earlier: Record | None = None
    # It starts afresh where an earlier attempt has made edits.
    finds_edits: bool = False


FIRST_RUN = Rerun()
