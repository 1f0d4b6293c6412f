"""Removes what is no longer needed: old runs, their scratch folders, build caches and work that has landed.

Nothing of a live run is touched, and a run stays for as long as one of its worktrees does.
"""

import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from mcp_workflows.config.home import Home
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.store.folder import RunFolder
from mcp_workflows.store.runs import RunStore, StoredRun
from mcp_workflows.workspace.commands.caches import cache_folders, caches_of, remove_folder
from mcp_workflows.workspace.git.new_branches import BRANCH_PREFIX
from mcp_workflows.workspace.git.refs import branch_tip, checked_out_at
from mcp_workflows.workspace.git.running import GitError
from mcp_workflows.workspace.merging.landed import has_landed
from mcp_workflows.workspace.worktrees.making import has_uncommitted_work, remove_leftovers, remove_worktree
from mcp_workflows.workspace.worktrees.saving import move_output
from mcp_workflows.workspace.worktrees.trials import remove_abandoned_trials

Summary = dict[str, Any]


@dataclass
class Cleaning:
    removed: list[str] = field(default_factory=list)
    # Old runs, and branches whose work has landed, that stay, with the reason.
    kept: dict[str, str] = field(default_factory=dict)
    removed_worktrees: list[str] = field(default_factory=list)
    # For each removed worktree that held ignored output, the folder that now has that output.
    moved: dict[str, str] = field(default_factory=dict)
    removed_branches: list[str] = field(default_factory=list)
    removed_caches: list[str] = field(default_factory=list)


async def clean(
    home: Home,
    older_than_seconds: float,
    *,
    merged: bool = False,
    caches: bool = False,
    dry_run: bool = False,
) -> Cleaning:
    """With `merged`, landed work of any age goes too. With `caches`, so do build caches of any age."""
    cleaner = _Cleaner(home, time.time() - older_than_seconds, dry_run)
    if merged:
        await cleaner.remove_landed_work()
    cleaner.remove_runs()
    cleaner.remove_scratch_folders()
    cleaner.remove_caches(time.time() if caches else cleaner.cutoff)
    return cleaner.done


