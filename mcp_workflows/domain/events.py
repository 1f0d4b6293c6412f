"""Everything that a journal records. A change here is a change of the stored format.

A call's id is unique along a chain of resumed runs, so that inherited records keep theirs.
"""

from dataclasses import dataclass
from typing import Any

from mcp_workflows.domain.access import Denial
from mcp_workflows.domain.backend import Effort, Entry, Observation
from mcp_workflows.domain.change import Change, Landing, Role
from mcp_workflows.domain.checks import Judgement
from mcp_workflows.domain.errors import Cause
from mcp_workflows.domain.finding import Finding
from mcp_workflows.domain.forecast import Forecast
from mcp_workflows.domain.launch import Choices, RunSettings
from mcp_workflows.domain.script import Dialect, Language, PlannedPhase
from mcp_workflows.domain.status import CallStatus, Miss, RunStatus
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.domain.worktree import Worktree


@dataclass
class Problem:
    message: str
    line: int | None = None
    cause: Cause | None = None
    # The worktree or the change that the error is about. Discarding that withdraws the error.
    about: str = ""


@dataclass
class BaseChosen:
    """What `HEAD` stands for in a repository, from now on in this chain of runs."""

    repository: str
    commit: str
    # The branch is empty if `HEAD` was detached.
    branch: str


@dataclass
class RunStarted:
    run_id: str
    name: str
    language: Language
    dialect: Dialect
    phases: tuple[PlannedPhase, ...]
    settings: RunSettings
    choices: Choices
    # Call ids up to this one belong to earlier runs.
    last_inherited_call: int = 0
    resumed_from: str | None = None
    # What the earlier runs of the chain have used.
    usage_before: Usage = NO_USAGE
    # Those that the earlier runs of the chain kept.
    worktrees: tuple[Worktree, ...] = ()
    bases: tuple[BaseChosen, ...] = ()
    landings: tuple[Landing, ...] = ()


@dataclass
class PhaseEntered:
    title: str


@dataclass
class Logged:
    text: str


@dataclass
class Warned:
    text: str


@dataclass
class Noticed:
    """What holds the run up just now, such as a backoff. Empty once it no longer does."""

    text: str


@dataclass
class ErrorCounted:
    """A refused call, or a throw that `pipeline` or `parallel` turned into null."""

    problem: Problem


@dataclass
class ErrorsWithdrawn:
    about: str


@dataclass
class ChangeNoted:
    change: Change


@dataclass
class BranchMoved:
    landing: Landing
    # A move is first stored unconfirmed, so that after a kill a resume can tell that move from the user's.
    is_confirmed: bool = True


@dataclass
class Paused:
    paused: bool


@dataclass
class Forecasted:
    forecast: Forecast


@dataclass
class LeftBehind:
    """What the run has left outside its worktrees."""

    # The run has changed the user's checkout, or may have.
    can_undo: bool = False
    # The first files in the scratch folder, by their real paths.
    scratch_files: tuple[str, ...] = ()
    has_more: bool = False


@dataclass
class RunEnded:
    status: RunStatus
    error: Problem | None = None


@dataclass
class CallAsked:
    call: int
    function: str
    key: str
    prompt: str
    label: str | None
    phase: str
    line: int | None
    # The tier or model that the script named, and the spec that this resolved to.
    model_asked: str | None = None
    model: str | None = None
    effort: Effort | None = None
    # The call whose conversation this one goes on from.
    continues: int | None = None
    miss: Miss | None = None
    choices: tuple[str, ...] = ()
    default: str | None = None
    # The key that it would have without its gate, if it has one.
    work_key: str | None = None
    # The call of an earlier run whose turns, answer and worktree this one takes over.
    carries_on: int | None = None
    takes_messages: bool = False
    # What else a call must share with this one to reuse it. Earlier releases had only the key.
    fine_print: str | None = None
    # The call that made this one, if the script did not, and this agent's role for that call.
    parent: int | None = None
    role: Role | None = None
    # The worktree whose conflict this call resolves, or whose resolution it reviews.
    serves: str = ""
    # The earlier call that this one carries on had got no answer from its model.
    starts_afresh: bool = False


