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