class _Cleaner:
    """One cleaning. A dry run takes the same decisions, and only notes them."""

    def __init__(self, home: Home, cutoff: float, dry_run: bool) -> None:
        self.cutoff = cutoff
        self.done = Cleaning()
        self._home = home
        self._dry_run = dry_run
        self._store = RunStore(home.runs)
        # Newest first.
        self._summaries = {summary["run_id"]: summary for summary in self._store.summaries()}
        self._live = {run_id for run_id in self._store.run_ids() if RunFolder(home.runs / run_id).has_owner()}

    async def remove_landed_work(self) -> None:
        # A resume lists the worktrees of the runs before it, and knows more about them.
        worktrees = {tree.path: tree for tree in _worktrees(reversed(self._summaries.values()))}
        in_use = {tree.path for tree in _worktrees(self._summaries_of(self._live))}
        created = {name for tree in worktrees.values() for name in tree.branches}
        for worktree in worktrees.values():
            if worktree.path not in in_use and Path(worktree.repository).is_dir():
                try:
                    await self._remove_if_landed(worktree, created)
                except (CallFailure, GitError) as error:
                    self.done.kept[worktree.branch] = str(error).removesuffix(".")

    async def _remove_if_landed(self, worktree: Worktree, created: set[str]) -> None:
        repository, top, branch = Path(worktree.repository), Path(worktree.path), worktree.branch
        # A branch that the user named is theirs to delete.
        is_ours = branch.startswith(BRANCH_PREFIX) and bool(await branch_tip(repository, branch))
        if top.exists() and worktree.off_branch and await branch_tip(repository, branch) == worktree.base:
            names = one_line(", ".join(worktree.off_branch), 200)
            self.done.kept[branch] = f"its only output is in {top}, and on no branch: {names}"
            return
        if not (is_ours or top.exists()) or not await has_landed(
            worktree, self.done.removed_branches, created
        ):
            return
        if await has_uncommitted_work(worktree):
            self.done.kept[branch] = f"its worktree {top} holds uncommitted work"
        elif is_ours and (others := set(await checked_out_at(repository, branch)) - {top}):
            self.done.kept[branch] = f"it is checked out in {others.pop()}"
        else:
            had_folder = top.exists()
            if not self._dry_run:
                if had_folder and await move_output(worktree, folder := self._output_folder(top)):
                    self.done.moved[worktree.path] = str(folder)
                await remove_worktree(worktree, branch=is_ours)
            self.done.removed_worktrees += [worktree.path] * had_folder
            self.done.removed_branches += [branch] * is_ours

    def _output_folder(self, top: Path) -> Path:
        """The output goes in the folder of the run that made the worktree, so that it lasts as long as that
        run.
        """
        return self._home.runs / top.parent.name / "output" / top.name

    def remove_runs(self) -> None:
        if not self._dry_run:
            remove_abandoned_trials(*self._home.worktrees.glob("*"))
        for run_id in sorted(self._store.run_ids()):
            folder = RunFolder(self._store.root / run_id)
            summary = self._summaries.get(run_id)
            # With no summary, its launch was killed before it had a journal, or is under way just now.
            if (_end_of(summary) if summary else folder.path.stat().st_mtime + 60) > self.cutoff:
                continue
            paths = [tree.path for tree in _worktrees(self._summaries_of([run_id]))]
            there = [
                path for path in paths if Path(path).exists() and path not in self.done.removed_worktrees
            ]
            if folder.has_owner():
                self.done.kept[run_id] = "it is live"
            elif there:
                self.done.kept[run_id] = f"its worktree {there[0]} is still there"
            else:
                if not self._dry_run:
                    shutil.rmtree(folder.path)
                    for parent in self._home.every(self._home.worktrees):
                        remove_leftovers(parent / run_id)
                self.done.removed.append(run_id)

    def remove_scratch_folders(self) -> None:
        """A run shares its folder with its resumes, so it goes with the last of them."""
        staying = self._summaries.keys() - set(self.done.removed)
        needed = set(map(self._scratch_of, self._summaries_of(staying)))
        for name in set(map(self._scratch_of, self._summaries_of(self.done.removed))) - needed:
            if not self._dry_run:
                remove_folder(self._home.scratch_of(name))

    def remove_caches(self, cutoff: float) -> None:
        in_use = {
            caches_of(self._home, Path(summary["project"]))
            for run_id, summary in self._summaries.items()
            if "project" in summary and (run_id in self._live or _end_of(summary) > cutoff)
        }
        # A run may also work in another workspace than its project, and then only the times tell.
        starts = [_moment(summary["started_at"]) for summary in self._summaries_of(self._live)]
        for folder in cache_folders(self._home):
            changed = max(path.lstat().st_mtime for path in (folder, *folder.glob("*"), *folder.glob("*/*")))
            if folder not in in_use and changed <= min([cutoff, *starts]):
                if not self._dry_run:
                    remove_folder(folder)
                self.done.removed_caches.append(str(folder))

    def _summaries_of(self, run_ids: Iterable[str]) -> list[Summary]:
        return [self._summaries[run_id] for run_id in run_ids if run_id in self._summaries]

    def _scratch_of(self, summary: Summary) -> str:
        return Path(summary.get("scratch") or summary["run_id"]).name


def _worktrees(summaries: Iterable[Summary]) -> list[Worktree]:
    runs = (StoredRun(RunFolder(Path(summary["run_dir"]))) for summary in summaries if summary["worktrees"])
    return [worktree for run in runs for worktree in run.state().worktrees.values() if worktree.kept]


def _end_of(summary: Summary) -> float:
    if ended := summary.get("ended_at"):
        return _moment(ended)
    # It is live or damaged, or an earlier version cached its summary. Pauses are not in its elapsed time.
    journal = RunFolder(Path(summary["run_dir"])).journal
    return journal.stat().st_mtime


def _moment(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
