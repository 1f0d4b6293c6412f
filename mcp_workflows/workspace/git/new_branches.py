"""Lets confined commands create branches in a worktree, though they cannot move the user's.

Git writes a branch by renaming a file in `refs/heads`, and no grant allows that for new names alone. So
while such commands run, the worktree's `commondir` points to a view of the git folder: links to all of it,
except for a `refs/heads` of its own. Afterwards the new branches are taken over, and nothing else is.
"""

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from weakref import WeakValueDictionary

from anyio import Lock, to_thread

from mcp_workflows.workspace.git.checkouts import (
    Checkout,
    git_folder_alias,
    link_git_folder,
    pointer_in,
    support_folder,
)
from mcp_workflows.workspace.git.ref_files import AskGit, tips_in_files
from mcp_workflows.workspace.git.running import GitError, git

BRANCH_PREFIX = "mcp-workflows/"

_OWN_FOLDERS = ("refs/heads", "logs/refs/heads")
_COMMIT = re.compile(rb"[0-9a-f]{40}(?:[0-9a-f]{24})?\n")
_LOG_ENTRY = re.compile(r"> (\d+) [+-]\d{4}\t(.*)")
# Calls can enter one worktree at the same time.
_opening: WeakValueDictionary[Path, Lock] = WeakValueDictionary()


def view_of(top: Path) -> Path:
    return support_folder(top) / "git"


def written_in_view(top: Path) -> list[Path]:
    return [view_of(top) / name for name in _OWN_FOLDERS] if view_of(top).exists() else []


async def open_view(checkout: Checkout) -> None:
    """Does nothing if it is open. With `reftable` there is no need: all branches share one store."""
    async with _opening.setdefault(checkout.top, Lock()):
        if _is_open(checkout) or (checkout.common_folder / "reftable").exists():
            return
        try:
            tips = await to_thread.run_sync(tips_in_files, checkout, BRANCH_PREFIX)
        except AskGit:
            tips = await _tips(checkout)
        await to_thread.run_sync(_build_view, checkout, tips)
        _point(checkout, str(view_of(checkout.top)))


async def close_view(checkout: Checkout, own_branch: str, identity: list[str]) -> None:
    """Gives the repository the branches that were created or moved in the view, if they are the agent's."""
    view = view_of(checkout.top)
    if _is_open(checkout):
        before = json.loads((view / "tips.json").read_bytes())
        for name, commit in await to_thread.run_sync(lambda: list(_branches_in(view))):
            if commit != before.get(name):
                old = before.get(name, "") if name in created_branches(checkout.top) else ""
                await _take_over(checkout, name, commit, old, await _tips(checkout), own_branch, identity)
        _point(checkout, "../..")
    await to_thread.run_sync(lambda: shutil.rmtree(view, ignore_errors=True))


