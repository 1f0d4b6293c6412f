"""Runs the pre-commit hook that git would run for the user, on a commit that was made without it."""

import os
import shlex
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from anyio import to_thread

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Entry, Link
from mcp_workflows.domain.checks import Revision
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.workspace.access.paths import real, within
from mcp_workflows.workspace.commands.running import CommandResult
from mcp_workflows.workspace.git.answers import Answers, config_key
from mcp_workflows.workspace.git.checkouts import Checkout
from mcp_workflows.workspace.git.running import git_items
from mcp_workflows.workspace.worktrees.copying import Copier
from mcp_workflows.workspace.worktrees.setup import machines_trouble, output_of, run_step
from mcp_workflows.workspace.worktrees.trial_checkout import users_checkout
from mcp_workflows.workspace.worktrees.trials import Trial, Trials, as_unjudged

# A hook that rewrites files often fails to say so, and passes on what it wrote. One hook may undo another's
# work.
_MAX_RUNS = 3
_hook_folders: Answers[list[str]] = Answers(32)


@dataclass(frozen=True)
class HookResult:
    passed: bool
    output: str
    # The commit that was given, or a descendant that holds what the hook rewrote.
    commit: str


async def run_pre_commit_hook(
    trials: Trials, revision: Revision, parent: str, scope: Scope, link: Link
) -> HookResult:
    """The hook finds what has changed since `parent` staged. With no hook, it passes without a checkout.

    Raises `CallFailure` as `Trials.checkout` does, also if the machine keeps the hook from a verdict.
    """
    commit, output = revision.commit, ""
    with as_unjudged("The pre-commit hook could not be run"):
        users = await users_checkout(Path(revision.repository))
        if (hook := await hook_of(users)) is None:
            return HookResult(True, "", commit)
        for _ in range(_MAX_RUNS):
            async with trials.checkout(replace(revision, commit=commit), scope, link) as trial:
                await trial.files.point_head(parent)
                result = await _run(hook, users, trial, link)
                rewritten = await trial.files.with_changes("Apply what the pre-commit hook rewrote")
            commit, output = rewritten or commit, output_of(result)
            link.record(Entry("note", f"The pre-commit hook exited with code {result.code}:\n{output}"))
            if not result.code:
                return HookResult(True, output, commit)
            for denial in result.denials:
                link.denied(denial)
            if trouble := machines_trouble(result):
                raise CallFailure(Cause.UNJUDGED, f"The pre-commit hook {trouble}:\n{output}")
            if not rewritten:
                break
    return HookResult(False, output, commit)


async def hook_of(users: Checkout) -> Path | None:
    ask = partial(git_items, users.top, "config", "--type=path", "--get-all", "core.hooksPath")
    # The last value is the one with which our own git calls switch hooks off.
    *named, _ = await _hook_folders.get(config_key(users.top), ask)
    hook = (users.top / named[-1] if named else users.common_folder / "hooks") / "pre-commit"
    return hook if hook.is_file() and os.access(hook, os.X_OK) else None


async def _run(hook: Path, users: Checkout, trial: Trial, link: Link) -> CommandResult:
    top, scope = trial.files.top, trial.scope
    if hook.is_symlink() and not _is_among_files(hook, users):
        hook = hook.parent / hook.readlink()
    # Agents can plant links among the project's files, but not in the git folder or outside.
    if _is_among_files(hook, users):
        hook = Path(os.path.normpath(hook))
    else:
        hook = real(hook)
        scope = replace(scope, read_paths=(*scope.read_paths, *_folder_to_read(hook, users)))
    if _is_among_files(hook, users):
        folder, hook = hook.parent, top / hook.relative_to(users.top)
        await to_thread.run_sync(_copy_missing, folder, users.top, top)
    # The hook runs through the shell, which also runs a script that has no first line to name one.
    command = shlex.quote(scope.seen_at(hook).as_posix())
    return await run_step(command, replace(scope, directory=top), link, {"GIT_EDITOR": ":"})


def _is_among_files(path: Path, users: Checkout) -> bool:
    path = Path(os.path.normpath(path))
    return path.is_relative_to(users.top) and not path.is_relative_to(users.common_folder)


def _folder_to_read(hook: Path, users: Checkout) -> list[Path]:
    if within(hook, (users.top, users.common_folder)):
        return []
    return [hook if real(Path.home()).is_relative_to(hook.parent) else hook.parent]


def _copy_missing(folder: Path, repository: Path, top: Path) -> None:
    """Husky keeps a part of its hooks in a folder `_` that git ignores."""
    for source in (folder / "pre-commit", folder / "_", *([folder] if folder.name == "_" else [])):
        target = top / source.relative_to(repository)
        if real(source) == source and source.exists() and real(target) == target:
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir() or not target.exists():
                Copier(repository, top, source, target).copy()
