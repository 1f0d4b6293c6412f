"""The `mcp-workflows` command."""

import gc
import io
import sys


def main() -> None:
    # Imports and large runs make many objects that stay, so looking for garbage as often as Python
    # would is wasted. The young generations stay small, as a look through one stalls the event loop.
    gc.set_threshold(10_000, 0, 70)
    # After each system call, the event loop waits this long for a busy thread, such as one that imports.
    sys.setswitchinterval(0.001)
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
