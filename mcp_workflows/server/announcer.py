"""Tells the client when its lists of tools, prompts and resources have changed."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio
import mcp_types as types
from mcp.server.session import ServerSession
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ResourcesListChanged,
    ToolsListChanged,
)
from mcp.shared.exceptions import MCPError

from mcp_workflows.app import App
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.scripts.saved import Library, Saved
from mcp_workflows.server.peer import Context, can_push
from mcp_workflows.server.roots import Roots
from mcp_workflows.server.tasks import require_tasks

_CHECK_SECONDS = 2

_Stamps = list[tuple[Path, int, int]]


class Announcer:
    """Lists the saved workflows, and announces each change to them, whoever made it."""

    def __init__(self, app: App, roots: Roots) -> None:
        self._app = app
        self._roots = roots
        self._bus = InMemorySubscriptionBus()
        self._listen = ListenHandler(self._bus)
        self._session: ServerSession | None = None
        self._announced: _Stamps | None = None
        self._read: tuple[_Stamps, list[Saved]] | None = None

    async def library(self, context: Context) -> Library:
        if can_push(context):
            self._session = context.session
        await self._roots.project(context)
        return self._library()

    async def entries(self, context: Context) -> list[Saved]:
        """Parsed again only after a change, since a client asks for three lists as it connects."""
        library = await self.library(context)
        stamps = _stamps(library.folders)
        if self._announced is None:
            self._announced = stamps
        if self._read is None or self._read[0] != stamps:
            self._read = stamps, library.entries()
        return self._read[1]

    async def listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        if (context.params or {})["notifications"].get("taskIds"):
            require_tasks(context)
        if self._announced is None:
            self._announced = _stamps(self._library().folders)
        return await self._listen(context, params)

    async def keep_checking(self) -> None:
        while True:
            await anyio.sleep(_CHECK_SECONDS)
            await self.check()

    async def check(self) -> None:
        if self._announced is None or (stamps := _stamps(self._library().folders)) == self._announced:
            return
        self._announced = stamps
        await self._bus.publish(ToolsListChanged())
        await self._bus.publish(PromptsListChanged())
        await self._push(types.ToolListChangedNotification())
        await self._push(types.PromptListChangedNotification())
        await self.resources_changed()

    async def resources_changed(self) -> None:
        await self._bus.publish(ResourcesListChanged())
        await self._push(types.ResourceListChangedNotification())

    async def _push(self, notification: types.ServerNotification) -> None:
        # The client may be gone, and the runs must still end in good order.
        with suppress(MCPError, anyio.BrokenResourceError, anyio.ClosedResourceError):
            if self._session:
                await self._session.send_notification(notification)

    def _library(self) -> Library:
        project = self._roots.latest.path
        with suppress(Refusal):
            return self._app.library(project)
        # Clients list these as they connect. A broken config is reported at the first launch.
        return self._app.library(project, Config())


def _stamps(folders: Sequence[Path]) -> _Stamps:
    found = []
    for folder in folders:
        with suppress(OSError):
            for path in sorted(folder.iterdir()):
                with suppress(OSError):
                    status = path.stat()
                    found.append((path, status.st_mtime_ns, status.st_size))
    return found
