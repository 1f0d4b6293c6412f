"""A worker's clone, and the checkouts that it has prepared from it. They last from run to run."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import anyio
from anyio import to_thread
from filelock import FileLock, Timeout

from mcp_workflows.agents.remote.git_transport import GitTransport, failing_as
from mcp_workflows.agents.remote.messages import Project, Pushed, Site, encode
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.commands.caches import remove_folder
from mcp_workflows.workspace.git.refs import OUR_IDENTITY
from mcp_workflows.workspace.git.running import GitError, git

_REMEMBERED_FETCHES = 10_000
_KEPT_CHECKOUTS = 8
_READY = "ready"
_NOT_FETCHED = "The workspace could not be fetched. Is git_remote the same as the run's?"


class Repository:
    """A repository on the worker, and its way to the git remote."""

    def __init__(self, top: Path, transport: GitTransport) -> None:
        self.top = top
        self._transport = transport
        self._fetching = anyio.Lock()
        self._has: set[str] = set()
        self._refs: dict[str, str] = {}

    async def fetch(self, pushed: Pushed) -> None:
        if pushed.commit in self._has:
            return
        async with self._fetching:
            if pushed.commit not in self._has:
                with failing_as(_NOT_FETCHED):
                    await self._transport.fetch(self.top, pushed)
                    # At most sixteen refs, which tell later fetches what is here already.
                    await git(self.top, "update-ref", f"refs/cached/{pushed.commit[0]}", pushed.commit)
                self._remember(pushed.commit)

    async def bring(self, site: Site) -> None:
        for pushed in (site.start, *site.refs.values()):
            await self.fetch(pushed)
        async with self._fetching:
            for ref, pushed in site.refs.items():
                if self._refs.get(ref) != pushed.commit:
                    with failing_as(f"The ref {ref} could not be made"):
                        await git(self.top, *OUR_IDENTITY, "update-ref", "--no-deref", ref, pushed.commit)
                    self._refs[ref] = pushed.commit

    async def push(self, commit: str, owner: str) -> Pushed:
        with failing_as("The work could not be pushed to git_remote"):
            pushed = await self._transport.push(self.top, commit, owner)
        self._remember(commit)
        return pushed

    def _remember(self, commit: str) -> None:
        if len(self._has) >= _REMEMBERED_FETCHES:
            self._has.clear()
        self._has.add(commit)


class Clone:
    """A bare repository has the history. Each prepared checkout borrows its objects."""

    def __init__(self, folder: Path, transport: GitTransport) -> None:
        self.runs, self.kept = folder / "runs", folder / "kept"
        self._bare = Repository(folder / "clone.git", transport)
        self.objects = self._bare.top / "objects"
        self._checkouts = folder / "prepared"
        self._transport = transport
        self._prepared: dict[str, Repository] = {}
        self._preparing: dict[str, anyio.Lock] = defaultdict(anyio.Lock)

    @classmethod
    @asynccontextmanager
    async def claim(cls, parent: Path, transport: GitTransport) -> AsyncIterator["Clone"]:
        """The first clone that no other worker holds, rid of what a killed one left."""
        for number in itertools.count(1):
            folder = parent / str(number)
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / "lock", blocking=False)
            with suppress(Timeout):
                lock.acquire()
                break
        try:
            clone = cls(folder, transport)
            try:
                await clone._tidy(folder)
            except GitError as error:
                raise Refusal(f"The clone in {folder} is damaged ({error}). Delete it.") from None
            yield clone
        finally:
            lock.release()

    async def prepared(self, site: Site, install: Callable[[Path], Awaitable[None]]) -> Repository:
        """A checkout like the user's. Commits with the same lock files and `setup` share one."""
        project = site.project
        purpose = (replace(project, head=Pushed("", "")), site.setup)
        key = hashlib.blake2s(encode(purpose), digest_size=8).hexdigest()
        async with self._preparing[key]:
            if key not in self._prepared:
                folder = self._checkouts / key
                await self._bare.fetch(project.head)
                with failing_as("The project could not be checked out"):
                    if not (folder / _READY).exists():
                        await self._check_out(project, folder)
                        await install(folder / project.name)
                    (folder / _READY).touch()
                self._prepared[key] = Repository(folder / project.name, self._transport)
        await self._bare.fetch(project.head)
        await self._prepared[key].bring(site)
        return self._prepared[key]

    async def _check_out(self, project: Project, folder: Path) -> None:
        top, head = folder / project.name, project.head.commit
        await to_thread.run_sync(remove_folder, folder)
        top.mkdir(parents=True)
        await git(self._bare.top, "update-ref", f"refs/prepared/{folder.name}", head)
        await git(top, "init", "--quiet", "--template=")
        (top / ".git/objects/info/alternates").write_bytes(bytes(self.objects))
        await git(top, *OUR_IDENTITY, "checkout", "--quiet", "--detach", head)
        hooks = {"core.hooksPath": project.hooks_path} if project.hooks_path else {}
        for setting in (*project.identity.items(), *hooks.items()):
            await git(top, "config", "--", *setting)
        for name, text in project.hook_files.items():
            file = top / name
            if file.resolve() != file or (name.startswith(".git/") and file.parent.name != "hooks"):
                raise GitError(f"{name} is no place for a hook")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode(errors="replace"))
            file.chmod(0o755)

    async def _tidy(self, folder: Path) -> None:
        await to_thread.run_sync(remove_folder, self.runs)
        await git(folder, "init", "--quiet", "--bare", "--template=", str(self._bare.top))
        marks = sorted(self._checkouts.glob(f"*/{_READY}"), key=lambda mark: mark.stat().st_mtime)
        recent = {mark.parent for mark in marks[-_KEPT_CHECKOUTS:]}
        for checkout in list(self._checkouts.glob("*")):
            if checkout in recent:
                await _forget_runs(next(checkout.glob("*/.git"), checkout))
            else:
                await to_thread.run_sync(remove_folder, checkout)
                await git(self._bare.top, "update-ref", "-d", f"refs/prepared/{checkout.name}")
        with suppress(GitError):
            await git(self._bare.top, "-c", "gc.autoDetach=false", "gc", "--auto", "--quiet")


async def _forget_runs(git_folder: Path) -> None:
    """The refs of those runs may name objects that the bare repository is free to drop."""
    await to_thread.run_sync(remove_folder, git_folder / "worktrees")
    listed = await git(git_folder, "--git-dir=.", "for-each-ref", "--format=delete %(refname)")
    await git(
        git_folder, "--git-dir=.", "update-ref", "--no-deref", "--stdin", stdin=listed and f"{listed}\n"
    )
