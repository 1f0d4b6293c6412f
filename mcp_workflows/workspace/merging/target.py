"""Makes the branch of an earlier run's merge fit to be merged into again."""

import re
from pathlib import Path

from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.git.refs import branch_tip
from mcp_workflows.workspace.git.running import failing_as, git

# The hash, the two parents and the subject of a commit that the merge queue made.
_OUR_MERGE = re.compile(r"\w+ \w+ \w+ Merge (?!branch '|remote-tracking branch ').*(: .*|…)")


async def rewind(target: Worktree) -> tuple[str | None, bool]:
    """Moves the open target back to its `commit`, so that what earlier merges landed is judged again.

    Gives the tip that it found beyond that commit, if any, and whether it moved.
    It never drops a person's commit.
    """
    top, start = Path(target.path), target.commit or target.base
    with failing_as(f"The branch {target.branch} could not be prepared"):
        tip = await branch_tip(top, target.branch)
        if tip is None or tip == start:
            return None, False
        added = await git(
            top, "log", "--first-parent", "--no-show-signature", "--format=%H %P %s", f"{start}..{tip}"
        )
        if not (added and all(map(_OUR_MERGE.fullmatch, added.split("\n")))):
            return tip, False
        # One that a person amended keeps its subject.
        moves = await git(
            top,
            "log",
            "--walk-reflogs",
            "--no-show-signature",
            "--format=%H %gs",
            f"refs/heads/{target.branch}",
            "--",
        )
        if any(commit in added for commit in re.findall(r"^(\w+) (?:commit|rebase)", moves, re.MULTILINE)):
            return tip, False
        await git(top, "reset", "--hard", "--quiet", start)
        return tip, True
