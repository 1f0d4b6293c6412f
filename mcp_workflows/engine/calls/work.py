"""What every kind of call has in common."""

import json
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.change import Role
from mcp_workflows.domain.effects import BRANCHES, NO_EFFECT, Effect
from mcp_workflows.domain.errors import Cause, Refusal
from mcp_workflows.domain.events import CallAsked, CallFinished
from mcp_workflows.domain.limits import NAME_CHARS
from mcp_workflows.domain.options import Options, read_options, worktree_name
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.text import one_line, well_formed
from mcp_workflows.engine.call import AgentSetup, Call
from mcp_workflows.engine.calls.changes import Changes
from mcp_workflows.engine.calls.conversations import Conversations
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.engine.worktrees.names import Worktrees
from mcp_workflows.engine.worktrees.shared import SharedWorktree, Visit
from mcp_workflows.sandbox.messages import Answer
from mcp_workflows.store.history import Record
from sandbox_worker.functions import FUNCTIONS

BUDGET_ERROR = "WorkflowBudgetExceededError"
OptionsT = TypeVar("OptionsT", bound=Options)


@dataclass(frozen=True)
class Request:
    """What a script, or a call that makes calls of its own, asks for. Nothing in it has been checked."""

    subject: Any
    options: Any
    script: int
    line: int | None


@dataclass(frozen=True)
class Context:
    """The run, as its calls see it."""

    plan: Plan
    backends: Backends
    recorder: Recorder
    worktrees: Worktrees
    conversations: Conversations
    changes: Changes
    # Makes a call on behalf of a running one. It is admitted, replayed and journaled like a script's own.
    step: Callable[[RunningCall, "Work"], Awaitable[CallFinished]]


