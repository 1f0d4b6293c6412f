"""One git worktree and branch for an agent. It is removed only when proved to hold no work.

A step that was started is finished even if it is cancelled, and one that a kill cut short is made good
by the next `open_worktree`.
"""

import contextlib
import shutil
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

import anyio
from anyio import to_thread

from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.worktree import WORKING_TREE, Worktree
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.commands.caches import remove_folder
from mcp_workflows.workspace.git.answers import Answers, config_key
from mcp_workflows.workspace.git.checkouts import (
    Checkout,
    checkout_at,
    find_checkout,
    pointer_in,
    support_folder,
)
from mcp_workflows.workspace.git.new_branches import BRANCH_PREFIX, close_view, view_of
from mcp_workflows.workspace.git.objects import FULL_ID, read_commit
from mcp_workflows.workspace.git.ref_files import is_plain_name
from mcp_workflows.workspace.git.refs import (
    OUR_IDENTITY,
    branch_tip,
    changed_files,
    checked_out_at,
    common_folder,
)
from mcp_workflows.workspace.git.running import GitError, failing_as, git, git_items
from mcp_workflows.workspace.git.uncommitted import carried_by, commit_without_secrets, own_paths
from mcp_workflows.workspace.worktrees.dependencies import provide
from mcp_workflows.workspace.worktrees.saving import (
    clear_stale_locks,
    is_unsaved,
    save_work,
    setup_mark,
)
from mcp_workflows.workspace.worktrees.spares import Spares, check_out
from mcp_workflows.workspace.worktrees.submodules import check_out_submodules

_BEING_MADE = "being made by mcp-workflows"
_LOCK_POLL_SECONDS = 0.01
# FAT keeps times to two seconds.
_LONGEST_TICK_SECONDS = 2
_tops: Answers[Path] = Answers(64)
_turns: WeakValueDictionary[Path, anyio.Lock] = WeakValueDictionary()


async def plan_worktree(
    directory: Path, parent: Path, name: str, *, base: str | None = None, branch: str | None = None
) -> Worktree:
    """Where the worktree will be and what it is cut from. Creates no folder and no branch.

    `base` is a git ref, a commit or "working-tree".
    """
    with failing_as(f"A worktree needs a git repository, and none was found at {directory}"):
        top = await _top_of(directory)
    own_branch = BRANCH_PREFIX + name if branch is None else branch
    with failing_as(f"{own_branch!r} cannot be the name of a branch"):
        if not is_plain_name(own_branch):
            await git(top, "check-ref-format", f"refs/heads/{own_branch}")
        if own_branch.startswith("-") or own_branch in ("HEAD", "@"):
            raise GitError("git would take it for something else")
    planned = Worktree(str(top), str(real(parent) / name), own_branch)
    commit, secret_files = await _base_commit(top, base), list[str]()
    if base == WORKING_TREE:
        with failing_as(f"The uncommitted work in {top} could not be read"):
            closed = [*own_paths(), real(parent)]
            _, commit, secret_files = await commit_without_secrets(top, real(directory), closed)
    planned = replace(planned, secret_files=tuple(secret_files))
    with failing_as(f"The base {commit} could not be read"):
        return replace(planned, base=commit, carried=tuple(await carried_by(top, commit)) if base else ())


async def _top_of(directory: Path) -> Path:
    async def ask() -> Path:
        return real(await git(directory, "rev-parse", "--show-toplevel"))

    checkout = find_checkout(directory)
    return await _tops.get(checkout and config_key(directory, directory, checkout), ask)


async def _base_commit(top: Path, base: str | None) -> str:
    if base is not None and base != WORKING_TREE:
        with failing_as(f'The base {base!r} is no worktree, git ref or commit, nor "{WORKING_TREE}"'):
            if FULL_ID.fullmatch(base):
                return (await read_commit(top, base)).id
            found = await git(top, "rev-parse", "--verify", "--end-of-options", base)
            if found.startswith("^"):
                raise GitError("it excludes a commit")
            return await git(top, "rev-parse", "--verify", f"{found}^{{commit}}")
    with failing_as(f"A worktree starts from HEAD, so make a first commit in {top}"):
        return await git(top, "rev-parse", "--verify", "HEAD^{commit}")


