"""Puts what an agent left in a worktree on its branch, and tells whether it holds any work at all.

The commit is made with git's plumbing, so no hook, signing key or missing identity can stop it, and no
branch ever moves but the worktree's own and those that were created in it.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.access.bulk import BULK_NAMES
from mcp_workflows.workspace.git.changes import CACHE_FOLDERS
from mcp_workflows.workspace.git.checkouts import Checkout, support_folder
from mcp_workflows.workspace.git.new_branches import created_branches, note_unconfined_branches
from mcp_workflows.workspace.git.objects import differences, note_commit, tree_of
from mcp_workflows.workspace.git.ref_files import AskGit, is_on_branch, tip_in_files
from mcp_workflows.workspace.git.refs import branch_tip, changed_files, commit_message, missing_identity
from mcp_workflows.workspace.git.running import GitError, as_pattern, git, git_items
from mcp_workflows.workspace.worktrees.dependencies import DEPENDENCY_FOLDERS, edited_includes, provided_to
from mcp_workflows.workspace.worktrees.leaks import without_leaks
from mcp_workflows.workspace.worktrees.submodules import SUBMODULE_MODE, is_untouched

_WITHOUT_CACHES = [f":(exclude,glob)**/{name}/**" for name in CACHE_FOLDERS]
_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
# A build can leave any number of ignored files.
_MOST_IGNORED = 200
_INSTALLED = BULK_NAMES | {".venv", *DEPENDENCY_FOLDERS}


async def save_work(worktree: Worktree, checkout: Checkout, message: str) -> Worktree:
    """The worktree's state after saving. `kept` is false only if nothing would be lost with the worktree."""
    top = checkout.top
    clear_stale_locks(checkout, worktree.branch)
    if any((checkout.git_folder / name).exists() for name in _UNFINISHED):
        raise GitError("a merge or rebase is unfinished")
    note_unconfined_branches(checkout)
    own_files = own_files_in(top)
    repositories, edited, unwatched = await _beyond_commits(top, own_files)
    # Git would run inside a nested repository, under a config that the agent wrote.
    sparse = ["--sparse"] if (checkout.git_folder / "info/sparse-checkout").exists() else []
    await git(top, "add", "--all", *sparse, "--", *own_files, *without(repositories))
    head, notes = await _commit(worktree, checkout, message)
    head, with_secrets = await without_leaks(worktree, top, head, has_switched=bool(notes))
    changed = await changed_files(top, worktree.base, head)
    includes = await _edited_includes(worktree)
    ignored = await _ignored(top, own_files)
    has_work = head != worktree.base or bool(
        notes or edited or unwatched or ignored or with_secrets or includes
    )
    visited = "" if has_work else await git(top, "rev-list", "--walk-reflogs", "HEAD", "--")
    is_in_reflog = bool(set(visited.split()) - {head})
    return replace(
        worktree,
        kept=has_work or is_in_reflog,
        commit=head,
        changed_files=tuple(changed),
        dirty=False,
        unsaved="",
        nested=tuple(edited),
        overlooked=tuple(unwatched),
        ignored=tuple(ignored[:_MOST_IGNORED]),
        with_secrets=tuple(with_secrets),
        edited_includes=tuple(includes)[:_MOST_IGNORED],
        only_in_reflog=is_in_reflog,
        remark=" ".join(notes),
        branches=tuple(dict.fromkeys((*worktree.branches, *created_branches(top)))),
    )


async def is_unsaved(checkout: Checkout) -> bool:
    """Does the checkout hold work that is on no branch, ignored files aside?"""
    top, own_files = checkout.top, own_files_in(checkout.top)
    _, edited, unwatched = await _beyond_commits(top, own_files)
    options = ("--porcelain", "--untracked-files=all", "--ignore-submodules=all")
    return bool(
        edited
        or unwatched
        or await git(top, "status", *options, "--", *own_files)
        or await git(top, "rev-list", "-1", "HEAD", "--not", "--branches", "--")
    )


async def move_output(worktree: Worktree, folder: Path) -> bool:
    """Moves what agents left that git does not take, for a worktree that is about to be removed."""
    top = Path(worktree.path)
    files = {
        name: top / name
        for name in await _ignored(top, own_files_in(top))
        if _INSTALLED.isdisjoint(name.split("/"))
    }
    files |= await _edited_includes(worktree)

    def move() -> None:
        for name, file in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, folder / name)

    await to_thread.run_sync(move)
    return bool(files)


async def _edited_includes(worktree: Worktree) -> dict[str, Path]:
    """What `setup` made of the included files can be made again."""
    top = Path(worktree.path)
    if not provided_to(top).included:
        return {}
    ready = setup_mark(top).stat().st_mtime_ns if setup_mark(top).exists() else 0
    return await to_thread.run_sync(edited_includes, Path(worktree.repository), top, ready)


def setup_mark(top: Path) -> Path:
    """Made when the worktree's `setup` command has run."""
    return support_folder(top) / "setup"


def clear_stale_locks(checkout: Checkout, branch: str) -> None:
    """Calls use a worktree in turn, so between them a lock was left by a git that was killed."""
    for locked in (checkout.git_folder / "index", checkout.git_folder / "HEAD"):
        Path(f"{locked}.lock").unlink(missing_ok=True)
    if not (checkout.common_folder / "reftable").exists():
        (checkout.common_folder / "refs" / "heads" / f"{branch}.lock").unlink(missing_ok=True)


