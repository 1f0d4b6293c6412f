"""The record of one agent's git worktree."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Worktree:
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
