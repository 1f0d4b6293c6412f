"""Where a call works in a worktree, and how its commands get the project's dependencies.

There are two ways. With mounts, confined commands see the worktree at the project's own path and the main
checkout's dependencies through overlays, so nothing is copied and nothing can name the main checkout's code.
Otherwise the dependencies are copied, and what names the main checkout is pointed to the worktree.
"""

import os
import sys
import threading
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from mcp_workflows.domain.access import Access, Mounts, Scope
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.access.layers import namespaces_available
from mcp_workflows.workspace.access.paths import real, within
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.commands.stores import PNPM_STORE
from mcp_workflows.workspace.git.answers import Answers
from mcp_workflows.workspace.git.checkouts import Checkout, checkout_at, git_folder_alias, support_folder
from mcp_workflows.workspace.git.new_branches import BRANCH_PREFIX, open_view, written_in_view
from mcp_workflows.workspace.git.running import failing_as, inherited_environment
from mcp_workflows.workspace.worktrees.dependencies import (
    fill_layers,
    is_filled,
    outdate_builds,
    overlays_of,
    provided_to,
)
from mcp_workflows.workspace.worktrees.pnpm_store import match_pnpm_store
from mcp_workflows.workspace.worktrees.redirects import build_folder, redirecting_variables

# Some file systems take no overlay, and only a try tells. By the folder of the worktrees and those below.
_mounts_work: Answers[bool] = Answers(256)
# Forks enter one worktree at the same time.
_filling: dict[Path, threading.Lock] = defaultdict(threading.Lock)


async def enter_worktree(worktree: Worktree, scope: Scope, *, own_shell: bool = False) -> Scope:
    """The scope for one call, command or gate in an open worktree, with its dependencies ready.

    `own_shell` is for a coding agent, whose commands we do not start.
    """
    checkout, repository = _checkout_of(worktree), Path(worktree.repository)
    with failing_as(f"The worktree {checkout.top} could not be made ready"):
        if scope.access is Access.WRITE and not own_shell and sys.platform != "win32":
            await open_view(checkout)
        inside = worktree_scope(worktree, scope)
        return await with_dependencies(checkout, repository, scope, inside, own_shell=own_shell)


async def with_dependencies(
    checkout: Checkout, repository: Path, outside: Scope, inside: Scope, *, own_shell: bool = False
) -> Scope:
    """`inside`, whose commands then find what the checkout has borrowed from `repository`."""
    top = checkout.top
    if repository == checkout.common_folder:
        # A remote worker's bare clone has no files to borrow or to mistake for the worktree's.
        return inside
    confined = outside.access is not Access.FULL and not own_shell
    mounts = await _mounts(checkout, repository, outside, inside) if confined else None
    await to_thread.run_sync(outdate_builds if mounts else _fill, repository, top)
    inherited = outside.granted.pass_env if confined else inherited_environment()
    seen_at = repository if mounts else top
    variables = redirecting_variables(_users_checkouts(checkout, repository), top, seen_at, inherited)
    store = outside.caches / Access.WRITE / PNPM_STORE if confined and outside.caches else None
    variables |= await to_thread.run_sync(match_pnpm_store, repository, top, store)
    build_folder(top).mkdir(exist_ok=True)
    inside = replace(
        inside,
        variables=tuple({**dict(inside.variables), **variables}.items()),
        command_write_paths=(*inside.command_write_paths, build_folder(top)),
    )
    if mounts:
        return replace(inside, mounts=mounts)
    # Whatever still names the main checkout's code then fails. Its dependencies may be named.
    installed = (overlay.main for overlay in overlays_of(repository, top))
    return replace(inside, hidden_from_commands=(repository,), read_paths=(*inside.read_paths, *installed))


def worktree_scope(worktree: Worktree, scope: Scope) -> Scope:
    """The same scope inside an open worktree. The main checkout can still be read, but not written."""
    checkout = _checkout_of(worktree)
    written = (*_written_by_commits(checkout, worktree.branch), *written_in_view(checkout.top))
    return replace(scope_in(checkout, Path(worktree.repository), scope), command_write_paths=written)


def scope_in(checkout: Checkout, repository: Path, scope: Scope) -> Scope:
    """The same scope in another checkout of `repository`."""
    top = checkout.top
    origin = top if scope.directory.is_relative_to(top) else repository
    directory = real(top / scope.directory.relative_to(origin)) if within(scope.directory, [origin]) else top
    if not directory.is_relative_to(top):
        raise CallFailure(Cause.WORKTREE, f"In the worktree {top}, the working folder leads to {directory}.")
    with failing_as(f"The folder {directory} could not be made"):
        # Git does not know a folder that is empty or untracked.
        directory.mkdir(parents=True, exist_ok=True)
    shared = (repository, checkout.common_folder)
    around = [root for root in scope.roots if any(at.is_relative_to(root) for at in shared)]
    main = [root for root in scope.roots if root != top and (within(root, shared) or root in around)]
    return replace(
        scope,
        directory=directory,
        roots=tuple(dict.fromkeys([top, *(root for root in scope.roots if root not in main)])),
        read_paths=tuple(dict.fromkeys((*scope.read_paths, *main, support_folder(top)))),
    )


