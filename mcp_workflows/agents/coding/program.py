"""A running program that speaks JSON lines. Once it is closed, or we die, none of its processes is left."""

import asyncio
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from mcp_workflows.agents.coding import INSIDE_AGENT
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.text import printable

Message = dict[str, Any]

MAX_LINE_BYTES = 256 << 20
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_ERROR_CHARS_KEPT = 1500


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


async def next_message(stream: asyncio.StreamReader) -> Message | None:
    """The next JSON object, or None at the end. Other lines, such as a launcher's notices, are passed."""
    while line := await stream.readline():
        with suppress(ValueError):
            if isinstance(message := json.loads(line), dict):
                return message
    return None


class Program:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._input, self._output = process, process.stdin, process.stdout
        self.on_error_line: Callable[[str], None] = lambda _: None
        self._errors = ""
        self._collector = asyncio.create_task(self._collect_errors(process.stderr))

    @classmethod
    async def start(
        cls, command: Sequence[str], variables: Mapping[str, str], directory: Path, scratch: Path
    ) -> Self:
        """`scratch` is removed when the program ends."""
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", str(_SUPERVISOR), str(scratch), *command),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            cwd=directory,
            env={**os.environ, **variables, "PWD": str(directory), INSIDE_AGENT: "1"},
            limit=MAX_LINE_BYTES,
            # The supervisor must survive a client that kills our whole group.
            start_new_session=True,
        )
        return cls(process)

    async def send(self, message: Message) -> None:
        # A program that has ended shows in `receive`.
        if not self._input.is_closing():
            self._input.write(encode(message))

    async def receive(self) -> Message | None:
        return await next_message(self._output)

    async def close(self) -> None:
        self._input.close()
        await to_the_end(self._collector)

    async def last_words(self) -> str:
        """How it ended, for a program whose output has."""
        await self.close()
        errors = printable(self._errors).strip()
        return f"exited with code {self._process.returncode} before it answered. {errors}".strip()

    async def _collect_errors(self, stream: asyncio.StreamReader) -> None:
        while line := (await stream.readline()).decode(errors="replace"):
            self._errors = (self._errors + line)[-_ERROR_CHARS_KEPT:]
            self.on_error_line(line)
        await self._process.wait()
