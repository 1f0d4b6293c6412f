"""The list of runs, newest first."""

from datetime import datetime
from typing import Any

from rich.text import Text
from textual.app import ComposeResult

from mcp_workflows.domain.status import RunStatus
from mcp_workflows.domain.text import counted, one_line
from mcp_workflows.inspector.following import FollowedRun
from mcp_workflows.inspector.run_screen import RunScreen
from mcp_workflows.inspector.screen import LiveScreen, steering_keys
from mcp_workflows.inspector.styles import RED, badge, clock, faint, mark, spread
from mcp_workflows.inspector.table import Column, Table
from mcp_workflows.reports.wording import dollars
from mcp_workflows.store.folder import RunFolder
from mcp_workflows.store.runs import RunStore
from mcp_workflows.store.summary import DAMAGED

Summary = dict[str, Any]


def _status(run: Summary) -> Text:
    if run.get("questions"):
        return badge("asking")
    with_errors = run["status"] == RunStatus.COMPLETED_WITH_ERRORS
    return mark(run["status"], "with errors") if with_errors else badge(run["status"])


def _name(run: Summary) -> Text:
    if run["status"] == DAMAGED:
        return Text("(unreadable)", RED)
    return Text.assemble(one_line(run["name"], 80), faint(" (dry run)" if run["dry_run"] else ""))


def _settled(run: Summary) -> Text:
    calls = run["agents"]
    return Text(f"{calls['total'] - calls['queued'] - calls['running']}/{calls['total']}")


def _cost(run: Summary) -> Text:
    usd = run["usage"]["cost_usd"]
    if usd is None:
        return faint("unknown")
    return Text(("~" if run["usage"]["estimated"] else "") + dollars(usd).replace("under ", "<"))


def _started(run: Summary) -> Text:
    return faint(f"{datetime.fromisoformat(run['started_at']).astimezone():%b %d %H:%M}")


_COLUMNS: list[Column[Summary]] = [
    Column("Status", _status, 13),
    Column("Workflow", _name, 8, grow=3),
    Column("Run", lambda run: faint(run["run_id"][-6:]), 6),
    Column("Phase", lambda run: Text(one_line(run["phase"], 80)), 5, grow=2),
    Column("Settled", _settled, 11, right=True),
    Column("Elapsed", lambda run: Text(clock(run["elapsed_ms"] / 1000)), 7, right=True),
    Column("Cost", _cost, 8, right=True),
    Column("Started", _started, 13, right=True, needs=96),
]


class RunsScreen(LiveScreen[list[Summary]]):
    SECONDS_BETWEEN_READS = 1.0

    def __init__(self, store: RunStore) -> None:
        super().__init__()
        self._store = store
        self._runs = Table(_COLUMNS, lambda run: run["run_id"], id="runs")

    def body(self) -> ComposeResult:
        yield self._runs

    def read(self) -> list[Summary]:
        return self._store.summaries()

    def show(self, reading: list[Summary]) -> None:
        live = sum(run["status"] in (RunStatus.RUNNING, RunStatus.PAUSED) for run in reading)
        count = faint(counted(len(reading), "run") + (f", {live:,} live" if live else ""))
        self.banner.show(spread(Text("mcp-workflows", "bold"), count, self.text_width))
        self._runs.placeholder = (
            "No runs yet. One that your assistant or mcp-workflows run starts shows here."
        )
        self._runs.show(reading)

    def keys(self) -> dict[str, str]:
        run = self._runs.selected
        keys = {"enter": "open", **steering_keys(run["status"]), "w": "report"} if run else {}
        return {**keys, "q": "quit"}

    def target(self) -> FollowedRun | None:
        run = self._runs.selected
        return FollowedRun(RunFolder(self._store.root / run["run_id"])) if run else None

    def on_table_moved(self) -> None:
        self.show_keys()

    def action_choose(self) -> None:
        if run := self.target():
            self.open(RunScreen(run))

    def action_back(self) -> None:
        """Nothing lies behind the list, and one escape too many must not quit."""
