"""What has become of each change and each worktree. It needs no git, so a run's first line can say it."""

from collections import Counter
from collections.abc import Iterable

from mcp_workflows.domain.change import Change
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.worktree import Worktree

# Work in these states is missing from the branch, and nothing in this run will bring it there.
LEFT_OUT = ("rejected", "unjudged", "blocked", "unfinished")


def landing_tally(state: RunState) -> Counter[str]:
    """Empty for a run that lands nothing on a branch. What the script threw away does not count."""
    if state.started.settings.dry_run or not (
        state.changes or any(tree.is_target for tree in state.worktrees.values())
    ):
        return Counter()
    trees = written_worktrees(state, state.worktrees.values())
    fates = [fate_of_change(change, state)[0] for change in state.changes.values()]
    fates += [fate_of_worktree(tree, live=state.status.live)[0] for tree in trees]
    return Counter(fate for fate in fates if fate != "discarded")


def written_worktrees(state: RunState, trees: Iterable[Worktree]) -> list[Worktree]:
    """The worktrees that stand for a change.

    Of the others, some are only read, and some belong to `change()` or to a resolver.
    """
    helpers = {call.worktree for call in state.calls if call.role}
    return [
        tree
        for tree in trees
        if not (tree.is_target or tree.left_over or tree.name in state.changes or tree.path in helpers)
        and (tree.changed_files or _was_worked_on(tree))
    ]


def _was_worked_on(tree: Worktree) -> bool:
    verdict = tree.verdict
    return bool(verdict.unfinished or verdict.held_to or verdict.merged or verdict.rejected)


def fate_of_change(change: Change, state: RunState) -> tuple[str, str]:
    """Its state, and why it has not landed."""
    if change.discarded:
        return "discarded", change.reason
    if change.status == "ready":
        return "not merged", ""
    if (
        state.calls[change.calls[0] - 1].status in (CallStatus.STOPPED, CallStatus.UNCERTAIN)
        and not change.is_done
    ):
        return "unfinished", "the run ended before it did"
    if change.status or change.stage != "waiting":
        return change.status or change.stage, change.reason
    needed = [name for name in change.after if name in state.changes and not state.changes[name].is_done]
    return "waiting", f"waits for {', '.join(needed)}" * bool(needed)


def fate_of_worktree(tree: Worktree, *, live: bool) -> tuple[str, str]:
    """Its state, and why it has not landed."""
    verdict, obstacle, has_work = tree.verdict, tree.obstacle(), tree.tip != tree.base
    if verdict.merged and has_work:
        return "landed", ""
    if live and not verdict.rejected and (verdict.unfinished or tree.dirty):
        return "writing", ""
    if has_work and not tree.kept:
        return "discarded", ""
    if obstacle is None:
        return "not merged" if has_work else "unchanged", "its branch was deleted" * (has_work and tree.gone)
    reason = verdict.reason or obstacle.why
    if live and not verdict.rejected:
        return "not merged", reason
    if verdict.unfinished and not verdict.rejected:
        return "unfinished", reason
    return "unjudged" if obstacle.cause == "unjudged" else "rejected", reason
