"""Tries a finished branch together with what its base has gained meanwhile."""

from pathlib import Path

from mcp_workflows.domain.checks import Revision
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.worktree import BaseMoved, Worktree
from mcp_workflows.workspace.git.refs import branch_tip, is_ancestor
from mcp_workflows.workspace.merging.combining import combine, commit_tree
from mcp_workflows.workspace.merging.offers import Terms


async def with_moved_base(target: Worktree, base: str, place: Place, terms: Terms) -> BaseMoved | None:
    """None if one of the two branches holds all of the other. It moves neither."""
    repository = Path(target.repository)
    theirs, ours = base and await branch_tip(repository, base), await branch_tip(repository, target.branch)
    if not (theirs and ours and target.changed_files):
        return None
    if await is_ancestor(repository, theirs, ours) or await is_ancestor(repository, ours, theirs):
        return None
    merged = await combine(repository, theirs, ours)
    if not merged.is_clean:
        return BaseMoved(base, theirs, "failed", merged.account)
    if terms.gate is None:
        return BaseMoved(base, theirs, None)
    commit = await commit_tree(repository, merged.tree, (theirs, ours), f"Merge {target.branch}")
    revision = Revision(target.repository, commit, terms.setup)
    judgement = await place.judge(terms.gate.for_anyone(), revision, theirs, terms.scope, terms.link)
    return BaseMoved(base, theirs, judgement.outcome, judgement.message)
