"""Obeys the host's commands. The same commands in the same order give the same steps."""

import gc
import time
from collections.abc import Callable
from typing import Any, Protocol

from sandbox_worker import channel
from sandbox_worker.ledger import Fault, Ledger, Limits, Port

# A batch is cut short after this long, so that the host's deadline in effect times a single step.
BATCH_SECONDS = 0.05
BATCH_BYTES = 1 << 20

# Not a bare bracket, with which a title such as "[draft] Plan" starts.
_JSON_STARTS = ("{", '["', "['", "[{", "[\n", "[\r", "```json")
_TEXT_ARGS = (
    "args looks like JSON, but the script got it as text. Plain JSON is encoded once and has double "
    "quotes, no comments and no trailing commas."
)


class RunningScript(Protocol):
    """A script in one language. `start` and `settle` run it until it is idle."""

    def compile(self, body: str) -> Fault | None: ...

    def start(self, args: Any) -> None: ...

    def settle(self, request: int, value: Any, error: str | None, error_name: str) -> None: ...

    def current_line(self) -> int | None:
        """The line that is running now."""

    def close(self) -> None: ...


class Session:
    def __init__(self, limits: Limits, languages: dict[str, Callable[[Port], RunningScript]]) -> None:
        self._ledger = Ledger(limits, self.current_line)
        self._languages = languages
        self._scripts: dict[int, tuple[RunningScript, Port]] = {}
        self._running: RunningScript | None = None

    def current_line(self) -> int | None:
        return self._running.current_line() if self._running else None

    def give_up_if_on_a_line(self) -> None:
        if line := self.current_line():
            channel.give_up("interrupted", line)

    def serve(self) -> None:
        handlers: dict[str, Callable[..., list[bytes]]] = {
            "load": self._load,
            "start": self._start,
            "deliver": self._deliver,
        }
        for command in channel.commands():
            self._ledger.needs_host = False
            steps = handlers[command.pop("do")](**command)
            needs_host = b"true" if self._ledger.needs_host else b"false"
            channel.send(b'{"steps":[', b",".join(steps), b'],"needs_host":', needs_host, b"}")

    def _load(self, script_id: int, language: str, body: str) -> list[bytes]:
        port = Port(self._ledger, script_id)
        script = self._languages[language](port)
        self._scripts[script_id] = script, port
        if fault := script.compile(body):
            port.end(fault)
        return [self._finish_step(script_id)]

    def _start(self, script_id: int, args: Any, limits: dict[str, Any]) -> list[bytes]:
        self._ledger.run_limits = limits
        self._running, port = self._scripts[script_id]
        if isinstance(args, str) and args.lstrip().startswith(_JSON_STARTS):
            port.warn(_TEXT_ARGS)
        self._running.start(args)
        return [self._finish_step(script_id)]

    def _deliver(self, answers: list[Any]) -> list[bytes]:
        steps, size, stop_at = [], 0, time.monotonic() + BATCH_SECONDS
        for request, value, error, error_name, usage in answers:
            script_id = self._ledger.close_request(request, value, error is not None, usage)
            # A nested script may have failed and left calls behind.
            if script_id in self._scripts:
                self._running, port = self._scripts[script_id]
                port.unanswered -= 1
                self._running.settle(request, value, error, error_name)
            size += self._ledger.step_bytes
            steps.append(self._finish_step(script_id))
            if self._ledger.needs_host or size > BATCH_BYTES or time.monotonic() > stop_at:
                break
        return steps

    def _finish_step(self, script_id: int) -> bytes:
        self._running = None
        # The top script's memory goes with the process.
        if script_id and script_id in self._scripts and self._scripts[script_id][1].ended:
            self._scripts.pop(script_id)[0].close()
            gc.collect()
        return self._ledger.take_step()