class Work:
    """One call of some kind. The constructor checks the request, may raise `Refusal`, and changes nothing.

    `begin` follows if the call is admitted. It is then replayed or `run`, and either way it is `settle`d.
    """

    function: ClassVar[str]
    needs_slot = True
    # Whether the call's answer comes from the project, so that a resume must check it again.
    looks_at_project = True
    # Whether the call's answer is taken to be about its worktree's latest commit, whichever that is.
    speaks_of_tip = True
    # Whether the call must be told of edits that an earlier run left in its worktree.
    can_find_edits = False

    prompt: str
    options: Options
    agent: AgentSetup | None = None
    worktree: SharedWorktree | None = None
    role: Role | None = None
    may_write = False
    # The option that names the call's folder, if that option was given.
    folder_option: str | None = None

    def __init__(self, request: Request, context: Context) -> None:
        self.request, self.context = request, context
        # The reasons why the call must not run. An earlier release may have run it, and that answer is still
        # reused.
        self.objections: list[str] = []
        self.scope = self.scope_at(None, context.plan.settings.access, "cwd")
        self.place: Place = context.backends.place(None)

    @property
    def label(self) -> str | None:
        label: str | None = getattr(self.options, "label", None)
        return label and label[:NAME_CHARS]

    @property
    def title(self) -> str:
        return one_line(self.label or self.prompt, 60)

    def key_subject(self) -> str:
        return self.prompt

    def key_parts(self) -> list[Any]:
        """What the call's key holds besides its subject and options.

        Journals store keys, so this must not change.
        """
        return [self.worktree.origin] if self.worktree and self.worktree.origin else []

    def fine_print(self) -> str:
        """What the call asks for through options that are newer than the format of keys."""
        return ""

    async def still_holds(self, record: Record) -> bool:
        """Whether what an earlier run's call left behind is still there."""
        return not (record.worktree and self.context.plan.earlier.has_lost_edits(record.worktree))

    def begin(self, call: Call, earlier: Record | None, *, replayed: bool) -> None:
        """Makes the call's names known. `earlier` is the record that it replays or carries on."""
        self.call = call
        if tree := self.worktree:
            if not tree.origin:
                self.context.worktrees.add(tree, call.script, earlier.origin if earlier else call.id)
            if earlier and (recorded := self.context.plan.earlier.as_it_stands(earlier)):
                tree.take_over(recorded, earlier.finished or earlier.asked)
            tree.calls.append(call.id)
            tree.writers += self.may_write and not replayed

    def describe(self, asked: CallAsked) -> None:
        """Adds what only this kind of call knows to the event that is journaled."""

    def sees(self) -> Effect:
        if (tree := self.worktree) is None:
            return NO_EFFECT
        is_about_others = self.context.worktrees.refer_to_another(self.prompt, tree)
        return frozenset({tree.area, BRANCHES} if is_about_others else {tree.area})

    async def run(self, running: RunningCall) -> Any:
        raise NotImplementedError

    def finishing(self, running: RunningCall, outcome: CallFinished) -> None:
        if tree := self.worktree:
            tree.writers -= self.may_write
            outcome.worktree = tree.current

    def settle(self, outcome: CallFinished) -> None:
        """Notes what the call's outcome, live or replayed, says of the run and of earlier calls."""

    def answer(self, request: int, outcome: CallFinished, *, envelope: bool) -> Answer:
        usage = outcome.usage + outcome.usage_of_steps
        if outcome.cause is Cause.BUDGET:
            return Answer(request, error=outcome.message, error_name=BUDGET_ERROR, usage=usage)
        if outcome.value is None and self.throws(outcome):
            return Answer(request, error=outcome.message, usage=usage)
        return Answer(request, outcome.value, usage=usage)

    @staticmethod
    def refused(request: int, message: str, *, envelope: bool) -> Answer:
        return Answer(request, error=message)

    def throws(self, outcome: CallFinished) -> bool:
        """Whether the script gets an error, and not null, for a call that has no value."""
        return outcome.cause is not None

    def when_heard(self) -> Callable[[], None] | None:
        """What to do once the script has seen the answer. Thousands may wait, so it holds no call."""
        return None

    def read_options(self, kind: type[OptionsT]) -> OptionsT:
        options, warnings = read_options(kind, self.function, self.request.options, self.objections.append)
        for warning in warnings:
            self.context.recorder.warn(warning)
        return options

    def read_text(self, subject: Any) -> str:
        if not isinstance(subject, str) or not subject.strip():
            got = one_line(json.dumps(subject), 60)
            raise Refusal(
                f"{self.function}() takes its {FUNCTIONS[self.function]} first, as text; got {got}."
            )
        return well_formed(subject)

    def read_words(self, wanted: str) -> tuple[str, ...]:
        """For a kind whose subject is a list. It also sets the prompt."""
        subject = self.request.subject
        words = [worktree_name(each) for each in subject] if isinstance(subject, list) else None
        if words is None or not all(type(word) in (str, int) for word in words):
            got = one_line(json.dumps(subject), 60)
            raise Refusal(f"{self.function}() takes {wanted} first, as a list of texts; got {got}.")
        listed = tuple(well_formed(str(word)) for word in words)
        self.prompt = f"{self.function} {shlex.join(listed)}"
        return listed

    def scope_at(self, path: str | None, access: Access, option: str) -> Scope:
        return self.context.plan.scope(path, access, option)

    def visit(self, running: RunningCall, message: str = "") -> Visit:
        is_writer = self.may_write and self.scope.access is not Access.READ
        first_line = (message or self.prompt).strip().partition("\n")[0]
        subject = one_line(f"{self.label}: {first_line}" if self.label else first_line, 72)
        return Visit(
            self.call.id, self.place, self.scope, running.link, is_writer, subject, running.must_exit
        )

    async def note_setup(self, running: RunningCall) -> None:
        """Before a worktree is entered: making it runs its `setup`, which is a write."""
        if self.worktree and self.worktree.setup and self.worktree.current is None:
            await running.link.effects.before("command", self.context.plan.settings.access)
