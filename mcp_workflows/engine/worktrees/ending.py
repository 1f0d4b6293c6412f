"""When a script has returned: makes what the run says of its branches true, or says that it is not."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from mcp_workflows.domain.change import Landing
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.gate_output import brief_failure
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.quiet_link import quiet_link
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.verdict import Judged
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.worktrees.names import Worktrees
from mcp_workflows.engine.worktrees.shared import NO_CALL
from mcp_workflows.engine.worktrees.target import Target
from mcp_workflows.workspace.git.refs import (
    OUR_IDENTITY,
    branch_holds,
    branch_tip,
    commits_between,
    is_ancestor,
)
from mcp_workflows.workspace.git.running import failing_as, git
from mcp_workflows.workspace.git.uncommitted import uncommitted_files
from mcp_workflows.workspace.merging.landed import as_they_stand
from mcp_workflows.workspace.merging.moved_base import with_moved_base


async def tidy(worktrees: Worktrees, place: Place) -> None:
    for tree in worktrees:
        await tree.tidy(place)


async def check_claims(worktrees: Worktrees, place: Place) -> None:
    recorder = worktrees.around.recorder
    if worktrees.around.plan.settings.dry_run or not recorder.state.worktrees:
        return
    await tidy(worktrees, place)
    earlier_landings = len(worktrees.around.plan.landings)
    try:
        with failing_as("The run's branches could not be looked at"):
            for tree in worktrees:
                if isinstance(tree, Target) and tree.current:
                    await _meet_base(tree, place, recorder)
                    await _judge_tip(tree, place, recorder)
                    await _check_landings(tree.made, recorder.state.landings[earlier_landings:], recorder)
            await _check_branches(recorder, await _dropped(worktrees))
            await _check_uncommitted(worktrees, recorder)
    except CallFailure as failure:
        recorder.doubt(failure.message)


async def _meet_base(target: Target, place: Place, recorder: Recorder) -> None:
    """A merge that is clean can still fail, so the user is not offered a merge that was never tried."""
    if target.terms is None:
        return
    terms = replace(target.terms, link=quiet_link(recorder.warn))
    if target.onto:
        await (await target.queue(NO_CALL, place, terms.scope)).follow(target.onto, terms)
    moved = await with_moved_base(target.made, target.onto or target.made.base_branch, place, terms)
    target.note(NO_CALL, replace(target.made, base_moved=moved))
    if moved and moved.together in ("failed", "unjudged"):
        verb = "no longer passes" if moved.together == "failed" else "could not be judged"
        recorder.doubt(
            f"{moved.branch} has moved since {target.made.branch} was cut from it, and that branch {verb} "
            f"together with it. {brief_failure(moved.output)}"
        )


async def _judge_tip(target: Target, place: Place, recorder: Recorder) -> None:
    """Changes that had landed before ran no gate, and the gate or the branch may have changed since."""
    changes = (each for each in recorder.state.changes.values() if each.into in (target.branch, target.name))
    landed, repository = [each for each in changes if each.status == "landed"], Path(target.made.repository)
    checks, terms = {each.check for each in landed}, target.terms
    if not (terms and terms.gate and terms.gate.command in checks):
        return
    if not (tip := await branch_tip(repository, target.made.branch)):
        return
    verdict = target.made.last_verdict.about(tip)
    if verdict.gate and verdict.held_to and verdict.held_to.command in checks:
        return
    # The branch has nothing of its own, and its base has gained the changes since it was cut.
    if tip == target.made.base and not await branch_holds(repository, target.made.branch, landed[-1].commit):
        return
    if tip != target.made.tip:
        target.current = replace(target.made, ours_since=tip)
        await target.refresh(NO_CALL, tip)
    gate, link = replace(terms.gate.for_anyone(), may_drop_tests=True), quiet_link(recorder.warn)
    revision = replace(target.revision, setup=terms.setup)
    judgement = await place.judge(gate, revision, target.made.base, terms.scope, link)
    # What the gate regenerated does not land.
    target.learn(Judged(gate, replace(judgement, commit=tip), str(terms.scope.directory)))
    if judgement.outcome != "passed":
        recorder.doubt(f"{target.made.branch} does not pass its gate. {brief_failure(judgement.message)}")


async def _check_landings(target: Worktree, landings: Sequence[Landing], recorder: Recorder) -> None:
    """The user may have reset or rebased the branch since."""
    own = [each for each in landings if (each.repository, each.branch) == (target.repository, target.branch)]
    repository = Path(target.repository)
    if not own or not (tip := await branch_tip(repository, target.branch)):
        return
    held = await commits_between(repository, own[0].base, tip)
    if lost := [name for each in own if each.commit not in held for name in each.names]:
        recorder.doubt(
            f"{target.branch} was rewritten during the run, and lacks the commits that landed "
            f"{one_line(', '.join(lost), 300)}. Resume the run to land again what is missing."
        )


async def _check_uncommitted(worktrees: Worktrees, recorder: Recorder) -> None:
    """A worktree lacks the user's uncommitted edits. That matters only in the files that it changed too."""
    directory = worktrees.around.plan.directory
    head = await worktrees.around.bases.of(directory)
    cut_from_head = (
        each.current for each in worktrees if head and each.current and each.current.base == head.commit
    )
    changed = {name for worktree in cut_from_head for name in worktree.changed_files}
    if changed and (both := changed.intersection(await uncommitted_files(directory, each_file=True))):
        recorder.doubt(
            f"The work on {one_line(', '.join(sorted(both)), 200)} lacks your uncommitted edits there. "
            'Commit them and launch again, or start from base: "working-tree".'
        )


