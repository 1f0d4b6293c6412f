"""A worker's cached clone, and the fresh worktree that each attempt gets in it."""

import itertools
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import anyio
from filelock import FileLock, Timeout

from mcp_workflows.agents.remote.git_transport import GitTransport, failing_as
from mcp_workflows.agents.remote.messages import Order, Pushed
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.git.new_branches import BRANCH_PREFIX
from mcp_workflows.workspace.git.refs import branch_tip
from mcp_workflows.workspace.git.running import GitError, git
from mcp_workflows.workspace.worktrees.making import open_worktree, settle_worktree
from mcp_workflows.workspace.worktrees.scopes import worktree_scope

_REMEMBERED_FETCHES = 10_000


class Clone:
    """One worker's bare repository. No attempt sees what another left."""

    def __init__(self, folder: Path, transport: GitTransport) -> None:
        self.repository = folder / "clone.git"
        self._trees = folder / "trees"
        self._kept = folder / "kept"
        self._transport = transport
        self._fetching = anyio.Lock()
        self._fetched: set[Pushed] = set()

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
                raise Refusal(f"The clone {clone.repository} is damaged ({error}). Delete it.") from None
            yield clone
        finally:
            lock.release()

    async def _tidy(self, folder: Path) -> None:
        for left in (self._trees, self.repository / "worktrees"):
            await anyio.to_thread.run_sync(shutil.rmtree, left, True)
        await git(folder, "init", "--quiet", "--bare", "--template=", str(self.repository))
        for ref in (await git(self.repository, "for-each-ref", "--format=%(refname)", "refs/heads")).split():
            await git(self.repository, "update-ref", "--no-deref", "-d", ref)
        with suppress(GitError):
            await git(self.repository, "-c", "gc.autoDetach=false", "gc", "--auto", "--quiet")

    @asynccontextmanager
    async def worktree(self, order: Order) -> AsyncIterator[Worktree]:
        await self._fetch(order.start)
        # A folder of branches for each, because an agent's commands can write all of that folder.
        branch = f"{BRANCH_PREFIX}{order.attempt}/work"
        top = self._trees / order.attempt
        worktree = Worktree(str(self.repository), str(top), branch, order.start.commit)
        try:
            await open_worktree(worktree)
            if order.head not in (None, worktree.base):
                with failing_as("The uncommitted changes could not be laid out"):
                    await git(top, "reset", "--quiet", "--intent-to-add", str(order.head), "--")
            yield worktree
        finally:
            await to_the_end(self._discard(worktree))

    def scope(self, order: Order, worktree: Worktree, own: Scope) -> Scope:
        """The order's place in the worktree, with this machine's own paths and limits."""
        planned = replace(own, directory=self.repository / order.directory, roots=(self.repository,))
        scope = worktree_scope(worktree, planned)
        root = (Path(worktree.path) / order.root).resolve()
        if not (root.is_relative_to(worktree.path) and scope.directory.is_relative_to(root)):
            raise CallFailure(Cause.WORKTREE, f"The workspace {order.root} leads out of the repository.")
        return replace(scope, roots=(root,))

    async def hand_in(self, order: Order, worktree: Worktree) -> tuple[Pushed | None, str]:
        """Pushes what the agent changed, and gives a note about it. What cannot be pushed is kept here."""
        settled = await settle_worktree(worktree, order.commit_message)
        try:
            with failing_as("The agent's work could not be pushed to git_remote"):
                if settled.unsaved:
                    raise GitError(settled.unsaved)
                tip = await branch_tip(self.repository, worktree.branch) if settled.kept else None
                if tip is None or tip == worktree.base:
                    return None, ""
                pushed = await self._transport.push(self.repository, tip, order.owner)
        except CallFailure as failure:
            kept = self._kept / order.attempt
            try:
                self._kept.mkdir(exist_ok=True)
                Path(worktree.path).rename(kept)
            except OSError:
                raise failure from None
            raise CallFailure(failure.cause, f"The files are kept in {kept}. {failure.message}") from None
        return pushed, settled.note and f"{settled.note} The worker has removed that folder."

    async def _fetch(self, start: Pushed) -> None:
        if start in self._fetched:
            return
        async with self._fetching:
            if start in self._fetched:
                return
            with failing_as("The workspace could not be fetched. Is git_remote the same as the run's?"):
                await self._transport.fetch(self.repository, start)
                # At most sixteen refs, which tell later fetches what is here already.
                await git(self.repository, "update-ref", f"refs/cached/{start.commit[0]}", start.commit)
            if len(self._fetched) >= _REMEMBERED_FETCHES:
                self._fetched.clear()
            self._fetched.add(start)

    async def _discard(self, worktree: Worktree) -> None:
        await anyio.to_thread.run_sync(shutil.rmtree, worktree.path, True)
        with suppress(GitError):
            # With its folder gone and its branch at the base, it counts as unchanged and is removed.
            tip = await branch_tip(self.repository, worktree.branch)
            await settle_worktree(replace(worktree, base=tip or worktree.base), "")
