"""A run's progress and its questions, on the terminal that started it."""

import asyncio
import sys
import threading

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.run_state import Question
from mcp_workflows.domain.steering import Steering
from mcp_workflows.domain.text import printable
from mcp_workflows.reports.status import status_text
from mcp_workflows.store.runs import StoredRun

_FRAME_SECONDS = 0.2
_FRAME_BYTES = 3000


async def follow(run: StoredRun) -> None:
    """Returns when the run has ended."""
    typed = _Keyboard()
    while run.state().status.live:
        if questions := run.state().questions:
            await _ask(run, next(iter(questions.values())), typed)
        elif sys.stderr.isatty():
            await _draw(run)
        else:
            await run.wait(_FRAME_SECONDS)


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
