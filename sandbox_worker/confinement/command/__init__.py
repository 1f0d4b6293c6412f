"""The small process between the host and one command. No process of the command outlives it.

The host writes one marshalled order to its input and keeps that pipe open. When the pipe closes, for a
stop, a timeout or the host's death alike, the command is ended.
"""

import marshal
import os
import sys

# Paths by what may be done beneath them: "list", "read" or "write".
Grants = dict[str, list[str]]

# Together they tell the host that the command never ran.
NOT_STARTED_CODE = 125
NOT_STARTED_MARK = "mcp-workflows could not start the command: "


def main() -> None:
    command, grants, scratch = marshal.load(sys.stdin.buffer)
    if sys.platform == "win32":
        from sandbox_worker.confinement.command.windows import supervise
    else:
        from sandbox_worker.confinement.command.posix import supervise
    try:
        code = supervise(command, grants, scratch)
    except (OSError, ValueError) as error:
        print(f"{NOT_STARTED_MARK}{error}", file=sys.stderr, flush=True)
        code = NOT_STARTED_CODE
    # Also ends a forked child that could not become the command.
    os._exit(code)
