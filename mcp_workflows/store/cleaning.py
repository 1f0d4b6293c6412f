"""Removes old runs: never a live one, nor one whose worktree still waits to be merged."""

import shutil
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from mcp_workflows.store.folder import RunFolder
from mcp_workflows.store.runs import RunStore


@dataclass
class Cleaning:
    removed: list[str] = field(default_factory=list)
    # Old runs that stay, with the reason.
    kept: dict[str, str] = field(default_factory=dict)


def clean(store: RunStore, older_than_seconds: float, *, dry_run: bool) -> Cleaning:
    cleaning = Cleaning()
    cutoff = time.time() - older_than_seconds
    summaries = {summary["run_id"]: summary for summary in store.summaries()}
    for run_id in sorted(store.run_ids()):
        folder = RunFolder(store.root / run_id)
        if summary := summaries.get(run_id):
            ended = datetime.fromisoformat(summary["started_at"]).timestamp() + summary["elapsed_ms"] / 1000
            worktrees = [tree["path"] for tree in summary["worktrees"] if Path(tree["path"]).exists()]
        else:
            # Its launch was killed before it had a journal, or is under way just now.
            ended, worktrees = folder.path.stat().st_mtime + 60, []
        if ended > cutoff:
            continue
        if folder.has_owner():
            cleaning.kept[run_id] = "it is live"
        elif worktrees:
            cleaning.kept[run_id] = f"its worktree {worktrees[0]} is still there"
        else:
            if not dry_run:
                shutil.rmtree(folder.path)
            cleaning.removed.append(run_id)
    return cleaning
