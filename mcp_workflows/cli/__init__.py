"""The `mcp-workflows` command."""

import sys


def main() -> None:
    # Clients wait for the server to start, so it imports nothing of the command line.
    if len(sys.argv) == 1:
        from mcp_workflows.server.serving import serve

        serve()
    else:
        from mcp_workflows.cli.commands import run_command_line

        run_command_line()
