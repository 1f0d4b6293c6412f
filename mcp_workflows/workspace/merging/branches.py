"""The branches that work lands on. We move only those that we made, and never one that is checked out."""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.workspace.git.refs import OUR_IDENTITY, branch_tip, checked_out_at, common_folder
from mcp_workflows.workspace.git.running import GitError, failing_as, git


class Branch:
    """A mark in the git folder says that we made the branch.

    Any run, and any process, can then go on with it.
    """

    def __init__(self, repository: Path, name: str) -> None:
        self.repository, self.name = repository, name
        # The calls of this run that have the branch checked out in a worktree of ours.
        self._visitors = 0
        self._changed = anyio.Condition()

    async def tip(self) -> str | None:
        return await branch_tip(self.repository, self.name)

    async def check_usable(self, *, is_known: bool = False) -> str | None:
        """Gives the branch's tip, if it exists.

        Raises `CallFailure` unless work may land on it. It changes nothing.

        `is_known` says that an earlier run of this chain made it. Older releases left no mark.
        """
        with failing_as(f"{self.name!r} cannot be the name of a branch"):
            await git(self.repository, "check-ref-format", f"refs/heads/{self.name}")
            if self.name.startswith("-") or self.name in ("HEAD", "@"):
                raise GitError("git would take it for something else")
        with failing_as(f"The branches of {self.repository} could not be listed"):
            form = "--format=%(refname:lstrip=2) %(objectname)"
            listed = await git(self.repository, "for-each-ref", form, f"refs/heads/{self.name.split('/')[0]}")
            tips = dict(line.split() for line in listed.splitlines())
            if self.name in tips and not await self._is_ours(is_known):
                raise CallFailure(
                    Cause.WORKTREE, f"The branch {self.name} exists, and no workflow made it. Name a new one."
                )
        for other in tips:
            if other.startswith(f"{self.name}/") or self.name.startswith(f"{other}/"):
                raise CallFailure(
                    Cause.WORKTREE, f"Git cannot have a branch {self.name} beside {other}. Name another."
                )
        return tips.get(self.name)

    async def check_free(self) -> None:
        if not self._visitors and (checkouts := await checked_out_at(self.repository, self.name)):
            raise CallFailure(
                Cause.WORKTREE,
                f"The branch {self.name} is checked out in {checkouts[0]}, so it must not move. "
                "Switch that checkout to another branch.",
            )

    async def create(self, commit: str, base_branch: str) -> None:
        with failing_as(f"The branch {self.name} could not be made"):
            # The mark is first written without the branch's reflog, so that a kill leaves no branch without a
            # mark.
            await self._mark(base_branch, b"")
            await self._update(commit, "", "--create-reflog")
            await self.adopt(base_branch)

    async def adopt(self, base_branch: str) -> None:
        await self._mark(base_branch, await self._creation())

    async def base_branch(self) -> str:
        """The user's branch that this branch was first cut from, if it was cut from one."""
        mark = await self._mark_file()
        return os.fsdecode(mark.read_bytes().partition(b"\n")[0]) if mark.exists() else ""

    async def move(self, old: str, new: str) -> bool:
        """False if somebody else has moved the branch meanwhile."""
        async with self._changed:
            while self._visitors:
                await self._changed.wait()
            await self.check_free()
            try:
                await self._update(new, old)
            except GitError:
                if await self.tip() == old:
                    raise
                return False
        return True

    @asynccontextmanager
    async def visited(self) -> AsyncIterator[None]:
        """Holds the branch still while a call works in a checkout of it."""
        async with self._changed:
            self._visitors += 1
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                async with self._changed:
                    self._visitors -= 1
                    self._changed.notify_all()

    async def _update(self, new: str, old: str, *options: str) -> None:
        update = ("update-ref", "--no-deref", *options, "-m", "mcp-workflows", f"refs/heads/{self.name}")
        await git(self.repository, *OUR_IDENTITY, *update, new, old)

    async def _is_ours(self, is_known: bool) -> bool:
        if not (mark := await self._mark_file()).exists():
            return is_known
        # The user may have deleted our branch, and made one of their own with that name.
        marked, creation = mark.read_bytes().partition(b"\n")[2], await self._creation()
        return not (marked and creation) or marked == creation

    async def _creation(self) -> bytes:
        """The reflog entry that made the branch, unless it has expired."""
        log = await common_folder(self.repository) / "logs/refs/heads" / self.name
        first = log.read_bytes().partition(b"\n")[0] if log.is_file() else b""
        return first if first.startswith(b"0" * 40) else b""

    async def _mark(self, base_branch: str, creation: bytes) -> None:
        mark = await self._mark_file()
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.write_bytes(os.fsencode(base_branch) + b"\n" + creation)

    async def _mark_file(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.name)).hexdigest()[:32]
        return await common_folder(self.repository) / "mcp-workflows-branches" / name


class Draft(Branch):
    """A branch that is being made again. It moves only in memory, so that the real one can move once."""

    def __init__(self, branch: Branch, start: str) -> None:
        super().__init__(branch.repository, branch.name)
        self.commit = start

    async def tip(self) -> str:
        return self.commit

    async def move(self, old: str, new: str) -> bool:
        self.commit = new
        return True
