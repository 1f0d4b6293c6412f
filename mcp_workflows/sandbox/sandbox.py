"""The host's handle on one sandbox. Each call gives checked steps, or kills the sandbox and says why.

The host keeps the clock and watches the memory itself, so no script can outlast either limit.
"""

import contextlib
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NoReturn

from mcp_workflows.domain import limits
from mcp_workflows.domain.script import Language
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.usage import NO_USAGE
from mcp_workflows.sandbox.messages import Answer, Requested, Returned, ScriptLimits, Step, Threw
from mcp_workflows.sandbox.process import MAX_STEP_BYTES, SandboxProcess, sandbox_command
from mcp_workflows.sandbox.replies import GaveUp, Ready, Reply, Stepped, read_json, read_reply

# Time is counted in ticks, so that a laptop's sleep or a busy host is not charged to the script.
TICK_SECONDS = 0.1
START_SECONDS = 30
LAST_WORDS_SECONDS = 0.5
# The interpreter and both languages, before any script.
BASE_MEMORY_MB = 32
# Bounds what is sent twice when the sandbox stops early.
ANSWERS_PER_TRIP = 512

_MISSING_LAYERS = {
    "linux": "neither seccomp filters nor Landlock work here",
    "darwin": "macOS refused its sandbox, as it does inside another one",
    "win32": "Windows refused a job object",
}
UNCONFINED = (
    f"This system cannot confine scripts: {_MISSING_LAYERS.get(sys.platform, 'it has no known sandbox')}. "
    "To run scripts that you trust, held by their language's guards alone, set "
    "`allow_unconfined_scripts = true` in config.toml."
)


def is_confined(layers: Sequence[str]) -> bool:
    return not {"seccomp", "landlock", "seatbelt", "job-object"}.isdisjoint(layers)


