"""What the commands of one call share: a folder, namespaces, a proxy, and those left in the background."""

import contextlib
import functools
import logging
import os
import socket
import tempfile
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from mcp_workflows.domain.access import Access, Mounts, Scope
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.tasks import task_group, to_the_end
from mcp_workflows.workspace.access.hosts import AllowedHosts
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.access.secrets import secrets_of
from mcp_workflows.workspace.commands.caches import remove_folder
from mcp_workflows.workspace.commands.call_folders import make_call_folder
from mcp_workflows.workspace.commands.environment import users_git_settings, write_git_config
from mcp_workflows.workspace.commands.stores import write_npm_config
from mcp_workflows.workspace.git.checkouts import pointer_in
from sandbox_worker.confinement.command.order import Namespaces, WorktreeMounts

if TYPE_CHECKING:
    from mcp_workflows.workspace.commands.proxy import Proxy
    from mcp_workflows.workspace.commands.running import BackgroundCommand

# On a private loopback. It lies above the ports that Linux hands out by itself.
_PROXY_PORT = 61080
_MAX_DESCRIPTORS = 253
_logger = logging.getLogger(__name__)


def call_session(scope: Scope, tasks: TaskGroup | None = None) -> "CallSession":
    """`async with` gives the scope for one call's tools, commands and gate.

    On the way out it ends all that they left. It raises `CallFailure` then if a background command has
    changed a protected file. With `tasks`, which must outlive it, a call without commands never waits.
    """
    return CallSession(scope, tasks)


def session_of(scope: Scope) -> "CallSession | None":
    session = scope.session
    return session if isinstance(session, CallSession) and session.is_open else None


def reached_host(scope: Scope) -> bool:
    """Whether any command of the call, in the background too, has used a grant or the machine's loopback."""
    return isinstance(scope.session, CallSession) and scope.session.reached_host


@dataclass
class SessionEntry:
    """How one supervisor gets into the call's namespaces."""

    order: Namespaces | None = None
    descriptors: list[int] = field(default_factory=list)
    # To be awaited once the supervisor has been started.
    started: Callable[[], Awaitable[None]] = anyio.lowlevel.checkpoint


