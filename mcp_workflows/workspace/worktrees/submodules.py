"""Checks out a worktree's submodules from the main checkout's copies, with no network.

Their git folders lie in the worktree's support folder. Confined commands cannot write a config there, so we
can run git on them.
"""

import contextlib
import hashlib
import os
import shutil
import sys
from pathlib import Path

from anyio import to_thread

from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.git.checkouts import Checkout, git_folder_alias, link_git_folder, support_folder
from mcp_workflows.workspace.git.running import GitError, git, git_items

SUBMODULE_MODE = "160000"


async def check_out_submodules(repository: Path, checkout: Checkout, inside: str = "") -> None:
    """Brings each to the commit that the index names. One that the main checkout lacks stays empty."""
    top = checkout.top
    for name, commit in await _submodules(top, inside):
        source, destination, own = repository / name, top / name, _git_folder(top, name)
        if not (source / ".git").exists() or not destination.is_dir() or real(destination) != destination:
            continue
        if not (own / "index").exists():
            if any(entry.name != ".git" for entry in destination.iterdir()) and not own.exists():
                continue
            await _borrow_objects(source, own, checkout)
        try:
            await _git(top, name, "cat-file", "-e", commit)
        except GitError:
            # Another version of it would let tests pass that should not.
            await to_thread.run_sync(shutil.rmtree, destination)
            destination.mkdir()
            continue
        await _git(top, name, "checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", commit)
        (destination / ".git").unlink(missing_ok=True)
        (destination / ".git").write_bytes(os.fsencode(f"gitdir: {own}\n"))
        await check_out_submodules(repository, checkout, name)


async def clean_submodules(top: Path, inside: str = "") -> None:
    """Removes what commands have added to the submodules. Git cleans no submodule, not even an empty one."""
    for name, _ in await _submodules(top, inside):
        destination = top / name
        if real(destination) != destination or not destination.is_dir():
            continue
        if (_git_folder(top, name) / "index").exists():
            await _git(top, name, "clean", "--quiet", "--force", "--force", "-dx")
            await clean_submodules(top, name)
        else:
            await to_thread.run_sync(shutil.rmtree, destination)
            destination.mkdir()


async def is_untouched(top: Path, name: str, commit: str) -> bool:
    """Is it one that we checked out, still at `commit` and with no edits?"""
    if not (_git_folder(top, name) / "index").exists():
        return False
    status = await _git(top, name, "status", "--porcelain", "--ignore-submodules=all")
    if any("__pycache__/" not in line for line in status.splitlines()):
        return False
    for inner, inner_commit in await _submodules(top, name):
        if any((top / inner).glob("*")) and not await is_untouched(top, inner, inner_commit):
            return False
    return await _git(top, name, "rev-parse", "HEAD") == commit


async def _submodules(top: Path, inside: str) -> list[tuple[str, str]]:
    if not (top / inside / ".gitmodules").exists():
        return []
    if inside:
        items = (await _git(top, inside, "ls-files", "-z", "--stage")).split("\0")
    else:
        items = await git_items(top, "ls-files", "--stage")
    links = (item.split("\t", 1) for item in items if item.startswith(SUBMODULE_MODE))
    return [(Path(inside, name).as_posix(), details.split()[1]) for details, name in links]


async def _borrow_objects(source: Path, own: Path, checkout: Checkout) -> None:
    found = await git(source, "rev-parse", "--show-object-format", "--git-common-dir")
    object_format, _, folder = found.partition("\n")
    original = real(source / folder)
    own.mkdir(parents=True, exist_ok=True)
    await git(own, "init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
    await git(own, "--git-dir=.", "config", "core.bare", "false")
    if original.is_relative_to(checkout.common_folder):
        # Only Linux mounts worktrees, and Windows may not be allowed to make links.
        if sys.platform == "linux":
            link_git_folder(checkout)
            original = git_folder_alias(checkout.top) / original.relative_to(checkout.common_folder)
        (own / "objects/info/alternates").write_bytes(os.fsencode(f"{original / 'objects'}\n"))
    else:
        # It lies among the main checkout's files, which commands in a worktree do not see.
        objects = original / "objects"
        await to_thread.run_sync(lambda: shutil.copytree(objects, own / "objects", dirs_exist_ok=True))
    with contextlib.suppress(FileNotFoundError):
        shutil.copyfile(original / "shallow", own / "shallow")


async def _git(top: Path, name: str, *arguments: str) -> str:
    return await git(top / name, f"--git-dir={_git_folder(top, name)}", "--work-tree=.", *arguments)


def _git_folder(top: Path, name: str) -> Path:
    return support_folder(top) / "modules" / hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