async def open_worktree(worktree: Worktree, spares: Spares | None = None) -> Worktree:
    """Create it, reopen it as it is, or make it again from its branch, its last commit or its base."""
    with failing_as(f"The worktree {worktree.path} could not be opened"):
        await to_the_end(_open(worktree, spares))
    return replace(worktree, kept=True)


def has_setup(worktree: Worktree) -> bool:
    """Has the worktree's `setup` command run since the folder was made?"""
    return setup_mark(Path(worktree.path)).exists()


def note_setup(worktree: Worktree) -> None:
    """Blocks until the clock of files ticks, so that the mark is later than all that `setup` wrote."""
    mark = setup_mark(Path(worktree.path))
    with failing_as(f"The set-up of {worktree.path} could not be noted"):
        mark.touch()
        first, deadline = mark.stat().st_mtime_ns, time.monotonic() + _LONGEST_TICK_SECONDS
        while mark.stat().st_mtime_ns == first and time.monotonic() < deadline:
            time.sleep(0.001)
            mark.touch()


async def settle_worktree(
    worktree: Worktree, message: str, *, keep: bool = False, spares: Spares | None = None
) -> Worktree:
    """Commit what is left to its branch and list the changed files, or remove it if it is unchanged.

    With `keep`, an unchanged worktree stays with its set-up, for later calls. Trouble goes into the note and
    keeps the worktree. Settling again gives the same result.
    """
    return await to_the_end(_settle(worktree, message, keep, spares))


async def remove_worktree(worktree: Worktree, *, branch: bool = False, spares: Spares | None = None) -> None:
    """Removes its folder, whatever that holds. With `branch` that goes too, unless it is checked out."""
    with failing_as(f"The worktree {worktree.path} could not be removed"):
        common = await common_folder(Path(worktree.repository))
        tip = await branch_tip(Path(worktree.repository), worktree.branch) if branch else None
        await to_the_end(_remove(worktree, common, tip, spares))


def remove_leftovers(parent: Path) -> None:
    """Removes what we kept beside worktrees that the user has removed, and then the folder if it is empty."""
    for support in parent.glob(support_folder(parent / "*").name):
        if not (parent / support.stem.removeprefix(".")).exists():
            remove_folder(support)
    with contextlib.suppress(OSError):
        parent.rmdir()


async def has_uncommitted_work(worktree: Worktree) -> bool:
    """Would anything but ignored files be lost with its folder? For one that no run is using."""
    top = Path(worktree.path)
    if not top.exists():
        return False
    with failing_as(f"The worktree {top} could not be checked"):
        return await is_unsaved(await _take_back(worktree))


async def move_worktree(worktree: Worktree, commit: str) -> Worktree:
    """Brings a saved worktree and its branch to a commit that was built on its work."""
    with failing_as(f"The worktree {worktree.path} could not be brought up to date"):
        await _open(worktree)
        top = Path(worktree.path)
        await git(top, *OUR_IDENTITY, "reset", "--quiet", "--hard", "--no-recurse-submodules", commit)
        await check_out_submodules(Path(worktree.repository), await _take_back(worktree))
        # What was built from the earlier commit would pass for this one's.
        setup_mark(top).unlink(missing_ok=True)
        changed = await changed_files(top, worktree.base, commit)
    return replace(worktree, kept=True, commit=commit, changed_files=tuple(changed))


async def _open(worktree: Worktree, spares: Spares | None = None) -> None:
    top, repository, began = Path(worktree.path), Path(worktree.repository), time.perf_counter()
    common = await common_folder(Path(worktree.repository))
    async with _exclusively(common):
        git_folder = _registration(common, top)
        is_whole = git_folder and top.exists() and not _is_half_made(git_folder)
        if not git_folder or not is_whole:
            git_folder = await _register(worktree, common, git_folder)
    checkout = Checkout(top, git_folder, common)
    support_folder(top).mkdir(exist_ok=True)
    if is_whole:
        await _take_back(worktree)
        return
    # The slow part needs no lock.
    await _pin_to_folder(checkout)
    await check_out(checkout, spares)
    await check_out_submodules(repository, checkout)
    await provide(repository, top, own_paths(), worktree.secret_files, began)
    # As `git worktree unlock` does.
    (git_folder / "locked").unlink()


