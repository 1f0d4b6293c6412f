"""`mcp-workflows install`: registers the server with a client, or leaves the client's settings untouched."""

from typing import Annotated

import typer

CLIENT_HELP = "claude-code, codex, gemini, opencode, copilot, vscode, cursor, zed or claude-desktop."


def install(
    client: Annotated[str, typer.Argument(help=CLIENT_HELP, show_default=False)],
    model: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="What runs the agents, such as anthropic:claude-haiku-4-5."),
    ] = None,
    only_print: Annotated[bool, typer.Option("--print", help="Print the entry and change nothing.")] = False,
) -> None:
    """Add this server to an assistant's settings."""
    from mcp_workflows.cli.clients.catalog import find_client
    from mcp_workflows.cli.clients.registration import print_entry, register

    (print_entry if only_print else register)(find_client(client), model)
