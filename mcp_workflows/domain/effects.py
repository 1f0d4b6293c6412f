"""What a call changed and what it may have seen, which decides the answers that a resume can reuse.

Both are sets of areas. A change to an area outdates the later calls that saw that area.
"""

from mcp_workflows.domain.access import Access, Scope

Effect = frozenset[str]

# Anything at all, such as a database.
OUTSIDE = "outside"
# The main checkout. Worktrees start from it, borrow its dependencies and can read it.
WORKSPACE = "workspace"
SCRATCH = "scratch"
# Changes with every worktree, as git shows their branches to the whole repository.
BRANCHES = "branches"

NO_EFFECT: Effect = frozenset()
ALWAYS_SEEN: Effect = frozenset({OUTSIDE, WORKSPACE})
EVERYTHING: Effect = ALWAYS_SEEN | {SCRATCH, BRANCHES}


def worktree_area(origin: int) -> str:
    """`origin` is the call that made the worktree."""
    return f"worktree {origin}"


def effect_of_writing(scope: Scope, access: Access, worktree: str | None) -> Effect:
    """The most that an edit or a command with that access changes, besides the scratch folder."""
    if access is Access.READ:
        return NO_EFFECT
    areas = {worktree, BRANCHES} if worktree else {WORKSPACE}
    return frozenset(areas | {OUTSIDE} if access is Access.FULL or scope.grants.write_paths else areas)
