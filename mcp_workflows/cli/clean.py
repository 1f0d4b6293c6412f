"""`mcp-workflows clean`."""

import asyncio
from typing import Annotated

import typer

from mcp_workflows.cli.options import Json
from mcp_workflows.config.home import Home
from mcp_workflows.domain.text import counted, printable
from mcp_workflows.reports.views import as_json
from mcp_workflows.store import cleaning


def clean(
    older_than: Annotated[float, typer.Option(metavar="DAYS", min=0, help="0 for all.")] = 30,
    merged: Annotated[
        bool, typer.Option("--merged", help="Also remove worktrees and branches whose work has landed.")
    ] = False,
    caches: Annotated[bool, typer.Option("--caches", help="Also remove build caches of any age.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only tell what would go.")] = False,
    json: Json = False,
) -> None:
    """Remove old runs and build caches. Live runs stay, and so do kept worktrees and their runs."""
    done = asyncio.run(
        cleaning.clean(Home.locate(), older_than * 86_400, merged=merged, caches=caches, dry_run=dry_run)
    )
    if json:
        print(as_json(done))
        return
    verb = "Would remove" if dry_run else "Removed"
    if merged:
        print(f"{verb} {counted(len(done.removed_worktrees), 'worktree')} whose work has landed.")
    for folder in done.moved.values():
        print(printable(f"Moved a worktree's ignored files to {folder}, where they last as long as its run."))
    for branch in done.removed_branches:
        print(printable(f"{verb} the branch {branch}."))
    if caches or done.removed_caches:
        print(f"{verb} the build caches of {counted(len(done.removed_caches), 'project')}.")
    print(f"{verb} {counted(len(done.removed), 'run')}.")
    for name, reason in done.kept.items():
        print(printable(f"Kept {name}: {reason}."))
