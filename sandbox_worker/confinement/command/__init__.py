"""The small process between the host and one command. No process of the command outlives it.

The host writes one marshalled order to its input, after its length, and keeps that pipe open. It writes
one more byte to stop the command. If the pipe closes without that, the host has died.
"""

import marshal
import os
import sys

LENGTH_BYTES = 8
# Together they tell the host that the command never ran.
NOT_STARTED_CODE = 125
NOT_STARTED_MARK = "mcp-workflows could not start the command: "
# This code and the mark tell the host that a limit was passed. The mark starts the last line of stderr.
OVER_LIMIT_CODE = 137
OVER_LIMIT_MARK = "[mcp-workflows stopped the command: it "


def main() -> None:
    order = marshal.loads(_read(int.from_bytes(_read(LENGTH_BYTES), "big")))
    if sys.platform == "win32":
        from sandbox_worker.confinement.command.windows import supervise
    else:
        from sandbox_worker.confinement.command.posix import supervise
    try:
        code = supervise(order)
    except (OSError, ValueError) as error:
        print(f"{NOT_STARTED_MARK}{error}", file=sys.stderr, flush=True)
        code = NOT_STARTED_CODE
    # Also ends a forked child that could not become the command.
    os._exit(code)


def _read(count: int) -> bytes:
    """Unbuffered, to leave the byte that stops the command in the pipe."""
    data = bytearray()
    while len(data) < count:
        if not (piece := os.read(0, count - len(data))):
            os._exit(NOT_STARTED_CODE)
        data += piece
    return bytes(data)


def feed(pipe: int, data: bytes) -> None:
    """Writes a command's input and closes it. The command need not read it all."""
    try:
        with open(pipe, "wb") as stream:
            stream.write(data)
    except OSError:
        pass
