"""The checkouts in which gates run. Each holds a commit as a fresh clone would, with its dependencies.

A run reuses them, so showing another commit costs only the files that differ. There are as many as were
ever in use at once.
"""

import contextlib
import re
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import Revision
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.commands.caches import remove_folder
from mcp_workflows.workspace.commands.sessions import call_session
from mcp_workflows.workspace.git.running import GitError
from mcp_workflows.workspace.worktrees.dependencies import Offer, offer_of
from mcp_workflows.workspace.worktrees.installing.install import Installer, MissingInstaller
from mcp_workflows.workspace.worktrees.installing.planning import installs_for
from mcp_workflows.workspace.worktrees.scopes import scope_in, with_dependencies
from mcp_workflows.workspace.worktrees.setup import run_setup
from mcp_workflows.workspace.worktrees.trial_checkout import TrialCheckout, users_checkout
from mcp_workflows.workspace.worktrees.trial_dependencies import TrialDependencies
from mcp_workflows.workspace.worktrees.worktree_site import AS_INSTALLED

if TYPE_CHECKING:
    from filelock import BaseFileLock

_PREFIX = ".trials-"
INSTALLING = re.compile(r"\b(?:install|sync|ci)\b")


@dataclass(frozen=True)
class Trial:
    """One commit, ready for commands."""

    scope: Scope
    files: TrialCheckout

    async def regenerated(self) -> str | None:
        """A child commit with the tracked files that commands have changed, if they have changed any."""
        with as_unjudged("The files that the check changed could not be committed"):
            return await self.files.with_changes("Update the files that the check regenerates")


@dataclass(frozen=True)
class _Slot:
    files: TrialCheckout
    dependencies: TrialDependencies


class Trials:
    """A run's trial checkouts."""

    def __init__(self, parent: Path) -> None:
        """`parent` is the run's folder of worktrees. Nothing is made before the first checkout."""
        self._parent = parent
        self._folder: Path | None = None
        self._in_use: BaseFileLock | None = None
        self._made = 0
        self._free: list[_Slot] = []
        # Each offer, with the time at which its repository's top folder had last changed.
        self._offers: dict[Path, tuple[int, Offer]] = {}

    @contextlib.asynccontextmanager
    async def checkout(self, revision: Revision, scope: Scope, link: Link) -> AsyncIterator[Trial]:
        """`scope` is a call's scope in the user's checkout.

        Raises `CallFailure`: with `SETUP` if the commit is at fault, and with `UNJUDGED` if the machine is.
        """
        with as_unjudged(f"The commit {revision.commit[:12]} could not be checked out for its check"):
            slot = await self._take(Path(revision.repository))
            try:
                inside = await self._prepare(slot, revision, scope, link)
            except BaseException:
                await to_the_end(to_thread.run_sync(remove_folder, slot.files.top.parent))
                raise
        try:
            async with call_session(inside) as entered:
                if revision.setup:
                    await run_setup(revision.setup, entered, link)
                yield Trial(entered, slot.files)
        finally:
            self._free.append(slot)

    async def close(self) -> None:
        folder, in_use = self._folder, self._in_use
        self._folder, self._in_use, self._free = None, None, []
        if folder and in_use:
            in_use.release()
            await to_the_end(to_thread.run_sync(remove_folder, folder))
            with contextlib.suppress(OSError):
                folder.parent.rmdir()

    async def _take(self, repository: Path) -> _Slot:
        # The checkout that was used last is likely to differ least.
        for slot in reversed(self._free):
            if slot.files.users.top == repository:
                self._free.remove(slot)
                return slot
        if self._folder is None:
            self._parent.mkdir(parents=True, exist_ok=True)
            self._folder = real(tempfile.mkdtemp(prefix=_PREFIX, dir=self._parent))
            self._in_use = _lock(self._folder)
            self._in_use.acquire()
            (self._folder / "locked").touch()
            await to_thread.run_sync(remove_abandoned_trials, *self._parent.parent.glob("*"))
        self._made += 1
        # Some tools take the project's name from its folder.
        top = self._folder / str(self._made) / repository.name
        return _Slot(TrialCheckout(await users_checkout(repository), top), TrialDependencies(repository, top))

    async def _prepare(self, slot: _Slot, revision: Revision, scope: Scope, link: Link) -> Scope:
        files, dependencies = slot.files, slot.dependencies
        repository, checkout = files.users.top, files.checkout
        offer = await self._offer(repository)
        offer = replace(offer, included=offer.included.union(revision.borrowed))
        await to_thread.run_sync(dependencies.set_aside)
        await files.show(revision.commit)
        installs = await to_thread.run_sync(installs_for, repository, files.top, offer, scope.directory)
        await to_thread.run_sync(dependencies.bring_back, offer, (scope.access, installs))
        inside = scope_in(checkout, repository, replace(scope, session=None))
        readable = (*inside.read_paths, checkout.common_folder)
        inside = replace(inside, read_paths=readable, command_write_paths=(checkout.git_folder,))
        inside = await with_dependencies(checkout, repository, scope, inside)
        if not dependencies.is_sealed:
            # The checkout is writable also for a check that may only read.
            access = Access.WRITE if scope.access is Access.READ else scope.access
            installer = Installer(replace(inside, access=access, grants=scope.granted), link)
            for install in installs:
                try:
                    await install.run(installer)
                except MissingInstaller:
                    # A user who lacks the lock file's tool tests with what they have installed.
                    if not (install.is_catching_up or INSTALLING.search(revision.setup)):
                        raise
            await to_thread.run_sync(dependencies.seal, installer)
        if revision.borrowed:
            inside = replace(inside, variables=(*inside.variables, (AS_INSTALLED, "1")))
        return dependencies.found_by(inside)

    async def _offer(self, repository: Path) -> Offer:
        changed = (await anyio.Path(repository).stat()).st_mtime_ns
        if repository not in self._offers or self._offers[repository][0] != changed:
            self._offers[repository] = (changed, await offer_of(repository))
        return self._offers[repository][1]


def remove_abandoned_trials(*parents: Path) -> None:
    """Removes the trial checkouts that killed runs have left in their folders of worktrees."""
    for mark in (mark for parent in parents for mark in parent.glob(f"{_PREFIX}*/locked")):
        with contextlib.suppress(OSError):
            # A lock that is held raises a kind of `OSError`.
            with _lock(mark.parent):
                pass
            remove_folder(mark.parent)
            mark.parent.parent.rmdir()


def _lock(folder: Path) -> "BaseFileLock":
    from filelock import FileLock

    return FileLock(folder / "lock", blocking=False, thread_local=False)


@contextlib.contextmanager
def as_unjudged(what: str) -> Iterator[None]:
    try:
        yield
    except (GitError, OSError) as error:
        raise CallFailure(Cause.UNJUDGED, f"{what} ({error})") from error
    except CallFailure as failure:
        if failure.cause not in (Cause.WORKTREE, Cause.COMMAND):
            raise
        raise CallFailure(Cause.UNJUDGED, f"{what}. {failure.message}") from failure
