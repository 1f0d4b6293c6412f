"""`mcp-workflows list`, `save` and `check`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from mcp_workflows.app import App
from mcp_workflows.cli.inspect import find_run
from mcp_workflows.cli.options import Json
from mcp_workflows.cli.run import names_a_file
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.script import Script
from mcp_workflows.domain.text import printable
from mcp_workflows.reports.library import describe_saved, saved_line
from mcp_workflows.reports.views import as_json
from mcp_workflows.scripts.errors import explain
from mcp_workflows.scripts.reading import load_script


def list_saved(json: Json = False) -> None:
    """List the saved workflows."""
    entries = App().library(Path.cwd()).entries()
    print(
        as_json([describe_saved(saved) for saved in entries]) if json else "\n".join(map(saved_line, entries))
    )


def save(
    source: Annotated[
        str, typer.Argument(metavar="FILE|RUN", help="A script, or a run whose script to keep.")
    ],
    name: Annotated[str | None, typer.Argument(help="Default: its meta.name.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a workflow of that name.")] = False,
) -> None:
    """Save a script in the project's .agents/workflows."""
    app = App()
    if names_a_file(source):
        script = load_script(Path(source))
    else:
        run = find_run(source)
        started = run.state().started
        script, name = load_script(run.folder.script(started.language)), name or started.name
    for finding in asyncio.run(app.check(script)):
        if finding.severity == "error":
            raise Refusal(explain(script, finding.message, finding.line, finding.column), finding.line)
    print(printable(f"Saved {app.library(Path.cwd()).save(script, name, overwrite=force)}"))


def check(workflow: Annotated[str, typer.Argument(metavar="FILE|NAME")], json: Json = False) -> None:
    """Check a script without running it. Exits 2 if it has an error."""
    app = App()
    try:
        script = (
            load_script(Path(workflow)) if names_a_file(workflow) else app.library(Path.cwd()).find(workflow)
        )
    except Refusal as refusal:
        unread = {"severity": "error", "message": str(refusal), "line": refusal.line, "column": None}
        print(as_json({"ok": False, "findings": [unread]}) if json else printable(f"error: {refusal}"))
        raise typer.Exit(2) from None
    findings = asyncio.run(app.check(script))
    ok = all(finding.severity != "error" for finding in findings)
    if json:
        print(as_json({"ok": ok, **_facts(script), "findings": findings}))
    else:
        for finding in findings:
            explained = explain(script, finding.message, finding.line, finding.column)
            print(printable(f"{finding.severity}: {explained}"))
        verdict = "no errors" if ok else "cannot run as it is"
        print(printable(f"{script.name} ({script.language}, {script.dialect} dialect): {verdict}."))
    raise typer.Exit(0 if ok else 2)


def _facts(script: Script) -> dict[str, str]:
    return {"name": script.name, "language": script.language, "dialect": script.dialect}