@dataclass
class CallStarted:
    call: int
    # Whether it may write.
    effects: bool
    placeholder: bool = False
    # The areas that the call counts as changing and seeing from the start.
    changed: tuple[str, ...] = ()
    seen: tuple[str, ...] = ()
    # Its conversation can go on with another model.
    portable: bool = False


@dataclass
class CallAffected:
    """More areas that the call changes or sees. It is stored before the tool that does so runs."""

    call: int
    changed: tuple[str, ...]
    seen: tuple[str, ...]


@dataclass
class CallMoved:
    """The remote worker that has the call. Empty while it waits for one."""

    call: int
    host: str


@dataclass
class CallSpent:
    call: int
    usage: Usage
    model: str | None
    tool_calls: int


@dataclass
class CallSaid:
    call: int
    entry: Entry


@dataclass
class CallDenied:
    call: int
    denial: Denial


@dataclass
class WorktreeChanged:
    call: int
    worktree: Worktree


@dataclass
class ConversationSaved:
    """A checkpoint: its text if that is short, else the names of its first line and of the rest."""

    call: int
    conversation: str
    head: str = ""
    lines: str = ""


@dataclass
class MessagesWaiting:
    """What a person has said to the agent and it has not yet been given."""

    call: int
    messages: tuple[str, ...]
    # It has been told to wrap up.
    hurried: bool = False


@dataclass
class GateStarted:
    """What a gate compares the user's own folder with: how it was before the agent's first turn."""

    call: int
    start: str


@dataclass
class CallAnswered:
    """The agent's valid answer, while its work has yet to be saved or judged."""

    call: int
    value: Any


@dataclass
class CallRecovered:
    """The call failed, but is no error: later work made up for it, or the script discarded its worktree."""

    call: int


@dataclass
class CallFinished:
    """Calls are answered in the order of these events."""

    call: int
    status: CallStatus
    value: Any = None
    cause: Cause | None = None
    message: str = ""
    usage: Usage = NO_USAGE
    model: str | None = None
    tool_calls: int = 0
    # None if what the call saw cannot be checked again.
    observations: tuple[Observation, ...] | None = None
    worktree: Worktree | None = None
    # A digest of the instructions that a call with observations was given.
    instructions: str | None = None
    # How often its answer broke the schema.
    repairs: int = 0
    # It was told to wrap up, as a limit was near.
    hurried: bool = False
    # Something other than the call itself decided this outcome, so a resume runs it again.
    unsettled: bool = False
    # Why the call's answer may be wrong or partial.
    doubts: tuple[str, ...] = ()
    # What this call's steps have used.
    usage_of_steps: Usage = NO_USAGE
    # The verdict of an agent's gate, and the facts of a change.
    judgement: Judgement | None = None
    change: Change | None = None


@dataclass
class CallReplayed:
    """A call that was answered by the record with the id `record`."""

    call: int
    record: int
    function: str
    title: str
    phase: str
    line: int | None
    status: CallStatus
    usage: Usage
    model_asked: str | None = None
    model: str | None = None
    tool_calls: int = 0
    cause: Cause | None = None
    message: str = ""
    worktree: Worktree | None = None
    repairs: int = 0
    parent: int | None = None
    role: Role | None = None
    serves: str = ""
    finding: Finding | None = None


Event = (
    RunStarted
    | PhaseEntered
    | Logged
    | Warned
    | Noticed
    | ErrorCounted
    | ErrorsWithdrawn
    | BaseChosen
    | ChangeNoted
    | BranchMoved
    | Paused
    | Forecasted
    | LeftBehind
    | RunEnded
    | CallAsked
    | CallStarted
    | CallAffected
    | MessagesWaiting
    | GateStarted
    | CallAnswered
    | CallRecovered
    | CallMoved
    | CallSpent
    | CallSaid
    | CallDenied
    | WorktreeChanged
    | ConversationSaved
    | CallFinished
    | CallReplayed
)
