"""A worktree on a worker: it follows its branch on the owner, and hands in what is written in it."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import anyio

from mcp_workflows.agents.remote.clone import Repository
from mcp_workflows.agents.remote.git_transport import failing_as
from mcp_workflows.agents.remote.messages import Order, Pushed
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.access.secrets import secrets_in
from mcp_workflows.workspace.git.new_branches import BRANCH_PREFIX
from mcp_workflows.workspace.git.objects import tree_of
from mcp_workflows.workspace.git.refs import commit_message, missing_identity
from mcp_workflows.workspace.git.running import git
from mcp_workflows.workspace.git.scrubbing import scrub
from mcp_workflows.workspace.merging.combining import commit_tree
from mcp_workflows.workspace.worktrees.drafts import commit_draft
from mcp_workflows.workspace.worktrees.making import (
    move_worktree,
    open_worktree,
    remove_worktree,
    settle_worktree,
)


class Desk:
    def __init__(self, repository: Repository, folder: Path, order: Order) -> None:
        # A folder of branches for each, because an agent's commands can write all of that folder.
        branch, site = f"{BRANCH_PREFIX}{folder.name}/work", order.site
        start = site.start.commit
        self.worktree = Worktree(
            str(repository.top), str(folder), branch, start, setup=site.setup, commit=start
        )
        # Held while the worktree is opened, moved or set up.
        self.arranging = anyio.Lock()
        self._repository, self._owner = repository, order.owner
        self._writing = anyio.Lock()
        self._is_open = False
        # The commit that the owner has of the writer's work.
        self._handed_in = site.start

    @asynccontextmanager
    async def visited(self, order: Order) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            is_writer = order.site.message is not None
            if is_writer:
                await stack.enter_async_context(self._writing)
            async with self.arranging:
                # A reader sees what a writer there is doing, as it would on the owner's machine.
                if is_writer or not (self._is_open and self._writing.locked()):
                    await to_the_end(self._follow(order))
                    self._handed_in = order.site.start
            yield

    async def push_draft(self, message: str) -> Pushed | None:
        """The files as they are while the writer is still at work, if they have changed."""
        top, parent = self._repository.top, self.worktree.tip
        with failing_as("The edits so far could not be committed"):
            tree = await tree_of(top, await commit_draft(self.worktree))
            if tree == await tree_of(top, self._handed_in.commit):
                return None
            text = await commit_message(top, message, parent, tree)
            draft = await commit_tree(top, tree, (parent,), text, await missing_identity(top))
            scrubbed = await scrub(top, [draft], [parent], await secrets_in(top))
        return await self._push(scrubbed.commits.get(draft, draft))

    async def save(self, message: str) -> Pushed | None:
        """Commits what the writer has left."""
        self.worktree = saved = await settle_worktree(self.worktree, message, keep=True)
        if saved.branches:
            made = f"The branches that were made in it stay on the worker: {', '.join(saved.branches)}."
            self.worktree = replace(saved, remark=f"{saved.remark} {made}".strip())
        return None if saved.unsaved else await self._push(saved.tip)

    async def remove(self) -> None:
        """Removes the worktree with whatever it holds. It is made again if it is needed."""
        async with self.arranging:
            self._is_open = False
            with suppress(CallFailure):
                await remove_worktree(self.worktree, branch=True)

    def move_files(self, folder: Path) -> bool:
        """Saves what cannot travel from being removed with the worktree."""
        try:
            folder.parent.mkdir(exist_ok=True)
            Path(self.worktree.path).rename(folder)
        except OSError:
            return False
        return True

    async def _push(self, commit: str) -> Pushed | None:
        if commit == self._handed_in.commit:
            return None
        self._handed_in = await self._repository.push(commit, self._owner)
        return self._handed_in

    async def _follow(self, order: Order) -> None:
        site, start = order.site, order.site.start.commit
        worktree = replace(self.worktree, base=site.base if site.worktree else start)
        if not self._is_open:
            self.worktree = await open_worktree(replace(worktree, commit=start))
            self._is_open = True
        elif start != self._handed_in.commit:
            self.worktree = await move_worktree(worktree, start)
        else:
            self.worktree = worktree
        if site.worktree is None and site.base != start:
            with failing_as("The uncommitted changes could not be laid out"):
                await git(Path(worktree.path), "reset", "--quiet", "--intent-to-add", site.base, "--")
