"""One git worktree and branch for an agent. It is removed only when proved to hold no work.

A step that was started is finished even if it is cancelled, and one that a kill cut short is made good
by the next `open_worktree`.
"""

import asyncio
import contextlib
import shutil
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from pathlib import Path

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.checkouts import Checkout, checkout_at, pointer_in
from mcp_workflows.workspace.git import GitError, git
from mcp_workflows.workspace.paths import real, within
from mcp_workflows.workspace.saving import branch_tip, clear_stale_locks, save_work

BRANCH_PREFIX = "mcp-workflows/"

_LOCK_POLL_SECONDS = 0.01


async def plan_worktree(directory: Path, parent: Path, name: str) -> Worktree:
    """Where the worktree will be and what it is cut from. Creates nothing."""
    branch = BRANCH_PREFIX + name
    with _failing_as(f'isolation: "worktree" needs a git repository, and none was found at {directory}'):
        top = await git(directory, "rev-parse", "--show-toplevel")
    with _failing_as(f'isolation: "worktree" starts from HEAD, so make a first commit in {top}'):
        base = await git(directory, "rev-parse", "--verify", "HEAD^{commit}")
    with _failing_as(f"{branch!r} cannot be the name of a branch"):
        await git(directory, "check-ref-format", f"refs/heads/{branch}")
    return Worktree(str(real(top)), str(real(parent) / name), branch, base)


async def open_worktree(worktree: Worktree) -> Worktree:
    """Create it, reopen it as it is, or make it again from its branch or else its base."""
    with _failing_as(f"The worktree {worktree.path} could not be opened"):
        await to_the_end(_open(worktree))
    return replace(worktree, kept=True, note="")


def worktree_scope(worktree: Worktree, scope: Scope) -> Scope:
    """The same place inside an open worktree. The main checkout can still be read, but not written."""
    top, repository = Path(worktree.path), Path(worktree.repository)
    checkout = checkout_at(top)
    if checkout is None:
        raise CallFailure(Cause.WORKTREE, f"{top} is no longer a worktree of {repository}.")
    origin = top if scope.directory.is_relative_to(top) else repository
    directory = real(top / scope.directory.relative_to(origin)) if within(scope.directory, [origin]) else top
    if not directory.is_relative_to(top):
        raise CallFailure(Cause.WORKTREE, f"In the worktree {top}, the working folder leads to {directory}.")
    with _failing_as(f"The folder {directory} could not be made"):
        # Git does not know a folder that is empty or untracked.
        directory.mkdir(parents=True, exist_ok=True)
    shared = (repository, checkout.common_folder)
    main = [root for root in scope.roots if within(root, shared) or any(within(at, [root]) for at in shared)]
    return replace(
        scope,
        directory=directory,
        roots=tuple(dict.fromkeys([top, *(root for root in scope.roots if root not in main)])),
        read_paths=(*scope.read_paths, *main),
        command_write_paths=_written_by_commits(checkout, worktree.branch),
    )


async def settle_worktree(worktree: Worktree, message: str) -> Worktree:
    """Commit what is left to its branch and list the changed files, or remove it if it is unchanged.

    Trouble goes into the note and keeps the worktree. Settling again gives the same record.
    """
    return await to_the_end(_settle(worktree, message))


def _written_by_commits(checkout: Checkout, branch: str) -> tuple[Path, ...]:
    common = checkout.common_folder
    # Git locks a branch with a file beside it, so the grant is the folder of our branches.
    branches = Path("refs/heads", branch).parent
    # With `reftable`, all branches share one store.
    stores = [common / name for name in ("reftable", "lfs", "rr-cache") if (common / name).is_dir()]
    by_file = [] if common / "reftable" in stores else [common / branches, common / "logs" / branches]
    return (checkout.git_folder, common / "objects", *by_file, *stores)


async def _open(worktree: Worktree) -> None:
    top, repository = Path(worktree.path), Path(worktree.repository)
    common = await _common_folder(worktree)
    async with _exclusively(common):
        git_folder = await asyncio.to_thread(_registration, common, top)
        if git_folder and top.exists() and not _is_half_made(git_folder):
            clear_stale_locks(
                await _intact(Checkout(top, git_folder, common), worktree.branch), worktree.branch
            )
            return
        if git_folder:
            await _delete(top, git_folder)
        if await branch_tip(repository, worktree.branch):
            start = [worktree.path, worktree.branch]
        else:
            start = ["--no-track", "-b", worktree.branch, worktree.path, worktree.base]
        await git(repository, "worktree", "add", "--no-checkout", "--lock", *start)
    # The slow part needs no lock.
    await git(top, "read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD")
    async with _exclusively(common):
        await git(repository, "worktree", "unlock", worktree.path)


