"""`mcp-workflows undo`."""

import asyncio
from typing import Annotated

import typer

from mcp_workflows.cli.inspect import find_run
from mcp_workflows.cli.options import Json, RunId
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import counted, printable
from mcp_workflows.reports.views import as_json
from mcp_workflows.workspace.git import users_work


def undo(
    run: RunId,
    force: Annotated[
        bool, typer.Option("--force", help="Also replace files that were edited since.")
    ] = False,
    json: Json = False,
) -> None:
    """Take back what a run changed in your checkout: its files, branches and stashes."""
    stored = find_run(run)
    run_id, earlier = stored.folder.run_id, stored.state().started.resumed_from
    if stored.is_live():
        raise Refusal(f"{run_id} is still live. Stop it first, with `mcp-workflows stop {run_id}`.")
    chain = f" It resumed {earlier}, which has an undo of its own." if earlier else ""
    if not any(stored.folder.snapshots.glob("*/before.json")):
        raise Refusal(
            f"{run_id} has no change to your checkout on record, so there is nothing to undo.{chain}"
        )
    done = asyncio.run(users_work.undo(stored.folder.snapshots, force=force))
    if json:
        print(as_json(done))
        return
    restored, removed = counted(len(done.restored), "file"), counted(len(done.removed), "new file")
    lines = [f"Restored {restored} and removed {removed}.{chain}"]
    for name, was in done.branches.items():
        lines.append(f"Moved the branch {name} back from {was}." if was else f"Gave back the branch {name}.")
    lines += [f"Gave back the stash {message!r}." for message in done.stashes]
    lines += [
        f"{path} is gone, and no copy was kept, as it was too large or installed." for path in done.lost
    ]
    if done.replaced_in:
        lines.append(f"What was replaced or removed is in {done.replaced_in}.")
    print(printable("\n".join(lines)))
