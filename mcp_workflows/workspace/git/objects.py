"""Questions about commits and trees. What a full id names never changes, so each is asked once."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mcp_workflows.workspace.git.answers import Answers
from mcp_workflows.workspace.git.checkouts import checkout_at
from mcp_workflows.workspace.git.running import git, git_items

FULL_ID = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")


@dataclass(frozen=True)
class Commit:
    id: str
    tree: str
    subject: str
    # The commit's first parent, if we made the commit.
    made_on: str = ""


@dataclass(frozen=True, slots=True)
class Difference:
    name: str
    # Git's letter: A, D, M or T.
    status: str
    old_mode: str
    new_mode: str
    old_blob: str


_commits: Answers[Commit] = Answers(1024)
_differences: Answers[tuple[Difference, ...]] = Answers(64)


async def read_commit(directory: Path, name: str) -> Commit:
    async def ask() -> Commit:
        options = ("-1", "--no-show-signature", "--format=%H %T %s", "--end-of-options")
        commit, tree, subject = (await git(directory, "log", *options, f"{name}^{{commit}}", "--")).split(
            " ", 2
        )
        return Commit(commit, tree, subject)

    return await _commits.get((_store(directory), name) if FULL_ID.fullmatch(name) else None, ask)


async def tree_of(directory: Path, commit: str) -> str:
    return (await read_commit(directory, commit)).tree


def note_commit(directory: Path, commit: str, tree: str, message: str, parent: str) -> None:
    """Notes a commit that we have just made."""
    subject = " ".join(message.strip().partition("\n\n")[0].splitlines())
    _commits.keep((_store(directory), commit), Commit(commit, tree, subject, parent))


def was_made_on(directory: Path, commit: str, earlier: str) -> bool:
    """Whether we have made `commit`, step by step, on top of `earlier`."""
    store = _store(directory)
    while (known := _commits.known((store, commit))) and FULL_ID.fullmatch(commit := known.made_on):
        if commit == earlier:
            return True
    return False


async def differences(directory: Path, before: str, after: str) -> tuple[Difference, ...]:
    """The differences between two commits or trees. A moved file counts as one deleted and one added."""
    store = _store(directory)
    sides = [known.tree if (known := _commits.known((store, side))) else side for side in (before, after)]
    key = (store, *sides) if all(map(FULL_ID.fullmatch, sides)) else None
    return await _differences.get(key, partial(_ask_differences, directory, *sides))


async def _ask_differences(directory: Path, before: str, after: str) -> tuple[Difference, ...]:
    items = await git_items(directory, "diff-tree", "-r", "--no-renames", before, after)
    found = []
    for details, name in zip(items[::2], items[1::2], strict=True):
        old_mode, new_mode, old_blob, _, status = details.removeprefix(":").split()
        found.append(Difference(name, status, old_mode, new_mode, old_blob))
    return tuple(found)


def _store(directory: Path) -> Path:
    return checkout.common_folder if (checkout := checkout_at(directory)) else directory
