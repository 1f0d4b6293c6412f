"""Arguments and flags that several subcommands share."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or a unique end of it.")]
Agent = Annotated[int | None, typer.Option(metavar="N", help="A call's number, from 1.")]
