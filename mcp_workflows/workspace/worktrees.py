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
from mcp_workflows.domain.worktree import WORKING_TREE, Worktree
from mcp_workflows.workspace.checkouts import Checkout, checkout_at, pointer_in, support_folder
from mcp_workflows.workspace.git import GitError, git
from mcp_workflows.workspace.paths import real, within
from mcp_workflows.workspace.saving import UNSAVED, branch_tip, changed_files, clear_stale_locks, save_work
from mcp_workflows.workspace.uncommitted import commit_working_tree, own_paths

BRANCH_PREFIX = "mcp-workflows/"

_LOCK_POLL_SECONDS = 0.01


async def plan_worktree(
    directory: Path, parent: Path, name: str, *, base: str | None = None, branch: str | None = None
) -> Worktree:
    """Where the worktree will be and what it is cut from. Creates no folder and no branch.

    `base` is a git ref, a commit or "working-tree". A `branch` that is given must be new.
    """
    with failing_as(f"A worktree needs a git repository, and none was found at {directory}"):
        top = real(await git(directory, "rev-parse", "--show-toplevel"))
    own_branch = BRANCH_PREFIX + name if branch is None else branch
    with failing_as(f"{own_branch!r} cannot be the name of a branch"):
        await git(top, "check-ref-format", f"refs/heads/{own_branch}")
        if own_branch.startswith("-") or own_branch in ("HEAD", "@"):
            raise GitError("git would take it for something else")
    if branch is not None:
        await _check_new(top, branch)
    planned = Worktree(str(top), str(real(parent) / name), own_branch)
    if base not in (None, WORKING_TREE):
        with failing_as(f'The base {base!r} is no worktree, git ref or commit, nor "{WORKING_TREE}"'):
            found = await git(top, "rev-parse", "--verify", "--end-of-options", str(base))
            return replace(planned, base=await git(top, "rev-parse", "--verify", f"{found}^{{commit}}"))
    with failing_as(f"A worktree starts from HEAD, so make a first commit in {top}"):
        head = await git(top, "rev-parse", "--verify", "HEAD^{commit}")
    if base is None:
        return replace(planned, base=head)
    with failing_as(f"The uncommitted work in {top} could not be read"):
        head, commit = await commit_working_tree(top, real(directory), [*own_paths(), real(parent)])
        return replace(planned, base=commit, carried=tuple(await changed_files(top, head, commit)))


async def _check_new(top: Path, branch: str) -> None:
    with failing_as(f"The branches of {top} could not be listed"):
        names = await git(top, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
    for name in names.split():
        if name == branch:
            raise CallFailure(
                Cause.WORKTREE, f"The branch {branch} exists, and this run did not make it. Name a new one."
            )
        if name.startswith(f"{branch}/") or branch.startswith(f"{name}/"):
            raise CallFailure(
                Cause.WORKTREE, f"Git cannot have a branch {branch} beside {name}. Name another."
            )


async def open_worktree(worktree: Worktree) -> Worktree:
    """Create it, reopen it as it is, or make it again from its branch or else its base."""
    with failing_as(f"The worktree {worktree.path} could not be opened"):
        await to_the_end(_open(worktree))
    return replace(worktree, kept=True, note="")


def has_setup(worktree: Worktree) -> bool:
    """Has its `setup` command run since the folder was made?"""
    return (support_folder(Path(worktree.path)) / "setup").exists()


def note_setup(worktree: Worktree) -> None:
    support = support_folder(Path(worktree.path))
    with failing_as(f"{support} could not be written"):
        support.mkdir(exist_ok=True)
        (support / "setup").touch()


async def enter_worktree(worktree: Worktree, scope: Scope, *, own_shell: bool = False) -> Scope:
    """The scope for one call, command or gate in an open worktree, with its dependencies ready.

    `own_shell` is for a coding agent, whose commands we do not start.
    """
    return worktree_scope(worktree, scope)


def describe_worktree(worktree: Worktree, scope: Scope) -> str:
    """What an agent is told about the place where it works."""
    return (
        f"You work in a git worktree of your own, {worktree.path}, on the branch {worktree.branch}. "
        f"The user's checkout, {worktree.repository}, is not yours to change: "
        "where a task names a path in it, use that path in your worktree. Your work is committed for you."
    )


async def check_out(worktree: Worktree, commit: str) -> None:
    """Shows `commit` there for a trial. Until `return_to_branch`, nothing in the folder counts as work."""
    top = Path(worktree.path)
    support_folder(top).mkdir(exist_ok=True)
    (support_folder(top) / "trial").touch()
    await git(top, "update-ref", "--no-deref", "HEAD", commit)
    await git(top, "reset", "--quiet", "--hard", "--no-recurse-submodules")
    await git(top, "clean", "--quiet", "--force", "-d")


async def return_to_branch(worktree: Worktree) -> None:
    top = Path(worktree.path)
    if (support_folder(top) / "trial").exists():
        await check_out(worktree, f"refs/heads/{worktree.branch}")
        await git(top, "symbolic-ref", "HEAD", f"refs/heads/{worktree.branch}")
        (support_folder(top) / "trial").unlink()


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
    with failing_as(f"The folder {directory} could not be made"):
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


async def settle_worktree(worktree: Worktree, message: str, *, keep: bool = False) -> Worktree:
    """Commit what is left to its branch and list the changed files, or remove it if it is unchanged.

    With `keep`, an unchanged one stays in place with its set-up, for later calls.
    Trouble goes into the note and keeps the worktree. Settling again gives the same record.
    """
    return await to_the_end(_settle(worktree, message, keep))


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


async def _settle(worktree: Worktree, message: str, keep: bool) -> Worktree:
    top, repository = Path(worktree.path), Path(worktree.repository)
    try:
        common = await _common_folder(worktree)
        git_folder = await asyncio.to_thread(_registration, common, top)
        if git_folder and top.exists() and not _is_half_made(git_folder):
            checkout = await _intact(Checkout(top, git_folder, common), worktree.branch)
            await return_to_branch(worktree)
            settled = await save_work(worktree, checkout, message)
            if keep:
                return replace(settled, kept=True)
        elif top.exists() and not git_folder:
            raise GitError(f"it is not a worktree of {repository}")
        elif await branch_tip(repository, worktree.branch) not in (None, worktree.base):
            return replace(worktree, kept=True, note="Its folder is gone, but its branch holds commits.")
        else:
            settled = replace(worktree, kept=False, commit=worktree.base, changed_files=(), note="")
        if not settled.kept:
            await _remove(worktree, common, git_folder)
    except (GitError, OSError) as error:
        note = f"{UNSAVED}, and is left in {top} as it is: {error}"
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
    await asyncio.to_thread(shutil.rmtree, support_folder(top), ignore_errors=True)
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
def failing_as(explanation: str) -> Iterator[None]:
    try:
        yield
    except (GitError, OSError) as error:
        raise CallFailure(Cause.WORKTREE, f"{explanation} ({error})") from error