async def _staged_tree(top: Path, head_tree: str) -> str:
    """`git add` rewrites the line ends of a file that was committed before its rule in .gitattributes."""
    tree = await git(top, "write-tree")
    changed = await differences(top, head_tree, tree) if tree != head_tree else ()
    edited = [each for each in changed if each.old_mode == each.new_mode and each.old_mode.startswith("100")]
    untouched = await to_thread.run_sync(
        lambda: [each for each in edited if _has_bytes_of(top / each.name, each.old_blob)]
    )
    for each in untouched:
        await git(top, "update-index", "--cacheinfo", each.old_mode, each.old_blob, each.name)
    return await git(top, "write-tree") if untouched else tree


def _has_bytes_of(file: Path, blob: str) -> bool:
    if not file.is_file():
        return False
    digest = hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % file.stat().st_size)
    with file.open("rb") as data:
        return hashlib.file_digest(data, lambda: digest).hexdigest() == blob


async def _read_head(checkout: Checkout, branch: str) -> tuple[str, str]:
    """The commit of `HEAD`, and the ref that `HEAD` is on, which is mostly still `branch`."""
    with suppress(AskGit):
        if is_on_branch(checkout.git_folder, branch) and (tip := tip_in_files(checkout, branch)):
            return tip, f"refs/heads/{branch}"
    commit, head_ref = (await git(checkout.top, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD")).split()
    return commit, head_ref


async def _commit(worktree: Worktree, checkout: Checkout, message: str) -> tuple[str, list[str]]:
    """Commit the index on top of HEAD, wherever that is, and bring the worktree's branch there."""
    top, own = checkout.top, f"refs/heads/{worktree.branch}"
    head, head_ref = await _read_head(checkout, worktree.branch)
    head_tree = await tree_of(top, head)
    tree = await _staged_tree(top, head_tree)
    tip = head if head_ref == own else await branch_tip(top, worktree.branch)
    identity = await missing_identity(top) if tree != head_tree or head_ref != own else []
    where = "a detached HEAD" if head_ref == "HEAD" else head_ref.removeprefix("refs/heads/")
    on_created_branch = where in created_branches(top)
    if tree != head_tree:
        text, parent = await commit_message(top, message, head, tree), head
        head = await git(top, *identity, "commit-tree", "--no-gpg-sign", "-p", parent, "-m", text, tree)
        note_commit(top, head, tree, text, parent)
        if on_created_branch:
            await git(top, *identity, "update-ref", "--no-deref", head_ref, head, parent)
    notes = []
    if head_ref != own and head != tip:
        if not on_created_branch:
            notes.append(f"The agent switched to {where}, and the branch now continues from there.")
        if tip not in (None, worktree.base) and await git(top, "rev-list", "-1", f"{head}..{tip}"):
            earlier = f"{worktree.branch}-{str(tip)[:8]}"
            await git(top, *identity, "update-ref", "--no-deref", f"refs/heads/{earlier}", str(tip))
            notes.append(f"Its earlier commits are on {earlier}.")
    if head != tip:
        # A command could have made the branch an alias of one of the user's.
        await git(top, *identity, "update-ref", "--no-deref", own, head, tip or "")
    if head_ref != own and not on_created_branch:
        await git(top, *identity, "symbolic-ref", "HEAD", own)
    return head, notes


def own_files_in(top: Path) -> list[str]:
    return [".", *_WITHOUT_CACHES, *without(provided_to(top).names)]


def without(names: Sequence[str]) -> list[str]:
    # `git add` fails on a pathspec that plainly starts with an ignored name, even one that excludes it.
    patterns = [re.sub(r"^[\w.-]", r"[\g<0>]", as_pattern(name)) for name in names]
    return [f":(exclude,glob){pattern}{below}" for pattern in patterns for below in ("", "/**")]


async def _beyond_commits(top: Path, own_files: list[str]) -> tuple[list[str], list[str], list[str]]:
    """Where `git add` sees no changes: nested repositories, those with work, and overlooked files."""
    options = ("--stage", "-v", "--others", "--exclude-standard")
    items = await git_items(top, "ls-files", *options, "--", *own_files)
    repositories = [item[2:-1] for item in items if item.startswith("? ") and item.endswith("/")]
    edited, unwatched = list(repositories), []
    for item in items:
        # Nearly all entries are ordinary files that git watches.
        if item.startswith(("H 100", "? ")):
            continue
        details, _, name = item.partition("\t")
        tag, mode, commit, _ = details.split(" ")
        if mode == SUBMODULE_MODE and (top / name).is_dir() and any((top / name).iterdir()):
            repositories.append(name)
            if not await is_untouched(top, name, commit):
                edited.append(name)
        elif tag.islower() or (tag == "S" and os.path.lexists(top / name)):
            unwatched.append(name)
    return repositories, edited, unwatched


async def _ignored(top: Path, own_files: list[str]) -> list[str]:
    """Those that an agent left. What `setup` made can be made again."""
    names = await git_items(top, "ls-files", "--others", "--ignored", "--exclude-standard", "--", *own_files)
    if not names or not setup_mark(top).exists():
        return names
    ready = setup_mark(top).stat().st_mtime_ns
    return await to_thread.run_sync(
        lambda: [name for name in names if (top / name).lstat().st_ctime_ns >= ready]
    )