def created_branches(top: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        return os.fsdecode((support_folder(top) / "branches").read_bytes()).split("\n")[:-1]
    return []


def note_unconfined_branches(checkout: Checkout) -> None:
    """An unconfined `git checkout -b` leaves two entries of the same moment: the branch's and this HEAD's."""
    for moment, event in _log(checkout.git_folder / "logs/HEAD"):
        name = event.rpartition(" to ")[2]
        if event.startswith("checkout: moving from ") and not name.startswith(BRANCH_PREFIX):
            born, how = next(_log(checkout.common_folder / "logs/refs/heads" / name), (0, ""))
            if how == "branch: Created from HEAD" and 0 <= moment - born <= 1:
                _note(checkout.top, name)


async def _take_over(
    checkout: Checkout,
    name: str,
    commit: str,
    old: str,
    tips: dict[str, str],
    own_branch: str,
    identity: list[str],
) -> None:
    async def write(branch: str, expected: str) -> None:
        if tips.get(branch) != commit or branch not in created_branches(checkout.top):
            ref = f"refs/heads/{branch}"
            await _in_repository(checkout, *identity, "update-ref", "--no-deref", ref, commit, expected)
            _note(checkout.top, branch)

    try:
        # A branch called `origin/main` or `v1.0` would stand in for the user's ref of that name.
        others = (f"refs/{kind}{name}" for kind in ("", "tags/", "remotes/"))
        if name == "HEAD" or await _in_repository(checkout, "for-each-ref", "--count=1", *others):
            raise GitError(f"{name} is taken")
        await write(name, old)
    except GitError:
        # The name is somebody else's, so the commits get one beside the worktree's own branch.
        spare = f"{own_branch}-{name.replace('/', '-')}"
        await write(spare, tips.get(spare, ""))
        if await git(checkout.top, "branch", "--show-current") == name:
            await git(checkout.top, *identity, "update-ref", "--no-deref", "HEAD", commit)


async def _in_repository(checkout: Checkout, *arguments: str) -> str:
    return await git(checkout.common_folder, "--git-dir=.", *arguments)


async def _tips(checkout: Checkout) -> dict[str, str]:
    form = "--format=%(refname:lstrip=2) %(objectname)"
    lines = (await _in_repository(checkout, "for-each-ref", form, "refs/heads")).split("\n")
    return {name: commit for name, _, commit in (line.partition(" ") for line in lines if line)}


def _is_open(checkout: Checkout) -> bool:
    return pointer_in(checkout.git_folder / "commondir") == view_of(checkout.top)


def _build_view(checkout: Checkout, tips: dict[str, str]) -> None:
    common, view = git_folder_alias(checkout.top), view_of(checkout.top)
    link_git_folder(checkout)
    shutil.rmtree(view, ignore_errors=True)
    ours = BRANCH_PREFIX.rstrip("/")
    for name in _OWN_FOLDERS:
        (view / name).mkdir(parents=True)
        (view / name / ours).symlink_to(common / name / ours)
    # A collection here would go by a picture of the branches that may be old.
    (view / "gc.pid.lock").touch()
    folders = [common / name for name in ("", "refs", "logs", "logs/refs")]
    for entry in (entry for folder in folders if folder.is_dir() for entry in folder.iterdir()):
        with contextlib.suppress(FileExistsError):
            (view / entry.relative_to(common)).symlink_to(entry)
    created = created_branches(checkout.top)
    for name, commit in tips.items():
        if not name.startswith(BRANCH_PREFIX):
            file = view / "refs/heads" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(f"{commit}\n".encode())
            if name not in created:
                # So that git refuses to move it, in place of moving a copy that will be thrown away.
                Path(f"{file}.lock").touch()
    (view / "tips.json").write_bytes(json.dumps(tips).encode())


def _branches_in(view: Path) -> Iterator[tuple[str, str]]:
    heads = view / "refs/heads"
    for folder, _, files in os.walk(heads):
        for file in (Path(folder, name) for name in sorted(files) if not name.endswith(".lock")):
            if not file.is_symlink() and file.is_file() and file.stat().st_size < 100:
                name = file.relative_to(heads).as_posix()
                if _COMMIT.fullmatch(text := file.read_bytes()) and not name.startswith(BRANCH_PREFIX):
                    yield name, text.decode().strip()


def _point(checkout: Checkout, head_text: str) -> None:
    # Commands can write this folder, so the draft has a name that no link can be waiting at.
    with tempfile.NamedTemporaryFile(dir=checkout.git_folder, delete=False) as draft:
        draft.write(os.fsencode(f"{head_text}\n"))
    Path(draft.name).replace(checkout.git_folder / "commondir")


def _note(top: Path, branch: str) -> None:
    if branch not in created_branches(top):
        support_folder(top).mkdir(exist_ok=True)
        with (support_folder(top) / "branches").open("ab") as listing:
            listing.write(os.fsencode(f"{branch}\n"))


def _log(file: Path) -> Iterator[tuple[int, str]]:
    if file.is_file():
        yield from (
            (int(moment), event) for moment, event in _LOG_ENTRY.findall(os.fsdecode(file.read_bytes()))
        )
