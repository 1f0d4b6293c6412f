"""`mcp-workflows doctor`: finds what would keep a workflow from running. It spends nothing unless asked."""

from typing import Annotated

import typer


def doctor(
    agent: Annotated[bool, typer.Option("--agent", help="Also make one tiny, real agent call.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check the setup, and say how to fix what is wrong."""
    import json
    from dataclasses import asdict

    from mcp_workflows.cli.doctor.checkup import examine

    findings = []
    for finding in examine(call_agent=agent):
        findings.append(finding)
        if not as_json:
            typer.echo(finding.line())
    healthy = all(finding.status != "broken" for finding in findings)
    if as_json:
        typer.echo(json.dumps({"ok": healthy, "findings": list(map(asdict, findings))}, indent=2))
    if not healthy:
        raise typer.Exit(1)
