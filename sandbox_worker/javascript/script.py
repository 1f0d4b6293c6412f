"""Runs a JavaScript script in an engine of its own, and reports errors at the script's own lines.

Text crosses to and from the engine only as JSON, since raw strings break on NUL and lone surrogates.
"""

import bisect
import json
import os
import re
import sys
from collections.abc import Callable
from typing import Any, Protocol

import _quickjs

from sandbox_worker.channel import give_up
from sandbox_worker.functions import FUNCTIONS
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
_UNWATCHED = (
    "This script's syntax could not be followed, so on this system an error in a promise that nothing "
    "awaits would go unreported. Await every call."
)


class Hooks(Protocol):
    """Learns what JavaScript cannot tell of itself: lost rejections, the running line, a full heap."""

    def watched(self, source: str) -> str:
        """The source as it must be run."""

    def original_column(self, line: int, column: int) -> int: ...

    def install(self, rejection_listener: Any, line_finder: Any) -> None: ...

    def begin_step(self, seconds: float) -> None: ...

    def is_out_of_time(self) -> bool: ...

    def running_line(self) -> int | None: ...

    def came_near(self, memory_bytes: int) -> bool: ...


def _read(name: str) -> str:
    # pathlib would add a tenth to the worker's start-up time.
    with open(os.path.join(os.path.dirname(__file__), f"{name}.js"), encoding="utf-8") as file:  # noqa: PTH118, PTH120, PTH123
        return file.read()


def _hooks_for(context: Any, rejections_source: str) -> Hooks:
    if hooks.usable(context):
        return hooks.NativeHooks(context)
    # The first engine is made before the process is confined, so this can still be imported.
    from sandbox_worker.javascript.portable import PortableHooks

    return PortableHooks(context, rejections_source)


class JavaScript:
    """Holds our own sources, as files are out of reach later, and one engine that is ready to go."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        names = ("realm", "values", "workflow", "url", "locale", "encoding", "clone", "rejections")
        self._sources = {name: _read(name) for name in names}
        self._ready = [JavaScriptScript(limits, self._sources)]

    def new_script(self, port: Port) -> "JavaScriptScript":
        script = self._ready.pop() if self._ready else JavaScriptScript(self._limits, self._sources)
        script.port = port
        return script


class JavaScriptScript:
    """One script in an engine of its own. It tells its port of every error, awaited or not."""

    port: Port

    def __init__(self, limits: Limits, sources: dict[str, str]) -> None:
        self._limits = limits
        self._lines: list[str] = []
        self._outcome: str | Fault | None = None
        self._context = context = _quickjs.Context()
        context.set_memory_limit(limits.memory_bytes)
        context.set_max_stack_size(_STACK_BYTES)
        self._hooks = _hooks_for(context, "\n" * _OUR_FIRST_LINE + sources["rejections"])
        self._is_watched = True
        callbacks: dict[str, Callable[..., Any]] = {
            "source": lambda name: "\n" * _OUR_FIRST_LINE + sources[name],
            "request": self._request,
            "say": lambda kind, text: self.port.say(kind, json.loads(text)),
            "warn": lambda text: self.port.warn(text),
            "doubt": lambda text: self.port.doubt(text),
            "readField": lambda text, field: self.port.read_envelope_field(json.loads(text), field),
            "usage": lambda: json.dumps(self.port.ledger.usage()),
            "report": self._report,
            "returned": self._returned,
        }
        for name, callback in callbacks.items():
            context.add_callable(f"${name}", callback)
        host = ", ".join(f"{name}: ${name}" for name in callbacks)
        facts = f"maxItems: {limits.items}, maxDepth: {limits.depth}, functions: {json.dumps(FUNCTIONS)}"
        context.eval(f"globalThis.$host = {{{host}, {facts}}}")
        entries = context.eval(self._hooks.watched(callbacks["source"]("workflow")))(context.get("$host"))
        self._compile, self._start, self._settle, self._flush = map(
            entries, ("compile", "start", "settle", "flush")
        )
        self._hooks.install(entries("trackRejection"), entries("runningLine"))
        context.eval("Object.keys(globalThis).forEach(key => key[0] === '$' && delete globalThis[key])")

    def compile(self, body: str) -> Fault | None:
        self._lines = body.split("\n")
        # An empty source leaves no columns to correct.
        self._hooks.watched("")
        error = self._syntax_error(body)
        if error is None:
            watched = self._hooks.watched(body)
            if watched != body and self._syntax_error(watched):
                self._is_watched = False
                self._hooks.watched("")
                self._syntax_error(body)
            return None
        message, stack = error
        if found := _SYNTAX_POSITION.search(stack):
            if int(found[1]) <= len(self._lines):
                return Fault(message, *self._position(int(found[1]), int(found[2])))
            written = body.rstrip().split("\n")
            return Fault(_UNBALANCED, len(written), len(written[-1]) + 1)

        # A bad regular expression comes without a position: find the first line that brings the error on.
        def has_error(count: int) -> bool:
            return (self._syntax_error("\n".join(self._lines[:count])) or [""])[0] == message

        return Fault(message, bisect.bisect_left(range(len(self._lines)), True, key=has_error))

    def start(self, args: Any) -> None:
        if not self._is_watched:
            self.port.warn(_UNWATCHED)
        self._run(self._start, json.dumps([args, self.port.ledger.run_limits["budget_tokens"]]))

    def settle(self, request: int, value: Any, error: str | None, error_name: str) -> None:
        refused = error is not None
        self._run(self._settle, request, refused, json.dumps([error_name, error] if refused else value))

    def current_line(self) -> int | None:
        return self._hooks.running_line()

    def close(self) -> None:
        vars(self).clear()

    def _syntax_error(self, body: str) -> list[str] | None:
        """The body that was compiled last is the one that will run."""
        error: list[str] | None = json.loads(self._compile(json.dumps(f"{_OPENING}{body}\n}}")))
        return error

    def _run(self, entry: Any, *arguments: Any) -> None:
        try:
            self._hooks.begin_step(self.port.ledger.run_limits["compute_seconds"])
            entry(*arguments)
            run_job = self._context.execute_pending_job
            while run_job():
                pass
            if self._outcome is not None or not self.port.unanswered:
                self._flush()
        except _quickjs.JSException as error:
            # Our own code catches all that a script throws, unless time or memory has run out.
            line = self._locate(str(error))[0]
            self._give_up_if_late(line)
            give_up("memory", line)
        # A promise's executor turns the engine's interruption into a rejection, which a script can catch.
        self._give_up_if_late(None)
        if self._outcome is not None:
            self.port.end(self._outcome)
        elif not self.port.unanswered and self._memory_was_full():
            # With no memory for a job, the engine drops it without a word.
            give_up("memory", None)

    def _give_up_if_late(self, line: int | None) -> None:
        if self._hooks.is_out_of_time():
            give_up("time", line or self.current_line())

    def _memory_was_full(self) -> bool:
        return self._hooks.came_near(self._limits.memory_bytes)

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
        self._give_up_if_late(fault.line)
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
        text = self._lines[line - 1].encode(errors="replace")[: self._hooks.original_column(line, before)]
        return line, len(text.decode(errors="ignore")) + 1