class SandboxFailure(Exception):
    """The sandbox broke a limit, died or spoke nonsense. Its process is dead."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.line = line


class Sandbox:
    """The confined process that runs the scripts of one run.

    Whatever that process does, a call gives checked steps within the limits of time and memory, or ends
    the process and raises `SandboxFailure`. It serves one call at a time, and after a cancelled call only
    `close` is of use.
    """

    def __init__(self, process: SandboxProcess, memory_mb: int) -> None:
        self.memory_mb = memory_mb
        self.compute_seconds: float = START_SECONDS
        # The names of the confinement layers that are active.
        self.layers: list[str] = []
        self._process = process
        self._live_scripts: set[int] = set()
        self._last_request = 0
        self._received_bytes = 0

    @classmethod
    async def spawn(
        cls, memory_mb: int, command: list[str] | None = None, *, allow_unconfined: bool = False
    ) -> "Sandbox":
        """A sandbox that waits for a script. Where the system cannot confine it, it must be allowed."""
        try:
            process = await SandboxProcess.spawn(command or sandbox_command(memory_mb))
        except OSError as error:
            raise SandboxFailure(f"The script's process could not be started: {error}") from error
        sandbox = cls(process, memory_mb)
        try:
            reply = await sandbox._receive(START_SECONDS)
            if not isinstance(reply, Ready):
                await sandbox._fail_malformed("it did not start with a greeting")
            if not (allow_unconfined or command or is_confined(reply.layers)):
                await sandbox._fail(UNCONFINED)
        except BaseException:
            await sandbox.close()
            raise
        sandbox.layers = reply.layers
        return sandbox

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.exit_code is None

    async def load(self, script_id: int, language: Language, body: str) -> Threw | None:
        """Compiles a script and runs none of it. Gives the error if it is refused."""
        self._live_scripts.add(script_id)
        command = {"do": "load", "script_id": script_id, "language": language, "body": body}
        step = (await self._exchange(command, max(self.compute_seconds, START_SECONDS))).steps[0]
        if [happening.type for happening in step] not in ([], ["failed"]):
            await self._fail_malformed("a script acted before it was started")
        return next((happening for happening in step if isinstance(happening, Threw)), None)

    async def start(self, script_id: int, args: Any, limits: ScriptLimits) -> Step:
        told = {**asdict(limits), "compute_seconds": self.compute_seconds}
        command = {"do": "start", "script_id": script_id, "args": args, "limits": told}
        return (await self._exchange(command, self.compute_seconds)).steps[0]

    async def deliver(self, answers: Sequence[Answer]) -> list[Step]:
        """One step for each answer, in order.

        Stops early after a step with a `workflow` request or a script's end, or once the steps are very
        large. The caller sends the other answers again.
        """
        steps: list[Step] = []
        self._received_bytes = 0
        while len(steps) < len(answers) and self._received_bytes < MAX_STEP_BYTES:
            batch = [_packed(answer) for answer in answers[len(steps) : len(steps) + ANSWERS_PER_TRIP]]
            command = {"do": "deliver", "answers": batch}
            reply = await self._exchange(command, self.compute_seconds, most_steps=len(batch))
            steps += reply.steps
            if reply.needs_host:
                break
        return steps

    async def close(self) -> None:
        """Returns when the process is gone, even if the caller is cancelled."""
        await self._process.kill()

    async def _exchange(self, command: dict[str, Any], seconds: float, most_steps: int = 1) -> Stepped:
        self._process.write(json.dumps(command).encode() + b"\n")
        reply = await self._receive(seconds)
        if not isinstance(reply, Stepped) or not 1 <= len(reply.steps) <= most_steps:
            await self._fail_malformed("it does not answer what was sent")
        try:
            for step in reply.steps:
                self._follow(step)
        except ValueError as error:
            await self._fail_malformed(str(error))
        return reply

    def _follow(self, step: Step) -> None:
        """Refuses what is well-formed but cannot be true."""
        for happening in step:
            if happening.script not in self._live_scripts:
                raise ValueError("it speaks for a script that is not running")
            if isinstance(happening, Requested):
                if happening.id <= self._last_request:
                    raise ValueError("it repeats a request's id")
                self._last_request = happening.id
            elif happening.type in ("returned", "failed"):
                self._live_scripts.remove(happening.script)
                if isinstance(happening, Returned):
                    read_json(happening.result)

    async def _receive(self, seconds: float) -> Reply:
        waited = 0.0
        while not await self._process.wait(TICK_SECONDS):
            waited += TICK_SECONDS
            if self._resident_mb() > self.memory_mb + BASE_MEMORY_MB:
                await self._interrupt(self._explain("memory"))
            if waited > seconds:
                await self._interrupt(self._explain("time", seconds))
        line = self._process.take_line()
        if line is None:
            await self._fail(self._explain("size") if self._process.oversized else self._explain_death())
        self._received_bytes += len(line)
        try:
            reply = read_reply(line)
        except ValueError as error:
            await self._fail_malformed(str(error))
        if isinstance(reply, GaveUp):
            seen = _last_seen(reply.line) if reply.broke == "time" else ""
            await self._fail(self._explain(reply.broke, seconds) + seen, reply.line)
        return reply

    def _resident_mb(self) -> float:
        """macOS lets no process limit its own memory."""
        import psutil

        try:
            return psutil.Process(self.pid).memory_info().rss / limits.MIB
        except psutil.Error:
            return 0

    async def _interrupt(self, message: str) -> NoReturn:
        line = None
        self._process.ask_for_last_words()
        await self._process.wait(LAST_WORDS_SECONDS)
        with contextlib.suppress(ValueError):
            if isinstance(reply := read_reply(self._process.take_line() or b""), GaveUp):
                message, line = message + _last_seen(reply.line), reply.line
        await self._fail(message, line)

    def _explain(self, limit: str, seconds: float = 0) -> str:
        return {
            "time": f"The script computed for more than {seconds:g} s without waiting on a call. Look for an "
            "endless loop or a slow regular expression, or raise `script_compute_seconds` in the config.",
            "memory": f"The script used more than {self.memory_mb} MiB of memory. Keep less data in it, or "
            "raise `script_memory_mb` in the config.",
            "logs": f"The script logged more than {limits.MAX_LOG_LINES:,} lines or "
            f"{limits.MAX_LOG_BYTES // limits.MIB} MiB, counting the errors that it caught. Log less, or "
            "look for an endless loop.",
            "calls": f"The script made more than {limits.MAX_AGENT_CALLS:,} calls without waiting on one. "
            "Look for an endless loop or a missing `await`.",
            "size": f"The script sent an oversized message: more than {MAX_STEP_BYTES // limits.MIB} MiB of "
            "prompts, logs and results without waiting on a call. Pass paths in place of contents, or give "
            "`parallel` a `concurrency`.",
            "interrupted": "The script's process was interrupted by a signal.",
        }[limit]

    def _explain_death(self) -> str:
        code = self._process.exit_code or 0
        how = f"signal {-code}" if code < 0 else f"exit code {code}"
        last_lines = self._process.stderr.decode(errors="replace").strip().splitlines()[-1:]
        return " ".join(
            [f"The script's process died ({how}).", *(one_line(text, 300) for text in last_lines)]
        )

    async def _fail_malformed(self, reason: str) -> NoReturn:
        await self._fail(f"The script's process sent a malformed message: {one_line(reason, 300)}.")

    async def _fail(self, message: str, line: int | None = None) -> NoReturn:
        await self.close()
        raise SandboxFailure(message, line)


def _last_seen(line: int | None) -> str:
    """JavaScript notes its place at calls and lookups, and a bare loop may have neither."""
    return f" It was last seen on line {line}." if line else ""


def _packed(answer: Answer) -> tuple[Any, ...]:
    spent = None
    if (usage := answer.usage) is not NO_USAGE:
        spent = (usage.input, usage.output, usage.cache_read, usage.cache_write, usage.usd, usage.unpriced)
    return answer.request, answer.value, answer.error, answer.error_name, spent