async def _register(worktree: Worktree, common: Path, half_made: Path | None) -> Path:
    top, repository = Path(worktree.path), Path(worktree.repository)
    await to_thread.run_sync(_delete, top, half_made)
    if await branch_tip(repository, worktree.branch):
        start = [worktree.path, worktree.branch]
    else:
        # Calls that are replayed count on its work, even if the branch was deleted after a merge.
        start = ["--no-track", "-b", worktree.branch, worktree.path, worktree.commit or worktree.base]
    await git(repository, "worktree", "add", "--no-checkout", "--lock", "--reason", _BEING_MADE, *start)
    checkout = checkout_at(top)
    if checkout is None or checkout.common_folder != common:
        raise GitError("git did not link it to the repository")
    return checkout.git_folder


async def _pin_to_folder(checkout: Checkout) -> None:
    """With `extensions.worktreeConfig`, a new worktree inherits what the config says of the main one.

    In a submodule, that would make git take the git folder for the checkout.
    """
    top, own_config = checkout.top, checkout.git_folder / "config.worktree"
    if not await _is_its_top(checkout):
        for setting in (("core.bare", "false"), ("core.worktree", str(top))):
            if not await _is_its_top(checkout):
                await git(top.parent, "config", "--file", str(own_config), *setting)
        if not await _is_its_top(checkout):
            raise GitError("the repository's config makes git work in another folder")
    if own_config.exists():
        shutil.copyfile(own_config, support_folder(top) / own_config.name)
    # git-crypt looks for its keys in each checkout's own git folder.
    if (keys := checkout.common_folder / "git-crypt").is_dir():
        shutil.copytree(keys, checkout.git_folder / keys.name)


async def _is_its_top(checkout: Checkout) -> bool:
    top = checkout.top
    # Without that extension, git heeds neither `core.bare` nor `core.worktree` in a linked worktree.
    if b"worktreeconfig" not in (checkout.common_folder / "config").read_bytes().lower():
        return True
    try:
        return real(await git(top, "rev-parse", "--show-toplevel")) == top
    except GitError as error:
        if error.code is None:
            raise
        return False


def _is_half_made(git_folder: Path) -> bool:
    """It is locked from the start until it is ready: no agent has been in it yet."""
    lock = git_folder / "locked"
    if not lock.is_file():
        return False
    if not (git_folder / "index").exists():
        return True
    return lock.read_bytes().strip() == _BEING_MADE.encode()


async def _settle(worktree: Worktree, message: str, keep: bool, spares: Spares | None) -> Worktree:
    top, repository = Path(worktree.path), Path(worktree.repository)
    try:
        common = await common_folder(Path(worktree.repository))
        git_folder = _registration(common, top)
        if git_folder and top.exists() and not _is_half_made(git_folder):
            settled = await save_work(worktree, await _take_back(worktree), message)
            if keep:
                return replace(settled, kept=True)
        elif top.exists() and not git_folder:
            raise GitError(f"it is not a worktree of {repository}")
        elif (tip := await branch_tip(repository, worktree.branch)) and tip != worktree.base:
            changed = tuple(await changed_files(repository, worktree.base, tip))
            remark = "" if worktree.is_target else "Its folder is gone, but its branch holds commits."
            return replace(_emptied(worktree), kept=True, commit=tip, changed_files=changed, remark=remark)
        else:
            settled = replace(_emptied(worktree), kept=False, commit=worktree.base, changed_files=())
        if not (settled.kept or keep):
            # Git refuses if the branch has moved from its base in the meantime.
            await _remove(worktree, common, worktree.base, spares)
    except (GitError, OSError) as error:
        return replace(worktree, kept=True, unsaved=str(error))
    return settled


