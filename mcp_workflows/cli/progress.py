"""A run's progress and its questions, on the terminal or in the log of the job that started it."""

import asyncio
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import anyio

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.events import ErrorCounted, Logged, Noticed, PhaseEntered, Problem, Warned
from mcp_workflows.domain.run_state import CallState, Question, RunState
from mcp_workflows.domain.steering import Steering
from mcp_workflows.domain.text import head_and_tail, one_line, printable
from mcp_workflows.reports.status import status_text
from mcp_workflows.reports.wording import call_name, duration
from mcp_workflows.store.runs import StoredRun

_FRAME_SECONDS = 0.2
_FRAME_BYTES = 3000
_LINE_BYTES = 4000
_KINDS: dict[type, str] = {
    PhaseEntered: "phase",
    Logged: "log",
    Warned: "warning",
    Noticed: "waiting",
    ErrorCounted: "error",
}


async def follow(run: StoredRun) -> None:
    """Returns when the run has ended."""
    typed = _Keyboard()
    lines = None if sys.stderr.isatty() else _ProgressLines(run)
    while run.state().status.live:
        if lines:
            await lines.write_new()
        if questions := run.state().questions:
            await _ask(run, next(iter(questions.values())), typed)
        elif not lines:
            await _draw(run)
        else:
            await run.wait(_FRAME_SECONDS)
    if lines:
        await lines.write_new()


class _ProgressLines:
    """Writes each phase, log line, warning and failure to stderr once, in order, with its time.

    Every line starts with that time, so a script's text cannot pass for a command to the CI runner.
    """

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self._position = 0
        self._phases = {""}
        self._calls_seen = 0
        self._open_calls: list[CallState] = []

    async def write_new(self) -> None:
        state = self._run.state()
        happenings = sorted([*self._said(), *self._calls(state)], key=lambda happening: happening[0])
        lines = []
        for at, kind, text in happenings:
            if kind == "phase" and text in self._phases:
                continue
            if kind == "phase":
                self._phases.add(text)
            start = f"[{duration(max(at - state.started_at, 0))}] {kind}:"
            lines += [
                f"{start} {line}\n" for line in printable(head_and_tail(text, _LINE_BYTES)).splitlines()
            ]
        if lines:
            # A reader that is slow or gone must not hold up the run or end it.
            with suppress(OSError):
                await anyio.to_thread.run_sync(
                    partial(print, "".join(lines), end="", file=sys.stderr, flush=True)
                )

    def _said(self) -> Iterator[tuple[float, str, str]]:
        # Most events are of other kinds, and would otherwise be searched again each time.
        searched, self._position = self._position, self._run.reader.last_position()
        for position, at, event in self._run.reader.events(list(_KINDS), after=searched):
            self._position = max(position, self._position)
            match event:
                case PhaseEntered(title=text) | ErrorCounted(problem=Problem(message=text)):
                    yield at, _KINDS[type(event)], text
                case _:
                    yield at, _KINDS[type(event)], event.text

    def _calls(self, state: RunState) -> Iterator[tuple[float, str, str]]:
        new = state.calls[self._calls_seen :]
        self._calls_seen += len(new)
        # A pipeline names its phases on its calls.
        yield from ((call.asked_at, "phase", call.phase) for call in new if call.phase not in self._phases)
        watched = [*self._open_calls, *new]
        self._open_calls = [call for call in watched if call.status.open]
        for call in watched:
            if call.cause and not call.status.open:
                text = f"{call_name(call)}: {call.cause}: {one_line(call.message, 500)}"
                yield call.ended_at or call.asked_at, "failed", text


async def _draw(run: StoredRun) -> None:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(stderr=True), transient=True, auto_refresh=False) as live:
        while (state := run.state()).status.live and not state.questions:
            live.update(
                Text(status_text(state, _FRAME_BYTES), no_wrap=True, overflow="ellipsis"), refresh=True
            )
            await run.wait(_FRAME_SECONDS)


class _Keyboard:
    """Typed lines, then None. It reads nothing until asked, so type-ahead is left for the shell."""

    def __init__(self) -> None:
        self._lines: asyncio.Queue[str | None] | None = None

    def take(self) -> list[str | None]:
        if self._lines is None:
            self._lines = asyncio.Queue()
            threading.Thread(
                target=self._read, args=(asyncio.get_running_loop(), self._lines), daemon=True
            ).start()
        return [] if self._lines.empty() else [self._lines.get_nowait()]

    @staticmethod
    def _read(loop: asyncio.AbstractEventLoop, lines: asyncio.Queue[str | None]) -> None:
        while True:
            line = sys.stdin.readline()
            loop.call_soon_threadsafe(lines.put_nowait, line.strip() if line else None)
            if not line:
                return


async def _ask(run: StoredRun, question: Question, keyboard: _Keyboard) -> None:
    choices = f" [{' / '.join(question.choices)}]" if question.choices else ""
    default = "" if question.default is None else f" (default: {question.default})"
    print(printable(f"{question.text}{choices}{default}\n> "), end="", file=sys.stderr, flush=True)
    # It may be answered from another process meanwhile.
    while question.number in run.state().questions:
        for line in keyboard.take():
            try:
                answer = line or question.default or line
                await run.steer(Steering("skip" if answer is None else "continue", question.number, answer))
            except Refusal as refusal:
                print(printable(str(refusal)), file=sys.stderr)
            return
        await run.wait(0.05)
