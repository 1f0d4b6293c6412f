"""The inspector. It reads and steers through the store alone, so any process may own the runs."""

from pathlib import Path
from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType

from mcp_workflows.inspector.following import FollowedRun
from mcp_workflows.inspector.run_screen import RunScreen
from mcp_workflows.inspector.runs_screen import RunsScreen
from mcp_workflows.inspector.styles import THEME
from mcp_workflows.store.folder import RunFolder
from mcp_workflows.store.runs import RunStore


class Inspector(App[None]):
    TITLE = "mcp-workflows"
    CSS_PATH = Path(__file__).with_suffix(".tcss")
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
