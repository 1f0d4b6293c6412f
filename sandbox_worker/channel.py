"""The worker's only contact with the world: lines of JSON on standard input and output."""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any, Literal, NoReturn

Limit = Literal["memory", "logs", "calls", "size", "time", "interrupted"]

# Given up just before the last words, so that there is room to say "out of memory".
_reserve = [bytes(1 << 20)]


def commands() -> Iterator[dict[str, Any]]:
    for line in sys.stdin.buffer:
        yield json.loads(line)


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def send(*pieces: bytes) -> None:
    rest = memoryview(b"".join((*pieces, b"\n")))
    while rest:
        rest = rest[os.write(1, rest) :]


def make_room() -> None:
    _reserve.clear()


def give_up(limit: Limit, line: int | None) -> NoReturn:
    """Ends the process. An exception would not do, as the script could catch it."""
    make_room()
    send(json.dumps({"broke": limit, "line": line}).encode())
    os._exit(1)