class CallSession:
    """Owns all that lasts from one command of a call to the next, and leaves none of it behind.

    No process holds the namespaces. The first supervisor that needs one makes it and sends its descriptor
    here, so they go when the descriptors close, even if this process is killed.
    """

    def __init__(self, scope: Scope, tasks: TaskGroup | None) -> None:
        self.is_open = True
        self.reached_host = False
        self.folder: Path | None = None
        self.background: list[BackgroundCommand] = []
        self._scope, self._tasks = scope, tasks
        self._own_tasks: contextlib.AsyncExitStack | None = None
        # For each task that was started: how to cancel it, and that it has ended.
        self._started: list[tuple[anyio.CancelScope, anyio.Event]] = []
        self._fault: Exception | None = None
        self._commands = 0
        self._making_folder = threading.Lock()
        self._has_home = False
        self._namespaces: dict[Mounts | None, dict[str, int]] = {}
        self._proxy: Proxy | None = None
        self._proxy_port = _PROXY_PORT
        self._served: set[Mounts | None] = set()
        # In reverse, so that the mounts are gone before the folders beneath them.
        self._cleanup = contextlib.ExitStack()

    async def __aenter__(self) -> Scope:
        if self._tasks is None:
            self._own_tasks = contextlib.AsyncExitStack()
            self._tasks = await self._own_tasks.enter_async_context(task_group())
        # Every call pays for this, and `replace` takes several times as long.
        scope = object.__new__(Scope)
        vars(scope).update(vars(self._scope), session=self)
        return scope

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.is_open = False
        try:
            if self.folder or self._namespaces:
                await to_the_end(self._end_everything())
        finally:
            if self._own_tasks:
                await self._own_tasks.aclose()
        failure = next((command.violation for command in self.background if command.violation), None)
        if failure and kind:
            _logger.warning(failure.message)
        elif failure:
            raise CallFailure(failure.cause, f"In the background: {failure.message}")
        if self._fault and not kind:
            raise self._fault

    def start(self, work: Callable[..., Awaitable[None]], *arguments: object) -> None:
        """Runs it until the call ends. An error in it fails this call and no other."""
        assert self._tasks
        limit, ended = anyio.CancelScope(), anyio.Event()

        async def run() -> None:
            try:
                with limit:
                    await work(*arguments)
            except Exception as error:
                self._fault = self._fault or error
            finally:
                ended.set()

        self._tasks.start_soon(run)
        self._started.append((limit, ended))

    @functools.cached_property
    def _setting_up(self) -> anyio.Lock:
        return anyio.Lock(fast_acquire=True)

    def next_number(self) -> int:
        self._commands += 1
        return self._commands

    def make_folder(self) -> Path:
        with self._making_folder:
            if self.folder is None:
                self.folder = make_call_folder(self._cleanup)
            return self.folder

    async def made_folder(self) -> Path:
        return self.folder or await to_the_end(anyio.to_thread.run_sync(self.make_folder))

    async def furnished_folder(self, scope: Scope) -> Path:
        """The call's folder, with a home folder for confined commands in it."""
        async with self._setting_up:
            folder = await self.made_folder()
            if not self._has_home:
                settings = await users_git_settings(scope.directory)
                unstaged = secrets_of(scope).names if scope.access is Access.WRITE else []
                await to_the_end(
                    anyio.to_thread.run_sync(write_git_config, folder / "home", settings, unstaged)
                )
                write_npm_config(folder / "home")
                self._has_home = True
        return folder

    def proxy(self, scope: Scope, *, private_loopback: bool) -> "tuple[Proxy, int]":
        """The proxy and the port at which commands find it."""
        if self._proxy is None:
            from mcp_workflows.workspace.commands.proxy import Proxy

            proxy = Proxy(AllowedHosts.parse(scope.grants.allowed_hosts), needs_password=not private_loopback)
            if not private_loopback:
                listening = socket.create_server(("127.0.0.1", 0), backlog=512)
                self._proxy_port = listening.getsockname()[1]
                self.start(proxy.serve, listening)
            self._proxy = proxy
        return self._proxy, self._proxy_port

    @contextlib.asynccontextmanager
    async def entry(self, scope: Scope, kinds: tuple[str, ...]) -> AsyncIterator[SessionEntry]:
        """For one command. While it makes what is missing, other commands wait."""
        confined = scope.access is not Access.FULL
        kinds = tuple(
            kind for kind in kinds if kind == "user" or (scope.mounts if kind == "mnt" else confined)
        )
        if not kinds or not (confined or scope.mounts):
            yield SessionEntry()
            return
        with contextlib.ExitStack() as making:
            await self._setting_up.acquire()
            making.callback(self._setting_up.release)
            held = self._namespaces.setdefault(scope.mounts, {})
            order = Namespaces(
                join={kind: held[kind] for kind in kinds if kind in held},
                create=[kind for kind in kinds if kind not in held],
                mounts=None,
                listen=[],
                reply_to=None,
            )
            if scope.mounts and "mnt" in order["create"]:
                order["mounts"] = await to_the_end(anyio.to_thread.run_sync(self._lay_out, scope.mounts))
            if confined and scope.granted.allowed_hosts and scope.mounts not in self._served:
                ports = AllowedHosts.parse(scope.grants.allowed_hosts).machine_ports
                forwarded = [(host, port) for port in ports for host in ("127.0.0.1", "::1")]
                order["listen"] = [("127.0.0.1", _PROXY_PORT), *forwarded]
            if not order["create"] and not order["listen"]:
                making.close()
                yield SessionEntry(order, list(order["join"].values()))
                return
            ours, theirs = map(making.enter_context, socket.socketpair())
            order["reply_to"] = theirs.fileno()

            async def take_what_was_made() -> None:
                theirs.close()
                await anyio.wait_readable(ours)
                self._keep(scope.mounts, order, ours)
                making.close()

            yield SessionEntry(order, [*order["join"].values(), theirs.fileno()], take_what_was_made)

    async def _end_everything(self) -> None:
        # Stopped and not cancelled, they still report what they were refused and what they changed.
        for command in self.background:
            command.stop()
        for command in self.background:
            await command.ended.wait()
        for limit, ended in self._started:
            limit.cancel()
            await ended.wait()
        await anyio.to_thread.run_sync(self._cleanup.close)

    def _keep(self, mounts: Mounts | None, order: Namespaces, reply: socket.socket) -> None:
        said, descriptors, flags, _ = socket.recv_fds(reply, 1, _MAX_DESCRIPTORS)
        if flags & socket.MSG_CTRUNC:
            for descriptor in descriptors:
                os.close(descriptor)
            raise OSError("this process has too many open files")
        if not said:  # The supervisor failed, and its output says why.
            return
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        for kind, descriptor in zip(order["create"], descriptors, strict=False):
            self._namespaces[mounts][kind] = descriptor
            self._cleanup.callback(os.close, descriptor)
        for descriptor in descriptors[len(order["create"]) :]:
            assert self._proxy
            listening = socket.socket(fileno=descriptor)
            port = listening.getsockname()[1]
            self.start(self._proxy.serve, listening, None if port == _PROXY_PORT else port)
            self._served.add(mounts)

    def _lay_out(self, mounts: Mounts) -> WorktreeMounts:
        """Makes the folders and files that a worktree's mounts need."""
        mounts.git_folder_at.mkdir(parents=True, exist_ok=True)
        overlays = []
        for overlay in mounts.overlays:
            (upper := overlay.changes / "upper").mkdir(parents=True, exist_ok=True)
            # Mounting empties the work folder, and another call may be using the same worktree.
            work = Path(tempfile.mkdtemp(prefix="work-", dir=overlay.changes))
            self._cleanup.callback(remove_folder, work)
            if real(overlay.mount_point) == overlay.mount_point:
                overlay.mount_point.mkdir(parents=True, exist_ok=True)
            overlays.append((str(real(overlay.main)), str(overlay.mount_point), str(upper), str(work)))
        git_files = []
        for file in (top / ".git" for top in (mounts.worktree, *mounts.submodules)):
            if (named := pointer_in(file)) and named.is_relative_to(mounts.git_folder):
                moved = mounts.git_folder_at / named.relative_to(mounts.git_folder)
                stand_in = self.make_folder() / f"git-{self.next_number()}"
                stand_in.write_bytes(b"gitdir: " + os.fsencode(moved) + b"\n")
                git_files.append((str(file), str(stand_in)))
        return WorktreeMounts(
            worktree=str(mounts.worktree),
            project=str(mounts.project),
            git_folder=str(mounts.git_folder),
            git_folder_at=str(mounts.git_folder_at),
            overlays=overlays,
            git_files=git_files,
        )
