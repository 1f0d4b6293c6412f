"""Keeps the user's secrets, and the files that we provide, off a worktree's branches."""

from pathlib import Path

from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.access.secrets import secrets_in
from mcp_workflows.workspace.git.new_branches import BRANCH_PREFIX, created_branches
from mcp_workflows.workspace.git.running import git
from mcp_workflows.workspace.git.scrubbing import move_branches, scrub
from mcp_workflows.workspace.worktrees.dependencies import provided_to


async def without_leaks(
    worktree: Worktree, top: Path, head: str, *, has_switched: bool
) -> tuple[str, list[str]]:
    """The commit that stands for `head`, and the files that it lacks because they hold a secret.

    If the agent `has_switched` branches, its earlier commits may be on a branch beside its own.
    """
    tips = {f"refs/heads/{worktree.branch}": head}
    created = created_branches(top)
    beside = f"{worktree.branch}-{'[0-9a-f]' * 8}"
    if created or has_switched:
        others = (f"refs/heads/{name}" for name in (*created, beside))
        listed = await git(top, "for-each-ref", "--format=%(refname) %(objectname)", *others)
        tips |= dict(line.split() for line in listed.splitlines())
    saved = [worktree.base, *filter(None, [worktree.commit])]
    if set(tips.values()) <= set(saved):
        return head, []
    ours = (f"{BRANCH_PREFIX}*", worktree.branch, beside, *created)
    known = [*saved, *(f"--exclude={name}" for name in ours), "--branches"]
    secrets = await secrets_in(Path(worktree.repository))
    scrubbed = await scrub(top, list(tips.values()), known, secrets, provided_to(top).names)
    await move_branches(top, tips, scrubbed)
    return scrubbed.commits.get(head, head), sorted(scrubbed.with_secrets)
