"""What has become of a run's branches since it recorded them. The user may have merged or deleted any."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from mcp_workflows.domain.verdict import Finished, LeftOut, Merged, RejectionCause
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.git.checkouts import support_folder
from mcp_workflows.workspace.git.diffs import ask_git
from mcp_workflows.workspace.git.new_branches import BRANCH_PREFIX
from mcp_workflows.workspace.git.objects import tree_of
from mcp_workflows.workspace.git.refs import branch_tip, changed_files
from mcp_workflows.workspace.git.running import GitError, git
from mcp_workflows.workspace.merging.combining import combine

# Bounds on the search for a squashed or rebased copy of some work.
_MOST_BRANCHES_SEARCHED = 10
_MOST_COMMITS_SEARCHED = 30
_MOST_FILES = 100


def as_they_stand(worktrees: Iterable[Worktree]) -> list[Worktree]:
    """The worktrees, in their order, with what git says of their branches now. It blocks.

    Where git cannot tell, they stay as they were stored.
    """
    current = {worktree.path: worktree for worktree in worktrees}
    for repository in {worktree.repository for worktree in current.values()}:
        own = [worktree for worktree in current.values() if worktree.repository == repository]
        try:
            current.update((worktree.path, worktree) for worktree in _looked_up(repository, own))
        except (OSError, GitError):
            continue
    return list(current.values())


async def has_landed(worktree: Worktree, leaving: Collection[str], agents: Collection[str]) -> bool:
    """Does a branch that stays hold all of the worktree's work, also as a squashed or rebased copy?

    `leaving` are the branches that are about to be deleted. Neither our own branches count nor those that
    `agents` created, unless a merge has landed this work.
    """
    repository, verdict = Path(worktree.repository), worktree.verdict
    tip = await branch_tip(repository, worktree.branch) or worktree.tip
    if tip == worktree.base and (verdict.rejected or worktree.only_in_reflog or worktree.off_branch):
        # It was kept for what is in its folder alone.
        return False

    async def holders(commit: str) -> list[str]:
        options = ("--format=%(refname:lstrip=2)", "--sort=-committerdate", f"--contains={commit}")
        names = (await git(repository, "for-each-ref", *options, "refs/heads")).split()
        names = [name for name in names if name not in (*leaving, *agents, worktree.branch)]
        is_merged = verdict.merged and tip == worktree.commit
        return names if is_merged else [name for name in names if not name.startswith(BRANCH_PREFIX)]

    try:
        if await holders(tip):
            return True
        recent = (await holders(worktree.base))[:_MOST_BRANCHES_SEARCHED]
        return any([await _holds_a_copy(repository, name, worktree.base, tip) for name in recent])
    except GitError:
        return False


async def _holds_a_copy(repository: Path, branch: str, base: str, tip: str) -> bool:
    """Whether merging the work would have changed nothing, at a recent commit that touched its files."""
    files = [f":(top,literal){name}" for name in (await changed_files(repository, base, tip))[:_MOST_FILES]]
    span = f"{base}..refs/heads/{branch}"
    touching = await git(repository, "rev-list", f"--max-count={_MOST_COMMITS_SEARCHED}", span, "--", *files)
    for commit in touching.split():
        merged = await combine(repository, commit, tip)
        if merged.is_clean and merged.tree == await tree_of(repository, commit):
            return True
    return False


def note_merge(worktree: Worktree, rejection: RejectionCause | None) -> None:
    """For a merge after the run's end, when its journal is closed."""
    mark = _merge_mark(worktree)
    mark.parent.mkdir(parents=True, exist_ok=True)
    mark.write_text(f"{worktree.commit} {rejection or 'merged'}", encoding="utf-8")


def _with_noted_merge(worktree: Worktree) -> Worktree:
    mark = _merge_mark(worktree)
    judged, _, cause = (mark.read_text(encoding="utf-8") if mark.exists() else "").partition(" ")
    if not cause or judged != worktree.commit:
        return worktree
    return worktree.after(Merged() if cause == "merged" else LeftOut(cast(RejectionCause, cause)))


