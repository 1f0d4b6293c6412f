"""Starts a worktree from several commits at once."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.git.refs import changed_files, merge_base, missing_identity
from mcp_workflows.workspace.git.running import failing_as
from mcp_workflows.workspace.merging.combining import combine, commit_tree


async def joined(planned: Worktree, commits: Mapping[str, str]) -> Worktree:
    """The new worktree's base is what the named commits share, so all that they bring counts as its work."""
    repository, names = Path(planned.repository), ", ".join(commits)
    with failing_as(f"The bases {names} could not be merged"):
        if (base := await merge_base(repository, *commits.values())) is None:
            raise CallFailure(Cause.WORKTREE, f"The bases {names} have no history in common.")
        head, identity = base, await missing_identity(repository)
        for name, commit in commits.items():
            merged = await combine(repository, head, commit)
            if not merged.is_clean:
                raise CallFailure(
                    Cause.WORKTREE,
                    f"The base {name} conflicts with those before it. Use merge() with resolve, "
                    f"and start from its branch.\n{merged.account}",
                )
            if commit != base:
                head = await commit_tree(repository, merged.tree, (head, commit), f"Merge {name}", identity)
        return replace(
            planned, base=base, commit=head, changed_files=tuple(await changed_files(repository, base, head))
        )
