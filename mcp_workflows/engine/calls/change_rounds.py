"""The one loop of write, gate, review and land. Whatever goes wrong goes back to the same writer."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mcp_workflows.domain.change import Change, ChangeStatus, Setback, SetbackCause
from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.errors import CUT_OFF_CAUSES, CallFailure, Cause
from mcp_workflows.domain.events import CallFinished
from mcp_workflows.domain.options import ChangeOptions
from mcp_workflows.domain.silencing import silenced_in
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.text import head_and_tail, one_line
from mcp_workflows.domain.verdict import TurnedDown
from mcp_workflows.engine.call import AgentHandle
from mcp_workflows.engine.calls import change_prompts as prompts
from mcp_workflows.engine.calls.agent import AgentWork, Part
from mcp_workflows.engine.calls.inputs import as_text
from mcp_workflows.engine.calls.landing import Arrival, LandingWork
from mcp_workflows.engine.calls.resolvers import APPROVAL, MODEL_OPTIONS
from mcp_workflows.engine.calls.work import Context, Request, Work
from mcp_workflows.engine.running_call import RunningCall
from mcp_workflows.engine.worktrees.shared import SharedWorktree
from mcp_workflows.engine.worktrees.target import Target
from mcp_workflows.workspace.git.refs import diff_text
from mcp_workflows.workspace.git.running import failing_as
from mcp_workflows.workspace.merging.offers import Squash
from mcp_workflows.workspace.merging.trailers import task_id

# How often the branch may have moved under a change. That is no fault of its writer, so it costs no round.
_MOST_CATCH_UPS = 5
# A change is journaled whole at each step.
_SETBACK_BYTES = 2000
# An agent that runs into its own limit has used a round. The causes here say nothing about the agent's work.
_NOT_ITS_FAULT = (CUT_OFF_CAUSES - {Cause.TURNS, Cause.TIMEOUT}) | {Cause.WORKTREE, Cause.INTERNAL}


@dataclass(frozen=True)
class Ending:
    status: ChangeStatus
    reason: str = ""
    # Further fields of the `Change`.
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Setback:
    cause: SetbackCause
    # What went wrong. The writer is told, and so is the script if this was the last try.
    news: str
    reason: str
    costs_a_round: bool = True


class Rounds:
    def __init__(
        self,
        change: Change,
        options: ChangeOptions,
        request: Request,
        tree: SharedWorktree,
        target: Target,
        context: Context,
    ) -> None:
        self._name, self._task, self._into = change.name, change.task, change.into
        self._options, self._request = options, request
        self._tree, self._target, self._context = tree, target, context
        self._writer: AgentHandle | None = None
        self._follows = ""
        # The writer's conversation surely holds the context and the rules only once it has answered.
        self._has_answered = False

    async def has_nothing_to_reduce(self, running: RunningCall) -> bool:
        """Whether work that landed after the script last looked has removed the causes that this change is
        for.
        """
        gate, place = self._item_gate, self._context.backends.place(None)
        if not (gate and gate.reduces) or self._context.plan.settings.dry_run:
            return False
        revision = replace(
            self._target.revision, commit=await self._target.starting_point(place), setup=self._tree.setup
        )
        start = await place.judge(
            gate.without_aims(), revision, revision.commit, running.call.scope, running.link
        )
        return bool(start.result and not any(each.cause in gate.reduces for each in start.result.failures))

    def check_writer(self) -> list[str]:
        """Raises `Refusal` or objects now, and not once the changes before it have been paid for."""
        writer = self._writer_call(self._task)
        self._item_gate = writer.agent.gate
        reviewers = [] if self._options.review is False else [self._reviewer_call(self._task)]
        return [objection for call in (writer, *reviewers) for objection in call.objections]

    async def run(
        self, running: RunningCall, gate: Gate | None, turn: AsyncExitStack, *, is_ready: bool
    ) -> Ending:
        """Raises `CallFailure` for trouble that says nothing about the work. Ready work has only to land."""
        self._running, self._gate, self._turn = running, gate, turn
        opening = prompts.first_prompt(self._options.context, self._task, self._item_gate)
        rounds, catch_ups = self._options.rounds, _MOST_CATCH_UPS
        result = await (self._land() if is_ready else self._round(opening))
        while isinstance(result, _Setback):
            self._note_setback(result.cause, result.reason)
            rounds -= result.costs_a_round
            catch_ups -= not result.costs_a_round
            if not rounds or catch_ups < 0:
                result = Ending("rejected", result.reason)
                break
            result = await self._round(
                prompts.next_prompt(self._task if self._has_answered else opening, result.news)
            )
        if result.status == "rejected":
            self._tree.learn(TurnedDown(one_line(result.reason, 1000)))
            await self._tree.tidy(self._context.backends.place(None))
        return result

    async def _round(self, prompt: str) -> Ending | _Setback:
        tries = self._context.changes[self._name].tries + 1
        self._note(stage="writing", tries=tries, gate=None, review=None, review_reason="")
        writer = self._writer_call(prompt)
        outcome = await self._step(writer)
        self._writer = writer.handle if writer.agent.backend.capabilities.continues else None
        if work := self._tree.current:
            self._note(
                gate=work.verdict.gate, base=work.base, commit=work.tip, changed_files=work.changed_files
            )
        has_failed_gate = outcome.cause is Cause.GATE
        self._has_answered |= bool(self._writer) and (has_failed_gate or outcome.cause is None)
        if outcome.status is not CallStatus.SUCCEEDED:
            # Only a conversation that goes on hears from its gate.
            news = prompts.NOT_DONE if self._writer else f"{outcome.message}\n\n{prompts.NOT_DONE}"
            return _Setback("check" if has_failed_gate else "agent", news, outcome.message)
        answer, work = outcome.value, await self._tree.saved(writer.call.id, writer.place)
        subject = one_line(answer["subject"], 200) or one_line(self._task, 72)
        self._note(account=answer["account"], message=f"{subject}\n\n{answer.get('body') or ''}")
        if work.unsaved:
            raise CallFailure(Cause.UNJUDGED, work.note)
        if answer["status"] == "gave_up":
            self._note_setback("agent", reason := f"Its writer gave up: {as_text(answer['account'])}")
            return Ending("rejected", reason)
        is_dry = self._context.plan.settings.dry_run
        is_reviewed = self._options.review is not False
        if work.nested or work.with_secrets:
            return _Setback("unsaved", f"{work.note} The branch cannot hold that work.", work.note)
        # A reviewer would see the edits that git ignores, and might take the task for done.
        may_be_right = is_dry or (is_reviewed and not work.off_branch)
        if not (work.changed_files or may_be_right) and answer["status"] == "done":
            return _Setback(
                "unsaved" if work.off_branch else "agent",
                f"{prompts.NOTHING_CHANGED} {work.note}".strip(),
                f"Its writer changed nothing. {work.note}".strip(),
            )
        with failing_as(f"The change {self._name} could not be read"):
            diff = await diff_text(Path(work.repository), work.base, work.tip) if work.changed_files else ""
        self._note(silenced=tuple(silenced_in(diff)))
        if is_reviewed and (objection := await self._objection(diff)):
            return _Setback(
                "review", prompts.after_objection(objection), f"Its reviewer objects: {objection}"
            )
        if not (is_dry or work.changed_files):
            return Ending("unchanged")
        return await self._land() if self._options.land else Ending("ready")

    async def _objection(self, diff: str) -> str | None:
        self._note(stage="reviewing")
        change = self._context.changes[self._name]
        prompt = prompts.review_prompt(self._options.context, change, self._item_gate, self._tree.made, diff)
        outcome = await self._step(self._reviewer_call(prompt))
        if outcome.status is not CallStatus.SUCCEEDED:
            reason = f"Its reviewer failed, so it is not reviewed. {outcome.message}"
            self._note_setback("unreviewed", reason)
            raise CallFailure(Cause.UNJUDGED, reason)
        approves, reason = outcome.value["approve"], outcome.value["reason"]
        self._note(review="approved" if approves else "objected", review_reason=reason)
        return None if approves else reason or "No reason was given."

    async def _land(self) -> Ending | _Setback:
        if self._context.plan.settings.dry_run:
            return Ending("landed")
        self._note(stage="queued")
        squash = Squash(self._context.changes[self._name].message, task_id(self._task), follows=self._follows)
        arrival = Arrival(
            self._name,
            self._tree,
            self._target,
            self._gate,
            self._running.call.scope,
            squash,
            self._options.onto,
            self._turn,
        )
        base_before = self._tree.made.base
        outcome = await self._step(LandingWork(self._request, self._context, arrival))
        if outcome.status is not CallStatus.SUCCEEDED:
            raise CallFailure(Cause.UNJUDGED, outcome.message)
        value = outcome.value
        if value["outcome"] == "landed":
            facts = {
                "base": value["parent"],
                "commit": value["commit"],
                "changed_files": tuple(value["files"]),
            }
            return Ending("landed", facts=facts)
        if value["outcome"] == "held":
            return Ending("unchanged", "The branch already had all of it.", {"changed_files": ()})
        self._follows = value["follows"] or self._follows
        others = (*self._context.changes[self._name].conflicts_with, *value["conflictsWith"])
        self._note(conflicts_with=tuple(dict.fromkeys(others)))
        has_branch_moved = self._tree.made.base != base_before or bool(value["follows"])
        return _Setback(
            value["outcome"],
            prompts.after_bounce(value["outcome"], value["output"]),
            value["output"],
            not has_branch_moved,
        )

    async def _step(self, work: Work) -> CallFinished:
        outcome = await self._context.step(self._running, work)
        if outcome.cause is not None and outcome.cause in _NOT_ITS_FAULT:
            raise CallFailure(outcome.cause, outcome.message)
        if outcome.cause is Cause.SETUP or outcome.status is CallStatus.SKIPPED:
            raise CallFailure(Cause.UNJUDGED, outcome.message)
        return outcome

    def _writer_call(self, prompt: str) -> AgentWork:
        options = self._options.for_writer(is_first=self._writer is None)
        options |= {"label": self._name, "schema": prompts.account_schema(self._options.output_schema)}
        part = Part(
            "writer",
            self._tree,
            self._writer,
            key_parts=(self._name, self._into),
            before_gate=self._before_gate,
        )
        return AgentWork(
            Request(prompt, options, self._request.script, self._request.line), self._context, part
        )

    def _reviewer_call(self, prompt: str) -> AgentWork:
        review = self._options.review
        inherited = self._options.model_dump(include={*MODEL_OPTIONS, "working_dir"}, exclude_none=True)
        if isinstance(review, dict) and not review.keys().isdisjoint(("tier", "model", "provider")):
            inherited = self._options.model_dump(include={"phase", "working_dir"}, exclude_none=True)
        options = {**inherited, **(review if isinstance(review, dict) else {})}
        options |= {"label": f"review {self._name}", "access": "read", "schema": APPROVAL}
        request = Request(prompt, options, self._request.script, self._request.line)
        return AgentWork(request, self._context, Part("reviewer", self._tree))

    def _before_gate(self, answer: dict[str, Any]) -> bool:
        self._note(stage="checking")
        return bool(answer["status"] != "gave_up")

    def _note_setback(self, cause: SetbackCause, reason: str) -> None:
        setback = Setback(cause, head_and_tail(reason, _SETBACK_BYTES))
        self._note(setbacks=(*self._context.changes[self._name].setbacks, setback))

    def _note(self, **facts: Any) -> None:
        self._context.changes.update(self._name, **facts)
