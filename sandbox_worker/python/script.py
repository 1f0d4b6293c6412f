"""Runs a Python script on a scheduler of its own, and reports errors at the script's own lines."""

import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

from sandbox_worker import channel
from sandbox_worker.ledger import Fault, Port
from sandbox_worker.python import asyncio_facade, positions
from sandbox_worker.python.combinators import Combinators
from sandbox_worker.python.compiler import compile_script
from sandbox_worker.python.facades import MODULES, Facade
from sandbox_worker.python.policy import Refused
from sandbox_worker.python.scheduler import Future, Scheduler, Task, resolved
from sandbox_worker.python.script_builtins import BUILTINS
from sandbox_worker.python.values import result_json
from sandbox_worker.python.workflow import budget, refusal, workflow_globals

_NEVER_AWAITED = re.compile(rf"coroutine '{positions.SCRIPT}\.<locals>\.(?:.*\.)?(\w+)' was never awaited")


def _ignore(*_: Any, **__: Any) -> None:
    pass


class PythonScript:
    _main: Task
    _function: Any

    def __init__(self, port: Port) -> None:
        self._port = port
        self._scheduler = Scheduler()
        self._open: dict[int, Future] = {}
        self._lines: list[str] = []
        self._forgotten: dict[Fault, None] = {}
        self._modules = MODULES | {"asyncio": Facade("asyncio", asyncio_facade.members(self._scheduler))}
        combinators = Combinators(self._scheduler, port.ledger.limits.items, self._report_caught)
        self._given = BUILTINS | workflow_globals(port, self._scheduler, combinators, self._send)
        self._given |= {"args": None, "budget": None}
        self._given |= {"<module>": self._modules.__getitem__, "<envelope>": self._read_envelope_field}

    def compile(self, body: str) -> Fault | None:
        self._lines = body.split("\n")
        if "\0" in body:
            line = body.count("\n", 0, body.index("\0")) + 1
            return Fault("SyntaxError: the source holds a NUL character. In a string, write \\0.", line)
        try:
            code = compile_script(body, self._modules, self._given)
        except Refused as error:
            column = error.line and positions.column_of(self._lines, error.line, error.byte_offset)
            return Fault(f"SyntaxError: {error}", error.line, column)
        except SyntaxError as error:
            return Fault(f"{type(error).__name__}: {error.msg}", error.lineno, error.offset or None)
        except (RecursionError, MemoryError):
            return Fault("SyntaxError: the script is nested too deeply. Split its longest expression.")
        except UnicodeError as error:
            return Fault(f"SyntaxError: {error}")
        namespace: dict[str, Any] = {"__builtins__": self._given, "__name__": positions.SCRIPT}
        exec(code, namespace)
        self._function = namespace.pop(positions.SCRIPT)
        return None

    def start(self, args: Any) -> None:
        self._given.update(args=args, budget=budget(self._port))
        code = self._function.__code__
        rebound = [self._given[name] for name in code.co_varnames[: code.co_argcount]]

        async def main() -> str:
            return result_json(await resolved(self._function(*rebound)), self._port)

        def begin() -> None:
            self._main = self._scheduler.start_now(main())

        self._run(begin)

    def settle(self, request: int, value: Any, error: str | None, error_name: str) -> None:
        future = self._open.pop(request)

        def finish() -> None:
            if error is None:
                future.set_result(value)
            else:
                thrown = refusal(error_name, error)
                setattr(thrown, positions.ORIGIN, (future.line, request))
                future.set_exception(thrown)

        # The script may have cancelled its wait.
        self._run(_ignore if future.done() else finish)

    def current_line(self) -> int | None:
        return positions.current_line()

    def close(self) -> None:
        warnings.showwarning = _ignore
        self._given.clear()

    def _run(self, first: Callable[[], None]) -> None:
        warnings.showwarning = self._note_warning
        try:
            first()
            self._scheduler.run_until_idle()
        except MemoryError as error:
            self._out_of_memory(error)
        if not self._main.done() and self._port.unanswered:
            return
        failure = self._main.exception() if self._main.done() else None
        # Only now: until the script can go no further, it may still await a future that it holds.
        unheeded = {id(error): (error, future) for future, error in self._scheduler.unheeded.items()}
        for thrown, future in unheeded.values():
            if thrown is not failure:
                self._port.unhandled(positions.fault_of(thrown, self._lines, future.line))
        self._scheduler.unheeded.clear()
        if failure is not None:
            self._port.end(positions.fault_of(failure, self._lines))
        elif self._main.done():
            for fault in self._forgotten:
                self._port.caught(fault)
            self._port.end(self._main.result())

    def _send(self, function: str, subject_json: str, options_json: str) -> Future:
        future = Future(self._scheduler)
        self._open[self._port.request(function, subject_json, options_json, future.line)] = future
        return future

    def _report_caught(self, error: Exception) -> None:
        if isinstance(error, MemoryError):
            self._out_of_memory(error)
        self._port.caught(positions.fault_of(error, self._lines, self._scheduler.line()))

    def _out_of_memory(self, error: MemoryError) -> None:
        channel.make_room()
        channel.give_up("memory", positions.fault_of(error, self._lines).line)

    def _read_envelope_field(self, value: Any, field: str) -> Any:
        if type(value) is str:
            self._port.read_envelope_field(value, field)
        return value

    def _note_warning(
        self, message: Any, category: Any, filename: str, lineno: int, *_: Any, **__: Any
    ) -> None:
        """An async function that was called and never awaited did none of its work."""
        if found := _NEVER_AWAITED.fullmatch(str(message)):
            line = lineno if filename == positions.FILENAME else None
            self._forgotten[
                Fault(f"RuntimeError: {found[1]}() was called but never awaited: add `await`", line)
            ] = None


warnings.simplefilter("always", RuntimeWarning)
warnings.showwarning = sys.unraisablehook = _ignore
