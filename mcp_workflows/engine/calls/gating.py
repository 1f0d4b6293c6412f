"""The gate of an agent: on its worktree's commit, or else on the folder that it worked in."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.checks import Gate, Judgement
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.events import GateStarted
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.verdict import Judged
from mcp_workflows.engine.turns.link import CallLink
from mcp_workflows.engine.worktrees.shared import SharedWorktree
from mcp_workflows.workspace.git.changes import work_fingerprint


async def judge_worktree(gate: Gate, tree: SharedWorktree, place: Place, link: CallLink) -> Judgement:
    """Judges what is committed in the worktree, once the writers that are still in it have left."""
    call = link.call
    if tree.has_writer_inside:
        async with link.seat.lent():
            await tree.saved(call.id, place)
    worktree = await tree.saved(call.id, place)
    if worktree.unsaved:
        judgement = Judgement(
            "unjudged", worktree.tip, f"The gate `{gate.command}` did not run. {worktree.note}"
        )
    else:
        await link.shared.recorder.journal.committed()
        judgement = await place.judge(gate, tree.revision, worktree.base, call.scope, link)
    if judgement.commit != worktree.tip:
        await link.effects.before("command", gate.access)
        await tree.move(call.id, place, worktree.tip, judgement.commit)
    tree.learn(Judged(gate, judgement, str(call.scope.directory)), call.id)
    return judgement


async def run_hooks(tree: SharedWorktree, place: Place, link: CallLink) -> Judgement | None:
    """Runs the project's pre-commit hook, confined, and keeps what it rewrote. None if the work passes."""
    call = link.call
    worktree = await tree.saved(call.id, place)
    if worktree.unsaved or not worktree.changed_files:
        return None
    judgement = await place.run_hooks(
        tree.revision, worktree.base, replace(call.scope, access=Access.WRITE), link
    )
    if judgement.commit != worktree.tip:
        await tree.move(call.id, place, worktree.tip, judgement.commit)
    return None if judgement.outcome == "passed" else judgement


async def start_in_folder(gate: Gate, scope: Scope, place: Place, link: CallLink) -> str:
    """A conversation's work starts once, so a later round or a resume is compared with the same start."""
    call, recorder = link.call, link.shared.recorder
    await link.stored()
    started, parent = recorder.reader.last(GateStarted, call.id), call.agent and call.agent.parent
    if started is None and parent and parent.setup.gate == gate:
        started = recorder.reader.last(GateStarted, parent.record)
    start = started.start if started else await place.start_in_folder(gate, scope, link)
    recorder.record(GateStarted(call.id, start))
    return start


def gate_to_try(
    gate: Gate | None, scope: Scope, start: str, place: Place, link: CallLink
) -> Callable[[], Awaitable[Judgement]] | None:
    """What the agent's `check` tool runs. Its result is remembered, so the gate need not run again."""
    if not (gate and scope.access.can_write):
        return None
    call = link.call

    async def try_gate() -> Judgement:
        await link.effects.before("command", gate.access)
        await link.shared.recorder.journal.committed()
        if call.worktree:
            return await place.judge_draft(gate, call.worktree.made, call.scope, link)
        judgement = await place.judge_folder(gate, start, scope, link)
        if judgement.outcome == "passed":
            link.last_pass = judgement, await work_fingerprint(scope)
        return judgement

    return try_gate


async def judge_folder(gate: Gate, start: str, scope: Scope, place: Place, link: CallLink) -> Judgement:
    """A pass of the agent's `check` tool counts if nobody has touched the folder since."""
    if link.last_pass and link.last_pass[1] == await work_fingerprint(scope):
        return link.last_pass[0]
    return await place.judge_folder(gate, start, scope, link)


@asynccontextmanager
async def as_a_write(gate: Gate, link: CallLink, *, is_alone: bool) -> AsyncIterator[None]:
    """A gate that runs without its agent counts as a write only if it changes a file.

    Otherwise one typo in a gate would cost every later agent.
    """
    scope = link.call.scope
    can_change_files = not link.call.worktree or bool(scope.grants.write_paths)
    before = await work_fingerprint(scope) if is_alone and can_change_files else None
    await link.effects.before("command", Access.READ if is_alone else gate.access)
    await link.shared.recorder.journal.committed()
    try:
        yield
    finally:
        if before is not None and await to_the_end(work_fingerprint(scope)) != before:
            await to_the_end(link.effects.before("command", gate.access))


def raise_unless_passed(judgement: Judgement) -> None:
    if judgement.outcome != "passed":
        raise CallFailure(Cause.GATE if judgement.outcome == "failed" else Cause.UNJUDGED, judgement.message)
