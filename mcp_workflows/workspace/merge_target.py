"""Makes the branch of an earlier run's merge fit to be merged into again."""

from collections.abc import Sequence
from pathlib import Path

from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.git import git
from mcp_workflows.workspace.saving import branch_tip, failing_as, is_ancestor


async def drop_outdated_work(
    target: Worktree, candidates: Sequence[Worktree], merged_tips: set[str]
) -> str | None:
    """Moves the open target back to its `commit` if it has since gained work that is no longer offered.

    It does so only from a tip that a merge made, never from the user's own commits. Gives a warning.
    """
    top, start = Path(target.path), target.commit or target.base
    with failing_as(f"The branch {target.branch} could not be prepared"):
        tip = await branch_tip(top, target.branch)
        if tip is None or tip == start:
            return None
        merges = await git(top, "rev-list", "--first-parent", "--merges", "--parents", f"{start}..{tip}")
        for landed in (line.split()[2] for line in merges.splitlines()):
            if not any([await is_ancestor(top, landed, each.commit or each.base) for each in candidates]):
                break
        else:
            return None
        outdated = f"{target.branch} held work of an earlier run that this merge does not offer"
        if tip not in merged_tips:
            return f"{outdated}. It has been changed by hand since, so that work is still on it."
        await git(top, "reset", "--hard", "--quiet", start)
        return f"{outdated}, so it was made again. Its old tip was {tip}."
