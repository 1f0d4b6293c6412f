"""The inspector. It reads and steers through the store alone, so any process may own the runs."""

from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType

from mcp_workflows.dashboard.dialogs import Dialog
from mcp_workflows.dashboard.following import FollowedRun
from mcp_workflows.dashboard.looks import THEME
from mcp_workflows.dashboard.run_screen import RunScreen
from mcp_workflows.dashboard.runs_screen import RunsScreen
from mcp_workflows.store.folder import RunFolder
from mcp_workflows.store.runs import RunStore

_KEYS = """\
↑ ↓  k j      move; page up, page down and space move a page
g  G          first, last; at the end, a transcript is followed
enter  → l    open
esc  ← h      back
c             a call's whole conversation
o             overview: failures, worktrees, log and result
f             the next failed call
x             stop the run
p             pause the run, or let it continue
s             skip the call: the script gets null
r             start the running call again
a             answer a question
w             write the report
q             quit; runs go on"""


class Inspector(App[None]):
    TITLE = "mcp-workflows"
    CSS_PATH = "inspector.tcss"
    ENABLE_COMMAND_PALETTE = False
    NOTIFICATION_TIMEOUT = 4
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]

    def __init__(self, store: RunStore, folder: RunFolder | None = None) -> None:
        """Starts at the run in `folder`, with the list of runs behind it."""
        super().__init__()
        self._store = store
        self._folder = folder
        self.animation_level = "none"
        self.register_theme(THEME)
        self.theme = THEME.name

    def on_mount(self) -> None:
        self.push_screen(RunsScreen(self._store))
        if self._folder:
            self.push_screen(RunScreen(FollowedRun(self._folder)))

    def action_keys(self) -> None:
        self.push_screen(Dialog("Keys", _KEYS, {"esc": "close"}))
