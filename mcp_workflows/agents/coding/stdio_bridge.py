"""A script that a coding agent starts as an MCP server. It joins its input and output to our socket.

Usage: stdio_bridge.py PORT SECRET_FILE. The secret keeps other users of the machine away from the tools.
"""

import os
import socket
import sys
import threading
from pathlib import Path


def _send(connection: socket.socket) -> None:
    while chunk := os.read(0, 1 << 16):
        connection.sendall(chunk)
    connection.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    connection.sendall(Path(sys.argv[2]).read_bytes())
    threading.Thread(target=_send, args=(connection,), daemon=True).start()
    while chunk := connection.recv(1 << 16):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