def _is_half_made(git_folder: Path) -> bool:
    """Locked from the start, and the index is written last: no agent has been in it yet."""
    return (git_folder / "locked").exists() and not (git_folder / "index").exists()


async def _settle(worktree: Worktree, message: str) -> Worktree:
    top, repository = Path(worktree.path), Path(worktree.repository)
    try:
        common = await _common_folder(worktree)
        git_folder = await asyncio.to_thread(_registration, common, top)
        if git_folder and top.exists() and not _is_half_made(git_folder):
            checkout = await _intact(Checkout(top, git_folder, common), worktree.branch)
            settled = await save_work(worktree, checkout, message)
        elif top.exists() and not git_folder:
            raise GitError(f"it is not a worktree of {repository}")
        elif await branch_tip(repository, worktree.branch) not in (None, worktree.base):
            return replace(worktree, kept=True, note="Its folder is gone, but its branch holds commits.")
        else:
            settled = replace(worktree, kept=False, changed_files=(), note="")
        if not settled.kept:
            await _remove(worktree, common, git_folder)
    except (GitError, OSError) as error:
        note = f"The work could not be checked or committed, and is left in {top} as it is: {error}"
        return replace(worktree, kept=True, note=note)
    return settled


async def _remove(worktree: Worktree, common: Path, git_folder: Path | None) -> None:
    repository = Path(worktree.repository)
    async with _exclusively(common):
        if git_folder:
            await _delete(Path(worktree.path), git_folder)
        if await branch_tip(repository, worktree.branch):
            # Git refuses if the branch has moved from its base in the meantime.
            await git(
                repository, "update-ref", "--no-deref", "-d", f"refs/heads/{worktree.branch}", worktree.base
            )


async def _delete(top: Path, git_folder: Path) -> None:
    # Moved aside first: a half-deleted worktree would reopen as an agent's deletions.
    discarded = top.with_name(f".{top.name}.removed")
    await asyncio.to_thread(shutil.rmtree, discarded, ignore_errors=True)
    with contextlib.suppress(FileNotFoundError):
        top.rename(discarded)
    await asyncio.to_thread(shutil.rmtree, git_folder)
    await asyncio.to_thread(shutil.rmtree, discarded, ignore_errors=True)


async def _intact(checkout: Checkout, branch: str) -> Checkout:
    """Our git calls are not confined, so they must not follow a config or a link that a command chose."""
    git_folder = checkout.git_folder
    if (
        checkout_at(checkout.top) != checkout
        or pointer_in(git_folder / "commondir") != checkout.common_folder
    ):
        raise GitError("its link to the repository was changed")
    branch_log = real(checkout.common_folder / "logs/refs/heads") / branch
    for log in (git_folder / "logs/HEAD", branch_log):
        if real(log) != log:
            raise GitError(f"{log} leads elsewhere")
    own_config = git_folder / "config.worktree"
    if own_config.exists():
        keys = await git(checkout.common_folder, "config", "--file", str(own_config), "--name-only", "--list")
        if any(key.startswith(("filter.", "include", "core.worktree")) for key in keys.splitlines()):
            raise GitError(f"{own_config} could make git run a program or work elsewhere")
    return checkout


async def _common_folder(worktree: Worktree) -> Path:
    repository = Path(worktree.repository)
    return real(repository / await git(repository, "rev-parse", "--git-common-dir"))


def _registration(common: Path, top: Path) -> Path | None:
    """The worktree's git folder, as the repository knows it."""
    links = (common / "worktrees").glob("*/gitdir")
    return next((link.parent for link in links if pointer_in(link) == top / ".git"), None)


@contextlib.asynccontextmanager
async def _exclusively(common: Path) -> AsyncIterator[None]:
    """Among all processes. Git fails when it comes upon another worktree that is half registered."""
    from filelock import FileLock, Timeout

    lock = FileLock(common / "mcp-workflows.lock", blocking=False)
    while True:
        with contextlib.suppress(Timeout):
            lock.acquire()
            break
        await asyncio.sleep(_LOCK_POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _failing_as(explanation: str) -> Iterator[None]:
    try:
        yield
    except (GitError, OSError) as error:
        raise CallFailure(Cause.WORKTREE, f"{explanation} ({error})") from error
