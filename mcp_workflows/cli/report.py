"""`mcp-workflows report`: one run, whole, as a document."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mcp_workflows.cli.inspect import find_run
from mcp_workflows.cli.options import RunId
from mcp_workflows.domain.text import printable
from mcp_workflows.reports.formats import REPORTS, Format, write_report


def report(
    run_id: RunId,
    format: Annotated[Format | None, typer.Option(help="Default: by FILE's extension, or markdown.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
) -> None:
    """Write a run's report as Markdown or HTML, its findings as SARIF, or its journal as JSON Lines."""
    run = find_run(run_id)
    if output is None or output == Path("-"):
        sys.stdout.write(REPORTS[format or "markdown"](run))
    else:
        write_report(run, output, format)
        print(printable(f"Wrote {output}."), file=sys.stderr)
