"""The records of a git worktree and of a merge of several."""

from dataclasses import dataclass, replace
from typing import Literal

from mcp_workflows.domain.errors import Cause
from mcp_workflows.domain.status import CallStatus

# The `base` that stands for HEAD with all that is uncommitted.
WORKING_TREE = "working-tree"

_REJECTIONS = {
    "conflict": "it conflicts with other work",
    "gate": "it failed the gate of the merge",
    "script": "the workflow rejected it",
}


@dataclass(frozen=True)
class Worktree:
    """A checkout with a branch of its own, as it was when last opened or settled."""

    repository: str
    path: str
    branch: str
    # The commit it was cut from.
    base: str = ""
    # False only once it was proved unchanged and removed.
    kept: bool = True
    changed_files: tuple[str, ...] = ()
    # What the user must know before merging, such as work that could not be committed.
    note: str = ""
    # The machine that did the work, if not this one. There is then only the branch, and no folder.
    host: str = ""
    # Files whose uncommitted changes the branch holds too, because the agent built on them.
    carried: tuple[str, ...] = ()
    # What the script calls it.
    name: str = ""
    # The tip of its branch when it was last settled.
    commit: str = ""
    gate: Literal["passed", "failed"] | None = None
    merged: bool = False
    # The command that makes it ready.
    setup: str = ""
    # Other branches that were created in it.
    branches: tuple[str, ...] = ()
    # Why a merge or the script turned its work down. Cleared when it changes or lands.
    rejected: Literal["conflict", "gate", "script"] | None = None
    # The last agent that wrote in it failed or was cut off.
    unfinished: bool = False
    # An earlier run of the chain made it, and this one has not used it.
    left_over: bool = False
    # Its branch is one that work is merged into.
    is_target: bool = False
    # Its branch has been deleted. Only a later look at the repository finds that.
    gone: bool = False

    def as_left_by(self, status: CallStatus, cause: Cause | None = None) -> "Worktree":
        """Format 1 gave a worktree no name and no verdict, so its last call's outcome stands for that."""
        if self.name:
            return self
        is_rejected = cause is Cause.GATE
        is_finished = is_rejected or status is CallStatus.SUCCEEDED
        return replace(self, gate="failed" if is_rejected else None, unfinished=not is_finished)

    @property
    def title(self) -> str:
        return self.name or self.branch

    @property
    def held_back(self) -> str | None:
        """Why its work should not be merged as it is."""
        if self.gate == "failed":
            return "it failed its gate"
        if self.rejected:
            return _REJECTIONS[self.rejected]
        if self.unfinished:
            return f"its {'merge' if self.is_target else 'agent'} did not finish"
        return "an earlier run left it, and this one did not use it" if self.left_over else None


@dataclass(frozen=True)
class Rejection:
    name: str
    cause: Literal["conflict", "gate"]
    output: str


@dataclass(frozen=True)
class Merge:
    """Each worktree that was offered is either merged or rejected."""

    branch: str
    commit: str
    merged: tuple[str, ...]
    rejected: tuple[Rejection, ...]
