"""The `mcp-workflows` command."""

import gc
import io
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

        if sys.platform == "win32":
            _write_utf8()
        run_command_line()


def _write_utf8() -> None:
    """To a file or a pipe, Windows would get a code page that lacks most characters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
