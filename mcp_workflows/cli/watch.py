"""`mcp-workflows watch`: the inspector."""

import sys
from typing import Annotated

import typer

from mcp_workflows.cli.inspect import open_store, run_id_of
from mcp_workflows.domain.errors import Refusal


def watch(
    run_id: Annotated[str | None, typer.Argument(metavar="[RUN]", help="None starts at the list.")] = None,
) -> None:
    """Follow and steer runs in the terminal."""
    store = open_store()
    folder = None if run_id is None else store.find(run_id_of(run_id)).folder
    if not (sys.stdin.isatty() and sys.stdout.isatty() and sys.stderr.isatty()):
        command = f"status {folder.run_id} --wait" if folder else "status"
        raise Refusal(f"watch needs a terminal. Without one, use: mcp-workflows {command}")

    from mcp_workflows.inspector.app import Inspector

    inspector = Inspector(store, folder)
    inspector.run()
    raise typer.Exit(inspector.return_code or 0)
