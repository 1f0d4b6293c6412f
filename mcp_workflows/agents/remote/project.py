"""Describes the user's checkout, so that a worker can make one like it."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Literal

from anyio import to_thread

from mcp_workflows.agents.remote.messages import Environment, Project, Pushed
from mcp_workflows.workspace.access.secrets import secrets_in
from mcp_workflows.workspace.git.running import GitError, git, git_items
from mcp_workflows.workspace.worktrees.dependencies import offer_of
from mcp_workflows.workspace.worktrees.hooks import hook_of
from mcp_workflows.workspace.worktrees.installing.python import installed_in, uv_sync_for
from mcp_workflows.workspace.worktrees.trial_checkout import users_checkout

_LOCKS_AND_MANIFESTS = (
    *("*.lock", "*.lockb", "*-lock.json", "*-lock.yaml", "npm-shrinkwrap.json", "go.sum"),
    *("package.json", "pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt"),
)


async def describe(top: Path, head: Pushed) -> Project:
    installed = sorted((await offer_of(top)).folders)
    hook_files, hooks_path = await _hook(top)
    return Project(
        re.sub(r"^\W|[^\w.-]", "_", top.name),
        head,
        await _digest_of_locks(top, head.commit),
        tuple(installed),
        await to_thread.run_sync(lambda: tuple(_environments(top, installed))),
        hook_files,
        hooks_path,
        await _identity(top),
    )


async def _digest_of_locks(top: Path, commit: str) -> str:
    digest = hashlib.blake2s()
    for entry in await git_items(top, "ls-tree", "-r", commit):
        name = re.split(r"[\t/]", entry)[-1]
        if any(fnmatch(name, pattern) for pattern in _LOCKS_AND_MANIFESTS):
            digest.update(entry.encode(errors="replace"))
    return digest.hexdigest()


def _environments(top: Path, folders: list[str]) -> Iterator[Environment]:
    """Goes by what is installed, as no lock file says which extras and tools the user chose."""
    for folder in (name for name in folders if (top / name / "pyvenv.cfg").exists()):
        installed = installed_in(top / folder)
        # A part such as "+cpu" names a build that only some index has.
        packages = (
            f"{name}=={version.partition('+')[0]}"
            for name, version in installed.versions.items()
            if not installed.is_local(name)
        )
        own = (each.relative_to(top).as_posix() for each in installed.sources() if each.is_relative_to(top))
        sync = tuple(uv_sync_for(top, PurePosixPath(folder)))
        yield Environment(folder, tuple(sorted(packages)), tuple(sorted(own)), sync)


async def _hook(top: Path) -> tuple[dict[str, str], str]:
    users = await users_checkout(top)
    if (hook := await hook_of(users)) is None:
        return {}, ""
    mask = (await secrets_in(top)).mask
    if not hook.is_relative_to(top) or hook.is_relative_to(users.common_folder) or ".." in hook.parts:
        return {".git/hooks/pre-commit": mask(hook.read_text("utf-8", "replace"))}, ""
    # Husky keeps a part of its hooks in a folder that git ignores.
    folder = hook.parent.relative_to(top).as_posix()
    untracked = await git_items(top, "ls-files", "--others", "--", f":(literal){folder}/_", str(hook))
    if hook.parent.name == "_":
        untracked = await git_items(top, "ls-files", "--others", "--", f":(literal){folder}")
    files = (name for name in untracked if not (top / name).is_symlink())
    return {name: mask((top / name).read_text("utf-8", "replace")) for name in files}, folder


async def _identity(top: Path) -> dict[Literal["user.name", "user.email"], str]:
    with suppress(GitError):
        name, email = await git(top, "config", "user.name"), await git(top, "config", "user.email")
        return {"user.name": name, "user.email": email}
    return {}
