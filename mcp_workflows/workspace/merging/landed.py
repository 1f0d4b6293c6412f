"""What has become of a run's branches since it recorded them. The user may have merged or deleted any."""

import os
import subprocess
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.git.checkouts import support_folder
from mcp_workflows.workspace.git.new_branches import BRANCH_PREFIX
from mcp_workflows.workspace.git.refs import branch_tip
from mcp_workflows.workspace.git.running import GitError, git, inherited_environment
from mcp_workflows.workspace.programs import find_program
from mcp_workflows.workspace.worktrees.saving import IN_REFLOG

_PATIENCE_SECONDS = 10


def as_they_stand(worktrees: Iterable[Worktree]) -> list[Worktree]:
    """The records of an ended run, with `gone`, `merged` and `commit` as git has them now. It blocks.

    Where git cannot tell, they stay as they were recorded.
    """
    current = {worktree.path: worktree for worktree in worktrees}
    for repository in {worktree.repository for worktree in current.values()}:
        own = [worktree for worktree in current.values() if worktree.repository == repository]
        try:
            current.update((worktree.path, worktree) for worktree in _looked_up(repository, own))
        except (OSError, subprocess.SubprocessError):
            continue
    return list(current.values())


async def has_landed(worktree: Worktree, leaving: Collection[str], agents: Collection[str]) -> bool:
    """Does a branch that stays hold all of its commits?

    `leaving` are about to be deleted. Neither our own branches count nor those that `agents` created,
    unless a merge has landed this work.
    """
    repository = Path(worktree.repository)
    tip = await branch_tip(repository, worktree.branch) or worktree.commit or worktree.base
    if tip == worktree.base and (worktree.rejected or IN_REFLOG in worktree.note):
        # It was kept for what is in its folder alone.
        return False
    try:
        listed = await git(
            repository, "for-each-ref", "--format=%(refname:lstrip=2)", f"--contains={tip}", "refs/heads"
        )
    except GitError:
        return False
    holders = set(listed.split()) - {*leaving, *agents}
    if worktree.merged and tip == worktree.commit:
        return bool(holders - {worktree.branch})
    return any(not name.startswith(BRANCH_PREFIX) for name in holders)


def note_rejection(worktree: Worktree, cause: str | None) -> None:
    """For a merge after the run's end, when its journal is closed. None takes an earlier verdict back."""
    mark = _rejection_mark(worktree)
    if cause:
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.write_text(f"{worktree.commit} {cause}", encoding="utf-8")
    else:
        mark.unlink(missing_ok=True)


def _noted_rejection(worktree: Worktree, commit: str) -> Literal["conflict", "gate"] | None:
    mark = _rejection_mark(worktree)
    judged, _, cause = (mark.read_text(encoding="utf-8") if mark.exists() else "").partition(" ")
    return None if not cause or judged != commit else "gate" if cause == "gate" else "conflict"


def _rejection_mark(worktree: Worktree) -> Path:
    return support_folder(Path(worktree.path)) / "rejected"


def _looked_up(repository: str, worktrees: list[Worktree]) -> list[Worktree]:
    form = "--format=%(refname:lstrip=2) %(objectname)"
    tips = dict(line.rsplit(" ", 1) for line in _ask(repository, ["for-each-ref", form, "refs/heads"]))
    created = {name for worktree in worktrees for name in worktree.branches}
    holders = {
        name: tip for name, tip in tips.items() if not name.startswith(BRANCH_PREFIX) and name not in created
    }
    commits = {worktree.path: tips.get(worktree.branch) or worktree.commit for worktree in worktrees}
    wanted = set(filter(None, commits.values()))
    known = wanted.intersection(_ask(repository, ["cat-file", "--batch-check=%(objectname)"], wanted))

    def unheld(branch: str) -> set[str]:
        others = [f"^{tip}" for name, tip in holders.items() if name != branch]
        return set(_ask(repository, ["rev-list", "--stdin"], [*known, *others])) if known else set()

    waiting = unheld("")
    found = []
    for worktree in worktrees:
        commit = commits[worktree.path]
        if worktree.commit not in ("", commit):
            # Somebody has worked on it since, so the verdicts are about other code.
            worktree = replace(worktree, gate=None, rejected=None, unfinished=False, merged=False)
        worktree = replace(worktree, rejected=_noted_rejection(worktree, commit) or worktree.rejected)
        # The branch that a run merged into holds the others' work, but has not landed by holding its own.
        landed = commit in known - (unheld(worktree.branch) if worktree.branch in holders else waiting)
        merged = worktree.merged or (landed and commit != worktree.base)
        found.append(replace(worktree, commit=commit, merged=merged, gone=worktree.branch not in tips))
    return found


def _ask(repository: str, arguments: list[str], lines: Iterable[str] = ()) -> list[str]:
    program = find_program("git")
    if program is None:
        raise FileNotFoundError("git")
    done = subprocess.run(
        [program, "-C", repository, *arguments],
        input="".join(f"{line}\n" for line in lines).encode(),
        env={**inherited_environment(), "GIT_NO_LAZY_FETCH": "1"},
        capture_output=True,
        check=True,
        timeout=_PATIENCE_SECONDS,
    )
    return os.fsdecode(done.stdout).split("\n")[:-1]