def _merge_mark(worktree: Worktree) -> Path:
    return support_folder(Path(worktree.path)) / "rejected"


def missing_commits(repository: str, commits: Collection[str]) -> set[str]:
    """The commits that `git gc` has removed, or all if the repository is gone. It blocks."""
    try:
        return set(commits) - set(_ask(repository, ["cat-file", "--batch-check=%(objectname)"], commits))
    except (OSError, GitError):
        return set(commits)


def _looked_up(repository: str, worktrees: list[Worktree]) -> list[Worktree]:
    form = "--format=%(refname:lstrip=2) %(objectname)"
    tips = dict(line.rsplit(" ", 1) for line in _ask(repository, ["for-each-ref", form, "refs/heads"]))
    worktrees = [_at(repository, worktree, tips.get(worktree.branch)) for worktree in worktrees]
    wanted = {commit for each in worktrees for commit in (each.commit, each.verdict.turned_down) if commit}
    known = wanted - missing_commits(repository, wanted)
    created = {name for worktree in worktrees for name in worktree.branches}
    holders = {
        name: tip for name, tip in tips.items() if not name.startswith(BRANCH_PREFIX) and name not in created
    }

    def unheld(branch: str) -> set[str]:
        others = [f"^{tip}" for name, tip in holders.items() if name != branch]
        return set(_ask(repository, ["rev-list", "--stdin"], [*known, *others])) if known else set()

    waiting, found = unheld(""), []
    for worktree in _with_rejected_parents(repository, worktrees, known):
        # The branch that a run merged into holds the others' work, but has not landed by holding its own.
        landed = known - (unheld(worktree.branch) if worktree.branch in holders else waiting)
        is_merged = worktree.commit in landed and worktree.commit != worktree.base
        found.append(worktree.after(Merged()) if is_merged else worktree)
    return found


def _at(repository: str, worktree: Worktree, tip: str | None) -> Worktree:
    is_moved = tip != worktree.tip
    # A target's stored state names only the first of its files.
    if tip is None or not (is_moved or worktree.is_target):
        return _with_noted_merge(replace(worktree, gone=tip is None))
    changed: Sequence[str] = worktree.changed_files
    # The worktree's base may be gone, if the user has rebased it.
    with suppress(GitError):
        changed = _ask(
            repository, ["diff-tree", "-r", "-z", "--name-only", "--no-renames", worktree.base, tip], end="\0"
        )
    moved = replace(worktree, commit=tip, changed_files=tuple(changed))
    # An agent that was killed may have made those commits. Otherwise a person has taken the work over.
    return _with_noted_merge(moved.after(Finished()) if is_moved and not worktree.dirty else moved)


def _with_rejected_parents(repository: str, worktrees: list[Worktree], known: set[str]) -> list[Worktree]:
    """Notes on each worktree whose rejected commits it holds, unless it also holds their mending."""
    found = {worktree.path: worktree for worktree in worktrees}
    for rejected in worktrees:
        if (commit := rejected.verdict.turned_down) not in known:
            continue
        own = _ask(repository, ["rev-list", "--first-parent", f"{rejected.base}..{commit}"])
        if not own:
            continue
        search = ["for-each-ref", "--format=%(refname:lstrip=2)", f"--contains={own[-1]}", "refs/heads"]
        mended = (
            [] if rejected.tip == commit or rejected.tip not in known else [f"--no-contains={rejected.tip}"]
        )
        holding = set(_ask(repository, [*search, *mended]))
        for other in worktrees:
            is_holder = other.branch in holding or (other.gone and other.base in own)
            if is_holder and other is not rejected and not found[other.path].built_on_rejected:
                found[other.path] = replace(other, built_on_rejected=rejected.title)
    return list(found.values())


def _ask(repository: str, arguments: list[str], lines: Iterable[str] = (), end: str = "\n") -> list[str]:
    return ask_git(repository, arguments, lines).split(end)[:-1]
