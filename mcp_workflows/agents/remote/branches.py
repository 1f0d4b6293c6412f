"""A remote agent's branch in the user's repository.

The agent sees the user's uncommitted changes, but they are only lent: its branch is cut from HEAD and holds
just the files that it changed, so that it merges while the user's changes are still uncommitted.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from mcp_workflows.agents.remote.snapshots import Snapshot, changed_files, overlaid, uncommitted
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.git.refs import OUR_IDENTITY, branch_tip
from mcp_workflows.workspace.git.running import GitError, git

_PEOPLE = ("AUTHOR_NAME", "AUTHOR_EMAIL", "AUTHOR_DATE", "COMMITTER_NAME", "COMMITTER_EMAIL")
_PEOPLE_AND_MESSAGE = "--format=%an%x00%ae%x00%aI%x00%cn%x00%ce%x00%B"


@dataclass(frozen=True)
class Departure:
    """Where an attempt starts: `commit` is the branch at `parent`, with the `lent` files laid over it."""

    worktree: Worktree
    parent: str
    commit: str
    lent: frozenset[str]


class Branches:
    def __init__(self) -> None:
        self._locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        # Forks and later attempts share a branch, and their tasks hold an older record of it.
        self._carried: dict[str, set[str]] = defaultdict(set)

    async def depart(self, worktree: Worktree, snapshot: Snapshot) -> Departure:
        top = Path(worktree.repository)
        self._carried[worktree.branch].update(worktree.carried)
        parent = await branch_tip(top, worktree.branch) or worktree.base
        # Changes to another commit than its base would not fit the branch.
        lent = (
            await changed_files(top, snapshot.head, snapshot.commit)
            if snapshot.head == worktree.base
            else set()
        )
        lent -= await changed_files(top, worktree.base, parent) | self._carried[worktree.branch]
        if not lent:
            commit = parent
        elif parent == snapshot.head and not self._carried[worktree.branch]:
            commit = snapshot.commit
        else:
            commit = await uncommitted(top, parent, await overlaid(top, parent, snapshot.commit, lent))
        return Departure(worktree, parent, commit, frozenset(lent))

    async def arrive(self, departure: Departure, work: str, host: str, note: str) -> Worktree:
        """Puts fetched work on the branch, or if it conflicts with a fork's, on another beside it."""
        worktree = departure.worktree
        top, carried = Path(worktree.repository), self._carried[worktree.branch]
        tip = await _without_lent_files(departure, work) if departure.lent else work
        carried |= departure.lent & await changed_files(top, departure.commit, work)
        async with self._locks[worktree.branch]:
            current = await branch_tip(top, worktree.branch)
            if current not in (None, departure.parent):
                if merged := await _merged(top, str(current), tip):
                    tip = merged
                else:
                    beside = f"-{tip[:8]}"
                    worktree = replace(worktree, branch=worktree.branch + beside, path=worktree.path + beside)
                    current = None
            ref = f"refs/heads/{worktree.branch}"
            await git(top, *OUR_IDENTITY, "update-ref", "--no-deref", ref, tip, current or "")
            changed = tuple(sorted(await changed_files(top, worktree.base, tip)))
        return replace(
            worktree, kept=True, changed_files=changed, remark=note, host=host, carried=tuple(sorted(carried))
        )


async def _without_lent_files(departure: Departure, work: str) -> str:
    """The agent's commits, made again on the branch."""
    top, tip = Path(departure.worktree.repository), departure.parent
    commits = await git(top, "rev-list", "--first-parent", "--reverse", f"{departure.commit}..{work}")
    for commit in commits.split() or [work]:
        untouched = departure.lent - await changed_files(top, departure.commit, commit)
        tree = await overlaid(top, commit, departure.parent, untouched)
        shown = await git(top, "log", "-1", "--no-show-signature", _PEOPLE_AND_MESSAGE, commit, "--")
        *people, message = shown.split("\0")
        env = {f"GIT_{name}": value for name, value in zip(_PEOPLE, people, strict=True)}
        tip = await git(top, "commit-tree", "--no-gpg-sign", "-p", tip, "-m", message, tree, env=env)
    return tip


async def _merged(top: Path, ours: str, theirs: str) -> str | None:
    try:
        tree = await git(top, "merge-tree", "--write-tree", ours, theirs)
    except GitError:
        return None
    options = ("--no-gpg-sign", "-p", ours, "-p", theirs, "-m", "Merge the work of a fork")
    return await git(top, *OUR_IDENTITY, "commit-tree", *options, tree)