def describe_worktree(worktree: Worktree, scope: Scope) -> str:
    """What an agent is told about the worktree in which it works."""
    if scope.mounts:
        about_paths = (
            f"Your commands and file tools also find it at the project's usual path, {worktree.repository}. "
            "The user's own checkout is hidden from you."
        )
    else:
        about_paths = (
            f"{worktree.repository} is the user's own checkout: do not change it or run tests there. "
            "Where the task names a path in it, use that path in your worktree."
        )
    lines = [f"You work in a git worktree, {worktree.path}, on the branch {worktree.branch}.", about_paths]
    if names := provided_to(Path(worktree.path)).layers:
        lines.append(f"The project's dependencies are installed ({', '.join(names[:5])}).")
    if worktree.setup:
        lines.append(f"`{worktree.setup}` has run there. Run it again if your edits outdate what it makes.")
    if scope.access is not Access.READ:
        lines.append(
            "What you leave there is committed for you, except for ignored files. A gate judges that commit "
            "in a clean checkout, so it sees no ignored file and no edit to an installed package. To change "
            "a dependency, change the manifest and its lock file with the package manager, and install."
        )
        if worktree.setup:
            lines.append(f"Before each gate, `{worktree.setup}` runs there too.")
    return " ".join(lines)


def _checkout_of(worktree: Worktree) -> Checkout:
    checkout = checkout_at(Path(worktree.path))
    if checkout is None:
        raise CallFailure(
            Cause.WORKTREE, f"{worktree.path} is no longer a worktree of {worktree.repository}."
        )
    return checkout


def _users_checkouts(checkout: Checkout, repository: Path) -> list[Path]:
    """A user who works in a worktree of their own often shares the first checkout's environment."""
    first = checkout.common_folder.parent
    return (
        [repository, first] if checkout.common_folder.name == ".git" and first != repository else [repository]
    )


def _written_by_commits(checkout: Checkout, branch: str) -> tuple[Path, ...]:
    common = checkout.common_folder
    # With `reftable`, all branches share one store.
    stores = [common / name for name in ("reftable", "lfs", "rr-cache") if (common / name).is_dir()]
    # Git locks a branch with a file beside it, so the grant is its folder, if that is one of ours.
    if branch.startswith(BRANCH_PREFIX) and common / "reftable" not in stores:
        branches = Path("refs/heads", branch).parent
        stores += [common / branches, common / "logs" / branches]
    return (checkout.git_folder, common / "objects", *stores)


def _fill(repository: Path, top: Path) -> None:
    with _filling[top]:
        fill_layers(repository, top)


async def _mounts(checkout: Checkout, repository: Path, outside: Scope, inside: Scope) -> Mounts | None:
    top = checkout.top
    # The worktree would hide these.
    needed = (
        top,
        *outside.read_paths,
        *outside.grants.write_paths,
        *filter(None, (outside.scratch, outside.caches)),
    )
    if is_filled(top) or any(repository in path.parents for path in needed) or _names_its_folder(checkout):
        return None
    if not await to_thread.run_sync(namespaces_available):
        return None
    overlays = tuple(overlays_of(repository, top))
    # In a namespace, what belongs to somebody else cannot be written through an overlay.
    if sys.platform != "linux" or not all(_is_ours(overlay.main) for overlay in overlays):
        return None
    mounts = Mounts(top, repository, checkout.common_folder, git_folder_alias(top), overlays)
    kind = (top.parent, repository, *(overlay.main for overlay in overlays))

    async def try_them() -> bool:
        try:
            await run_command("exit", replace(inside, mounts=mounts, access=Access.READ, session=None))
        except CallFailure:
            return False
        return True

    return mounts if await _mounts_work.get(kind, try_them) else None


def _is_ours(folder: Path) -> bool:
    status = folder.stat()
    return sys.platform != "win32" and (status.st_uid, status.st_gid) == (os.getuid(), os.getgid())


def _names_its_folder(checkout: Checkout) -> bool:
    """With `core.worktree` set, git works at no other path."""
    own_config = support_folder(checkout.top) / "config.worktree"
    return own_config.exists() and b"\tworktree = " in own_config.read_bytes()
