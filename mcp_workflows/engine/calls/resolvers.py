"""The agents that a merge asks to resolve a conflict, and to consent to a doubtful resolution."""

from collections.abc import Sequence
from typing import Any

from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.errors import CUT_OFF_CAUSES, CallFailure, Cause, Refusal
from mcp_workflows.domain.events import CallAsked, CallFinished
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.engine.calls.agent import AgentWork, Part
from mcp_workflows.engine.calls.work import Context, Request
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.engine.worktrees.shared import SharedWorktree
from mcp_workflows.workspace.merging.conflicts import Conflict
from mcp_workflows.workspace.merging.resolving import Resolution

_RESOLVE = """\
Resolve a merge conflict. The work called "{name}" is being merged into a branch that holds other work.

{output}

Your folder holds the merge with git's conflict markers in the files. HEAD^1 is the branch and HEAD^2 is the \
incoming work: see `git log` and `git diff` of each for what it was meant to do. Edit the files so that both \
purposes are kept and no marker is left. A binary or deleted file has no markers, so decide on it too. \
Change nothing else, and do not weaken a test.{gate}
Answer with one or two sentences on how you resolved it."""
_REVIEW = """\
Review the resolution of a merge conflict. The work called "{name}" was merged into a branch \
that holds other work.

{output}

Another agent resolved that, and did more than join the two sides:
{concerns}

Your folder holds its resolution. {conflict}^1 is the branch, {conflict}^2 is the incoming work, and \
`git diff {conflict}` shows what the agent did to the conflict. Approve only if each point above is \
needed, the purposes of both sides are kept or cannot both be, and no test or check is weakened. \
Change nothing."""
APPROVAL = {
    "type": "object",
    "required": ["reason", "approve"],
    "properties": {
        "reason": {"type": "string", "description": "What you saw, with file and line."},
        "approve": {"type": "boolean"},
    },
}
# The options of a resolver that choose its model, and so go for its reviewer too.
MODEL_OPTIONS = ("tier", "model", "provider", "effort", "phase")


class _ConflictWork(AgentWork):
    """Names the worktree that conflicted, so that reports count the agent towards that change."""

    serves = ""

    def describe(self, asked: CallAsked) -> None:
        super().describe(asked)
        asked.serves = self.serves


class MergeResolvers:
    """Each agent is a call of its own, so a merge that runs again pays none twice."""

    def __init__(
        self, running: RunningCall, context: Context, options: dict[str, Any], gate: Gate | None, setup: str
    ) -> None:
        records = context.plan.history.records if context.plan.history else []
        self.earlier_starts: Sequence[str] = list(
            {each.worktree.base for each in records if each.worktree and each.route}
        )
        # An agent failed, so a resume should try the merge again.
        self.has_failed = False
        self._worktrees: dict[str, SharedWorktree] = {}
        self._running, self._context, self._options = running, context, options
        self._gate, self._setup = gate, setup

    async def resolve(self, conflict: Conflict) -> Resolution:
        gate = f" The result must pass `{self._gate.command}`." if self._gate else ""
        options = {"label": f"resolve {conflict.name}", **self._options}
        around = self._context.worktrees.around
        tree = SharedWorktree(around, str(options["label"]), base=conflict.commit, setup=self._setup)
        prompt = _RESOLVE.format(name=conflict.name, output=conflict.output, gate=gate)
        outcome = await self._ask(
            conflict, prompt, options, Part("resolver", tree, key_subject=conflict.tree)
        )
        if outcome.status is not CallStatus.SUCCEEDED or not tree.current:
            return Resolution(None, outcome.message)
        worktree = await tree.saved(self._running.call.id, self._context.backends.place(None))
        if worktree.unsaved:
            self.has_failed = True
            return Resolution(None, worktree.note)
        self._worktrees[conflict.commit] = tree
        return Resolution(worktree.tip)

    async def objection(self, conflict: Conflict, concerns: Sequence[str]) -> str | None:
        listed = "\n".join(f"- {concern}" for concern in concerns)
        prompt = _REVIEW.format(
            name=conflict.name, output=conflict.output, concerns=listed, conflict=conflict.commit
        )
        options = {name: value for name, value in self._options.items() if name in MODEL_OPTIONS}
        options |= {
            "label": f"review the resolution of {conflict.name}",
            "access": "read",
            "schema": APPROVAL,
        }
        outcome = await self._ask(
            conflict, prompt, options, Part("reviewer", self._worktrees[conflict.commit])
        )
        if outcome.status is not CallStatus.SUCCEEDED:
            return f"Its reviewer failed: {outcome.message}"
        return None if outcome.value["approve"] else outcome.value["reason"] or "No reason was given."

    async def dismiss(self, conflict: Conflict) -> None:
        if tree := self._worktrees.pop(conflict.commit, None):
            await tree.remove(self._context.backends.place(None))

    async def _ask(
        self, conflict: Conflict, prompt: str, options: dict[str, Any], part: Part
    ) -> CallFinished:
        call = self._running.call
        try:
            work = _ConflictWork(Request(prompt, options, call.script, call.line), self._context, part)
            work.serves = conflict.name
            outcome = await self._context.step(self._running, work)
        except Refusal as refusal:
            outcome = CallFinished(call.id, CallStatus.FAILED, message=str(refusal))
        if outcome.cause is not None and outcome.cause in CUT_OFF_CAUSES - {Cause.TURNS, Cause.TIMEOUT}:
            raise CallFailure(
                outcome.cause, f"The conflict of {conflict.name} is not resolved. {outcome.message}"
            )
        self.has_failed |= outcome.status is not CallStatus.SUCCEEDED
        return outcome
