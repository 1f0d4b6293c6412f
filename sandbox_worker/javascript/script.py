"""Runs a JavaScript script in an engine of its own, and reports errors at the script's own lines.

Text crosses to and from the engine only as JSON, since raw strings break on NUL and lone surrogates.
"""

import bisect
import json
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import _quickjs

from sandbox_worker.channel import give_up
from sandbox_worker.javascript import hooks
from sandbox_worker.ledger import Fault, Limits, Port

# The engine gives all code one file name, so ours is told from the script's by starting far down.
_OUR_FIRST_LINE = 100_000
_FRAME = re.compile(r"\(<input>:(\d{1,5}):(\d+)\)$", re.MULTILINE)
_SYNTAX_POSITION = re.compile(r"^ +at <input>:(\d+):(\d+)$", re.MULTILINE)
_STACK_BYTES = (1 if sys.platform == "win32" else 4) << 20
# Hoisting hands over the function before any statement can run, even one after a stray `}`.
_OPENING = "throw $script; async function $script() {"
_UNBALANCED = "SyntaxError: unexpected end of the script: a bracket, backtick or comment is unbalanced"
_THREW_NULL = (
    "Error: null was thrown, either by the script or by the engine when it had no memory left for an error "
    "(`script_memory_mb` in the config)"
)


def _read(name: str) -> str:
    # pathlib would add a tenth to the worker's start-up time.
    with open(os.path.join(os.path.dirname(__file__), f"{name}.js"), encoding="utf-8") as file:  # noqa: PTH118, PTH120, PTH123
        return file.read()


class JavaScript:
    """Holds our own sources, as files are out of reach later, and one engine that is ready to go."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        names = ("realm", "values", "workflow", "url", "locale", "encoding", "clone")
        self._sources = {name: _read(name) for name in names}
        self._ready = [JavaScriptScript(limits, self._sources)]

    def new_script(self, port: Port) -> "JavaScriptScript":
        script = self._ready.pop() if self._ready else JavaScriptScript(self._limits, self._sources)
        script.port = port
        return script


class JavaScriptScript:
    port: Port

    def __init__(self, limits: Limits, sources: dict[str, str]) -> None:
        self._limits = limits
        self._lines: list[str] = []
        self._outcome: str | Fault | None = None
        self._context = context = _quickjs.Context()
        context.set_memory_limit(limits.memory_bytes)
        context.set_max_stack_size(_STACK_BYTES)
        callbacks: dict[str, Callable[..., Any]] = {
            "source": lambda name: "\n" * _OUR_FIRST_LINE + sources[name],
            "request": self._request,
            "say": lambda kind, text: self.port.say(kind, json.loads(text)),
            "warn": lambda text: self.port.warn(text),
            "readField": lambda text, field: self.port.read_envelope_field(json.loads(text), field),
            "usage": lambda: json.dumps(self.port.ledger.usage()),
            "report": self._report,
            "returned": self._returned,
        }
        for name, callback in callbacks.items():
            context.add_callable(f"${name}", callback)
        host = ", ".join(f"{name}: ${name}" for name in callbacks)
        context.eval(f"globalThis.$host = {{{host}, maxItems: {limits.items}, maxDepth: {limits.depth}}}")
        entries = context.eval(callbacks["source"]("workflow"))(context.get("$host"))
        self._compile, self._start, self._settle, self._flush = map(
            entries, ("compile", "start", "settle", "flush")
        )
        self._hooked = {f"${name}": entries(name) for name in ("trackRejection", "runningLine")}
        for name, function in self._hooked.items():
            context.set(name, function)
        hooks.install(context, *self._hooked)
        context.eval("Object.keys(globalThis).forEach(key => key[0] === '$' && delete globalThis[key])")

    def compile(self, body: str) -> Fault | None:
        self._lines = body.split("\n")
        error = self._syntax_error(len(self._lines))
        if error is None:
            return None
        message, stack = error
        if found := _SYNTAX_POSITION.search(stack):
            if int(found[1]) <= len(self._lines):
                return Fault(message, *self._position(int(found[1]), int(found[2])))
            written = body.rstrip().split("\n")
            return Fault(_UNBALANCED, len(written), len(written[-1]) + 1)

        # A bad regular expression comes without a position: find the first line that brings the error on.
        def has_error(count: int) -> bool:
            return (self._syntax_error(count) or [""])[0] == message

        return Fault(message, bisect.bisect_left(range(len(self._lines)), True, key=has_error))

    def start(self, args: Any) -> None:
        self._run(self._start, json.dumps([args, self.port.ledger.run_limits["budget_tokens"]]))

    def settle(self, request: int, value: Any, error: str | None, error_name: str) -> None:
        refused = error is not None
        self._run(self._settle, request, refused, json.dumps([error_name, error] if refused else value))

    def current_line(self) -> int | None:
        return hooks.running_line(self._context)

    def close(self) -> None:
        vars(self).clear()

    def _syntax_error(self, line_count: int) -> list[str] | None:
        body = "\n".join(self._lines[:line_count])
        error: list[str] | None = json.loads(self._compile(json.dumps(f"{_OPENING}{body}\n}}")))
        return error

    def _run(self, entry: Any, *arguments: Any) -> None:
        try:
            entry(*arguments)
            run_job = self._context.execute_pending_job
            while run_job():
                pass
            if self._outcome is not None or not self.port.unanswered:
                self._flush()
        except _quickjs.JSException as error:
            # Our own code catches all that a script throws, unless there is no memory left to do so.
            give_up("memory", self._locate(str(error))[0])
        if self._outcome is not None:
            self.port.end(self._outcome)
        elif not self.port.unanswered and self._memory_was_full():
            # With no memory for a job, the engine drops it without a word.
            give_up("memory", None)

    def _memory_was_full(self) -> bool:
        return hooks.came_near(self._context, self._limits.memory_bytes)

    def _request(self, function: str, subject: str, options: str, stack: str) -> int:
        frame = _FRAME.search(stack)
        return self.port.request(function, subject, options, int(frame[1]) if frame else None)

    def _returned(self, result: str) -> None:
        self._outcome = result

    def _report(self, kind: str, message_json: str, stack_json: str, request: int | None) -> None:
        message = json.loads(message_json)
        fault = Fault(
            _THREW_NULL if message == "Error: null" else message,
            *self._locate(json.loads(stack_json)),
            request,
        )
        if message == "InternalError: out of memory" or (
            message == "Error: null" and self._memory_was_full()
        ):
            give_up("memory", fault.line)
        if kind == "caught":
            self.port.caught(fault)
        elif kind == "unhandled":
            self.port.unhandled(fault)
        else:
            self._outcome = fault

    def _locate(self, stack: str) -> tuple[int | None, int | None]:
        frame = _FRAME.search(stack)
        return self._position(int(frame[1]), int(frame[2])) if frame else (None, None)

    def _position(self, line: int, column: int) -> tuple[int, int]:
        """From the engine's position, which counts bytes and our wrapping, to the script's."""
        line = min(line, len(self._lines))
        before = max(column - 1 - (len(_OPENING) if line == 1 else 0), 0)
        text = self._lines[line - 1].encode(errors="replace")[:before]
        return line, len(text.decode(errors="ignore")) + 1