async def _dropped(worktrees: Worktrees) -> set[str]:
    """The paths of the work that an earlier run merged, and this one neither merged nor built on."""
    around = worktrees.around
    now = around.recorder.state.worktrees.values()
    merged = [each for each in now if each.verdict.merged and not each.left_over]
    earlier = {each.path for each in around.plan.earlier.kept if each.verdict.merged}
    return {
        work.path
        for work in now
        if work.path in earlier
        and not (work.verdict.merged or work.left_over)
        and not await _is_in(work, merged)
    }


async def _is_in(work: Worktree, others: list[Worktree]) -> bool:
    repository = Path(work.repository)
    near = (each for each in others if each.repository == work.repository)
    return any([await is_ancestor(repository, work.tip, each.tip) for each in near])


async def _check_branches(recorder: Recorder, dropped: set[str]) -> None:
    kept = [worktree for worktree in recorder.state.worktrees.values() if worktree.kept]
    standing = await to_thread.run_sync(as_they_stand, kept)
    for worktree in standing:
        if worktree.left_over:
            continue
        if worktree.unsaved or (worktree.with_secrets and worktree.verdict.rejected != "script"):
            recorder.doubt(f"{one_line(worktree.title, 80)}: {worktree.note}")
        if worktree.is_target:
            await _check_target(worktree, standing, dropped, recorder)
        elif worktree.gone and worktree.changed_files and not worktree.verdict.merged:
            # The worktree's calls were replayed, and the script may have returned the branch's name.
            reference = f"refs/heads/{worktree.branch}"
            await git(
                Path(worktree.repository),
                *OUR_IDENTITY,
                "update-ref",
                "--no-deref",
                reference,
                worktree.tip,
                "",
            )


async def _check_target(
    target: Worktree, others: list[Worktree], dropped: set[str], recorder: Recorder
) -> None:
    if target.gone:
        if target.tip != target.base:
            recorder.doubt(
                f"The branch {target.branch} was deleted during the run. Resume the run to make it again."
            )
        return
    for other in others:
        is_rejected = other.verdict.rejected == "script"
        is_unwanted = is_rejected or other.left_over or other.path in dropped
        if (
            not (is_unwanted and other.changed_files and other.repository == target.repository)
            or other.is_target
        ):
            continue
        repository = Path(target.repository)
        if target.built_on_rejected == other.title or (
            other.verdict.merged and await is_ancestor(repository, other.tip, target.tip)
        ):
            recorder.doubt(
                f"{target.branch} holds the work of {one_line(other.title, 80)}, which this run "
                f"{'rejected' if is_rejected else 'did not merge'}. It had landed before, and the branch "
                "only moves forward. Revert that work there, or merge into a new branch."
            )
