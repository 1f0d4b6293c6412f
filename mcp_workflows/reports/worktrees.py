"""A run's worktrees in its report: which can be merged, and what became of the others."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.text import one_line, printable
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.merging.landed import as_they_stand


def kept_worktrees(state: RunState) -> list[Worktree]:
    """For a run that has ended, as they are in git now."""
    kept = [worktree for worktree in state.worktrees.values() if worktree.kept]
    # Only git can tell which work is built on what was rejected.
    is_plain = state.status.live and not any(worktree.verdict.turned_down for worktree in kept)
    return kept if is_plain else as_they_stand(kept)


def worktree_lines(state: RunState, most: int) -> Iterator[str]:
    live = state.status.live
    kept = kept_worktrees(state)
    done = [worktree for worktree in kept if worktree.verdict.merged or worktree.gone]
    # What can be merged comes first, and before all the branch that the run merged into.
    waiting = sorted(
        (worktree for worktree in kept if not worktree.verdict.merged and not worktree.gone),
        key=lambda worktree: (bool(worktree.obstacle()), not worktree.is_target),
    )
    green = {each.commit for each in state.landings if each.after and not each.after.failing}
    for worktree in waiting[:most]:
        yield from _worktree(worktree, most, live=live, is_green=worktree.tip in green)
    if len(waiting) > most:
        yield f"… and {len(waiting) - most:,} more: {_names(waiting[most:], most * 4)}"
    if merged := [worktree for worktree in done if worktree.verdict.merged]:
        yield f"Merged: {_names(merged, most * 4)}"
        for worktree in [each for each in merged if each.note and not each.gone][:most]:
            yield f"  {one_line(worktree.title, 80)}: {one_line(worktree.note, 400)}"
        if not live and not all(worktree.gone for worktree in merged):
            yield "  to remove their worktrees and branches: mcp-workflows clean --merged"
    if gone := [worktree for worktree in done if not worktree.verdict.merged]:
        yield f"Gone, as the branch was deleted: {_names(gone, most * 4)}"
    offered = [worktree for worktree in waiting if worktree.changed_files and not worktree.obstacle()]
    if len(offered) > 1 and not live and not merged:
        yield f"To test them together: mcp-workflows merge {state.run_id} --into BRANCH --gate COMMAND"


def _names(worktrees: list[Worktree], most: int) -> str:
    return _listed([worktree.title for worktree in worktrees], most)


def _listed(names: Sequence[str], most: int) -> str:
    rest = [f"… and {len(names) - most:,} more"] if len(names) > most else []
    return ", ".join([*(one_line(name, 200) for name in names[:most]), *rest])


def _worktree(worktree: Worktree, most: int, *, live: bool, is_green: bool) -> Iterator[str]:
    facts = [worktree.branch, f"cut from {worktree.base[:12]}"]
    if worktree.host:
        facts.append(f"made on {one_line(worktree.host, 60)}")
    elif live or Path(worktree.path).exists():
        facts.append(f"at {worktree.path}")
    if worktree.verdict.gate == "passed":
        gate = worktree.verdict.held_to
        may_fail = gate and gate.baseline and not is_green
        facts.append("gate found nothing newly broken" if may_fail else "gate passed")
    elif worktree.is_target and worktree.changed_files and not worktree.verdict.gate:
        facts.append("untested")
    name = f"{one_line(worktree.name, 80)}: " if worktree.name not in ("", worktree.branch) else ""
    yield printable(name + ", ".join(facts))
    if worktree.changed_files:
        yield f"  changed: {_listed(worktree.changed_files, most * 2)}"
    if worktree.branches:
        yield f"  branches made: {_listed(worktree.branches, most)}"
    if worktree.note:
        yield f"  {one_line(worktree.note, 400)}"
    elif worktree.dirty and not live and not worktree.host and Path(worktree.path).exists():
        yield "  It may hold work that is not committed: look there before you merge."
    if obstacle := worktree.obstacle():
        yield f"  Do not merge it as it is: {one_line(obstacle.why, 300)}."
        return
    if worktree.tip == worktree.base:
        yield "  Its branch holds no work."
        return
    if moved := worktree.base_moved:
        together = "still pass together" if moved.together else "merge cleanly, untested"
        yield f"  {one_line(moved.branch, 80)} has moved since it was cut. The two {together}."
    if worktree.carried:
        yield "  The agent built on uncommitted changes of yours. The branch holds them, so stash them first."
    yield printable(f"  to merge: {merge_line(worktree)}")


def merge_line(worktree: Worktree) -> str:
    git = ["git", "-C", worktree.repository]
    stash = [*git, "stash", "push", "-u", "--", *(f":(literal){name}" for name in worktree.carried)]
    merge = shlex.join([*git, "merge", worktree.branch])
    return f"{shlex.join(stash)} && {merge}" if worktree.carried else merge
