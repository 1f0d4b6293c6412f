"""A running program that speaks JSON lines."""

import json
import math
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import anyio
from anyio.abc import ByteReceiveStream, Process

from mcp_workflows.agents.coding.billing import Variables, environment_with
from mcp_workflows.domain.tasks import all_of, task_group, to_the_end
from mcp_workflows.domain.text import printable
from mcp_workflows.workspace.programs import INSIDE_AGENT, with_safe_search

Message = dict[str, Any]

GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError)
_MAX_LINE_BYTES = 256 << 20
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_ERROR_CHARS_KEPT = 1500


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


async def lines(stream: ByteReceiveStream) -> AsyncIterator[bytes]:
    line = bytearray()
    with suppress(*GONE):
        async for chunk in stream:
            *ends, start = chunk.split(b"\n")
            for end in ends:
                yield bytes(line + end)
                line.clear()
            if len(line) < _MAX_LINE_BYTES:
                line += start
    if line:
        yield bytes(line)


def message_in(line: bytes) -> Message | None:
    """None for a line that is no JSON object, such as a launcher's notice."""
    with suppress(ValueError):
        if isinstance(message := json.loads(line), dict):
            return message
    return None


class Program:
    """Once its block is left, however that happens, or once we die, none of its processes is left."""

    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._input = process, process.stdin
        self._output, self._error_output = process.stdout, process.stderr
        self.on_error_line: Callable[[str], None] = lambda _: None
        self._errors = ""
        # Without a bound, so that the program never waits for us and can always end.
        self._arrived, self._messages = anyio.create_memory_object_stream[Message](math.inf)
        self._sending = anyio.Lock(fast_acquire=True)
        self._ended = anyio.Event()

    @classmethod
    @asynccontextmanager
    async def started(
        cls, command: Sequence[str], variables: Variables, directory: Path, scratch: Path
    ) -> AsyncIterator[Self]:
        """`scratch` is removed when the program ends."""
        environment = with_safe_search(
            environment_with({**variables, "PWD": str(directory), INSIDE_AGENT: "1"})
        )
        # A worktree's modules are for the program's commands, not for the supervisor.
        options = ("-P", "-E") if "PYTHONPATH" in variables else ("-P",)
        process = await anyio.open_process(
            [sys.executable, *options, str(_SUPERVISOR), str(scratch), *command],
            cwd=directory,
            env=environment,
            # The supervisor must survive a client that kills our whole group.
            start_new_session=True,
        )
        program = cls(process)
        with program._messages:
            async with task_group() as tasks:
                tasks.start_soon(program._follow)
                try:
                    yield program
                finally:
                    await to_the_end(program.close())

    async def send(self, message: Message) -> None:
        # A program that has ended shows in `receive`.
        with suppress(*GONE):
            async with self._sending:
                await self._input.send(encode(message))

    async def receive(self) -> Message | None:
        """The next message, or None at the end."""
        try:
            return await self._messages.receive()
        except anyio.EndOfStream:
            return None

    async def close(self) -> None:
        """The end of its input tells the supervisor to end everything."""
        with suppress(*GONE):
            await self._input.aclose()
        await self._ended.wait()

    async def last_words(self) -> str:
        """How it ended, for a program whose output has."""
        await self.close()
        errors = printable(self._errors).strip()
        return f"exited with code {self._process.returncode} before it answered. {errors}".strip()

    async def _follow(self) -> None:
        try:
            with anyio.CancelScope(shield=True):
                async with self._process:
                    await all_of(self._collect_messages, self._collect_errors)
                    await self._process.wait()
        finally:
            self._ended.set()

    async def _collect_messages(self) -> None:
        with self._arrived:
            async for line in lines(self._output):
                if (message := message_in(line)) is not None:
                    self._arrived.send_nowait(message)

    async def _collect_errors(self) -> None:
        async for data in lines(self._error_output):
            line = data.decode(errors="replace") + "\n"
            self._errors = (self._errors + line)[-_ERROR_CHARS_KEPT:]
            self.on_error_line(line)