def _emptied(worktree: Worktree) -> Worktree:
    """The worktree's state once its folder is gone."""
    return replace(worktree, dirty=False, unsaved="", nested=(), overlooked=(), ignored=(), remark="")


async def _remove(worktree: Worktree, common: Path, branch_at: str | None, spares: Spares | None) -> None:
    top, repository, branch = Path(worktree.path), Path(worktree.repository), worktree.branch
    async with _exclusively(common):
        await to_thread.run_sync(_delete, top, _registration(common, top), spares)
        if (
            branch_at
            and await branch_tip(repository, branch)
            and not await checked_out_at(repository, branch)
        ):
            await git(repository, "update-ref", "--no-deref", "-d", f"refs/heads/{branch}", branch_at)


def _delete(top: Path, git_folder: Path | None, spares: Spares | None = None) -> None:
    """A folder that git does not know as a worktree is left alone."""
    # Moved aside first: a half-deleted worktree would reopen as an agent's deletions.
    discarded = top.with_name(f".{top.name}.removed")
    remove_folder(discarded)
    if git_folder:
        with contextlib.suppress(FileNotFoundError):
            top.rename(discarded)
            if spares:
                spares.keep(git_folder.parent.parent, top, discarded)
    for folder in filter(None, (git_folder, discarded, support_folder(top))):
        remove_folder(folder)


async def _take_back(worktree: Worktree) -> Checkout:
    """Makes it safe and ready for our own git calls, after commands have run in it.

    Those calls are not confined, so they must not follow a config or a link that a command chose.
    """
    top, common = Path(worktree.path), await common_folder(Path(worktree.repository))
    checkout = checkout_at(top)
    if (
        checkout is None
        or checkout.common_folder != common
        or pointer_in(checkout.git_folder / "commondir") not in (common, view_of(top))
    ):
        raise GitError("its link to the repository was changed")
    branch_log = real(common / "logs/refs/heads") / worktree.branch
    for log in (checkout.git_folder / "logs/HEAD", branch_log):
        if real(log) != log:
            raise GitError(f"{log} leads elsewhere")
    own_config = checkout.git_folder / "config.worktree"
    if await _risky_settings(own_config) - await _risky_settings(support_folder(top) / own_config.name):
        raise GitError(f"{own_config} could make git run a program or work elsewhere")
    clear_stale_locks(checkout, worktree.branch)
    if view_of(top).exists():
        await close_view(checkout, worktree.branch, OUR_IDENTITY)
    if not await _is_its_top(checkout):
        raise GitError("the repository's config makes git work in another folder")
    return checkout


async def _risky_settings(config: Path) -> set[str]:
    if not config.exists():
        return set()
    settings = await git_items(Path(config.anchor), "config", "--file", str(config), "--list")
    return {
        setting
        for setting in settings
        if setting.startswith(("filter.", "merge.", "include", "core.worktree"))
    }


def _registration(common: Path, top: Path) -> Path | None:
    """The worktree's git folder, as the repository knows it."""
    if (checkout := checkout_at(top)) and checkout.git_folder.parent == common / "worktrees":
        return checkout.git_folder
    # The worktree's folder may be gone. Git names a registration after the folder, with a number if that is
    # taken.
    links = (common / "worktrees").glob(f"{top.name if top.name.isalnum() else ''}*/gitdir")
    return next((link.parent for link in links if pointer_in(link) == top / ".git"), None)


@contextlib.asynccontextmanager
async def _exclusively(common: Path) -> AsyncIterator[None]:
    """Among all processes. Git fails when it comes upon another worktree that is half registered."""
    from filelock import FileLock, Timeout

    # Only one task of this process waits for other processes.
    async with _turns.setdefault(common, anyio.Lock()):
        lock = FileLock(common / "mcp-workflows.lock", blocking=False)
        while True:
            with contextlib.suppress(Timeout):
                lock.acquire()
                break
            await anyio.sleep(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            lock.release()
