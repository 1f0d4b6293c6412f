"""What all screens share: reading in a thread, over and over, and the keys that steer a run."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from anyio import to_thread
from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Static

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.status import RunStatus
from mcp_workflows.domain.steering import Steering
from mcp_workflows.domain.text import printable
from mcp_workflows.inspector.banners import key_hints
from mcp_workflows.inspector.base_screen import BaseScreen
from mcp_workflows.inspector.dialogs import Confirmation, Dialog, TextDialog
from mcp_workflows.inspector.following import FollowedRun
from mcp_workflows.inspector.styles import faint
from mcp_workflows.reports.formats import write_report
from mcp_workflows.store.runs import StoredRun

Reading = TypeVar("Reading")
Owner = TypeVar("Owner", bound=Screen[None])


_KEYS = """\
↑ ↓  k j      move; page up, page down and space move a page
g  G          first, last; at the end, a transcript is followed
enter  → l    open
esc  ← h      back; tab goes to the next list
c             a call's whole conversation; a change's transcripts
o             overview: failures, worktrees, log and result
f             the next failed call
x             stop the run
p             pause the run, or let it continue
s             skip the call: the script gets null
r             start the running call again
a             answer a question
m             message the agent, or with none chosen all that run
w             write the report
q             quit; runs go on"""


def errand(action: Callable[[Owner], Awaitable[None]]) -> Callable[[Owner], None]:
    """An action that the app sees through, so that its outcome is told even if its screen is left."""

    def start(screen: Owner) -> None:
        screen.app.run_worker(partial(action, screen))

    return start


class Banner(Static):
    """Lines of text that are laid out again only when they change in number."""

    def show(self, text: Text) -> None:
        old = self.content
        if not isinstance(old, Text) or old != text:
            self.update(text, layout=str(old).count("\n") != text.plain.count("\n"))


class LiveScreen(BaseScreen[None], Generic[Reading]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back"),
        Binding("x", "stop"),
        Binding("p", "pause"),
        Binding("w", "write_report"),
        Binding("question_mark", "list_keys"),
        Binding("q", "app.quit"),
    ]
    SECONDS_BETWEEN_READS = 0.25

    def __init__(self) -> None:
        super().__init__()
        self.banner = Banner(faint("Reading…"), id="banner")
        self._problem = Banner(id="problem")
        self._hints = Banner(id="hints")
        self._stale = asyncio.Event()

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def read(self) -> Reading:
        """Called in a thread."""
        raise NotImplementedError

    def show(self, reading: Reading) -> None:
        raise NotImplementedError

    def keys(self) -> dict[str, str]:
        """The keys worth a hint just now, the most useful first."""
        raise NotImplementedError

    def target(self) -> FollowedRun | None:
        """The run that the keys act on."""
        raise NotImplementedError

    def may_change(self) -> bool:
        return True

    @property
    def text_width(self) -> int:
        return self.app.size.width - 2

    def compose(self) -> ComposeResult:
        yield self.banner
        yield self._problem
        yield from self.body()
        yield self._hints

    def read_again(self) -> None:
        self._stale.set()

    def show_keys(self) -> None:
        self._hints.show(key_hints({**self.keys(), "?": "keys"}, self.text_width))

    def on_mount(self) -> None:
        self._keep_reading()

    def on_resize(self) -> None:
        self.read_again()

    def on_screen_resume(self) -> None:
        self.read_again()

    @work
    async def _keep_reading(self) -> None:
        while True:
            self._stale.clear()
            try:
                reading = await to_thread.run_sync(self.read)
            except (Refusal, OSError) as error:
                self._problem.update(Text(printable(str(error))))
                self._problem.display = True
                self.banner.display = False
            else:
                self._problem.display = False
                self.banner.display = True
                self.show(reading)
            self.show_keys()
            polling = self.is_current and self.may_change()
            with suppress(TimeoutError):
                async with asyncio.timeout(self.SECONDS_BETWEEN_READS if polling else None):
                    await self._stale.wait()

    def tell(self, message: str, *, trouble: bool = False) -> None:
        self.app.notify(printable(message), severity="error" if trouble else "information", markup=False)

    def action_back(self) -> None:
        self.action_leave()

    def action_list_keys(self) -> None:
        self.open(Dialog("Keys", _KEYS, {"esc": "close"}))

    async def live_status(self, run: FollowedRun) -> RunStatus | None:
        """None, after saying why, if the run cannot be steered."""
        try:
            status = (await to_thread.run_sync(run.state)).status
        except Refusal as refusal:
            self.tell(str(refusal), trouble=True)
            return None
        if not status.live:
            self.tell(f"This run is over ({status}).")
        return status if status.live else None

    async def steer(self, run: FollowedRun, steering: Steering, done: str) -> None:
        try:
            # It reads the journal as it waits, so it gets a loop of its own.
            await to_thread.run_sync(lambda: asyncio.run(run.steer(steering)))
        except (Refusal, OSError) as error:
            self.tell(str(error), trouble=True)
        else:
            self.tell(done)
        self.read_again()

    @errand
    async def action_stop(self) -> None:
        if (run := self.target()) and await self.live_status(run):
            run_id = run.folder.run_id
            message = (
                "Running agents end at once. Finished calls are kept, and are not paid for again if you "
                f"go on with:\n\nmcp-workflows run --resume {run_id}"
            )
            if await self.consult(Confirmation(f"Stop {run_id}?", message)):
                await self.steer(run, Steering("stop"), f"{run_id} has ended.")

    @errand
    async def action_pause(self) -> None:
        if (run := self.target()) and (status := await self.live_status(run)):
            if status is RunStatus.PAUSED:
                await self.steer(run, Steering("continue"), "The run goes on.")
            else:
                await self.steer(run, Steering("pause"), "Paused: running agents finish, and none start.")

    @errand
    async def action_write_report(self) -> None:
        if (run := self.target()) is None:
            return
        message = "Name a file that ends in .html, .md or .jsonl."
        name = await self.consult(TextDialog("Write the report", message, f"{run.folder.run_id}.html"))
        if not name:
            return
        try:
            path = Path(name.strip()).expanduser().absolute()
            if path.is_file() and not await self.consult(Confirmation("Replace the file?", str(path))):
                return
            # A reader of its own, so that the screen goes on following the run meanwhile.
            await to_thread.run_sync(write_report, StoredRun(run.folder), path)
        # An unknown ~user is a RuntimeError.
        except (Refusal, OSError, RuntimeError) as error:
            self.tell(str(error), trouble=True)
        else:
            self.tell(f"Wrote {path}")


def steering_keys(status: str) -> dict[str, str]:
    if status not in (RunStatus.RUNNING, RunStatus.PAUSED):
        return {}
    return {"x": "stop", "p": "continue" if status == RunStatus.PAUSED else "pause"}
