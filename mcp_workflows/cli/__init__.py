"""The `mcp-workflows` command."""

import gc
import sys


def main() -> None:
    # Imports and large runs make many objects that stay, so looking for garbage as often as Python
    # would is wasted.
    gc.set_threshold(20_000, 5, 5)
    # Clients wait for the server to start, so it imports nothing of the command line.
    if len(sys.argv) == 1:
        gc.disable()
        from mcp_workflows.server.serving import serve

        gc.freeze()
        gc.enable()
        serve()
    else:
        from mcp_workflows.cli.commands import run_command_line

        run_command_line()
