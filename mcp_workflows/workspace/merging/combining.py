"""Merges two commits without a checkout, and makes the commits that land."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mcp_workflows.workspace.git.objects import FULL_ID, note_commit
from mcp_workflows.workspace.git.refs import OUR_IDENTITY, is_ancestor
from mcp_workflows.workspace.git.running import GitError, git, git_items

# With the common ancestor shown, a conflict tells whether both sides only added lines.
_SETTINGS = ("-c", "merge.conflictStyle=diff3", "-c", "rerere.enabled=false", "-c", "core.splitIndex=false")
# In git's index, stage 1 is the common ancestor, 2 is the branch and 3 is the incoming side.
_KINDS_OF_CONFLICT = {
    "123": "both sides changed it",
    "23": "both sides added it",
    "12": "the incoming side deleted or moved it, and the other changed it",
    "13": "the incoming side changed it, and the other deleted or moved it",
}
# Git's exit codes: for a conflict, and for an option that it does not know.
_CONFLICTED, _BAD_USAGE = 1, 129


@dataclass(frozen=True)
class Combination:
    """A merged tree. Its conflicted text files hold git's markers."""

    # Empty if git would not even try, as with histories that have nothing in common.
    tree: str
    # The stages that git has of each conflicted file, such as "123".
    conflicts: Mapping[str, str] = field(default_factory=dict)
    error: str = ""

    @property
    def is_clean(self) -> bool:
        return not (self.conflicts or self.error)

    @property
    def account(self) -> str:
        """A deleted or binary file has no markers to show what happened."""
        kinds = {
            name: _KINDS_OF_CONFLICT.get(stages, "the two sides moved it or its folder differently")
            for name, stages in self.conflicts.items()
        }
        return "\n".join(f"Conflict in {name}: {kind}." for name, kind in kinds.items()) or self.error


async def combine(repository: Path, ours: str, theirs: str) -> Combination:
    try:
        options = ("--write-tree", "--no-messages", "-z")
        return Combination(
            (await git(repository, *_SETTINGS, "merge-tree", *options, ours, theirs)).strip("\0")
        )
    except GitError as error:
        if error.code == _BAD_USAGE:
            return await combine_in_index(repository, ours, theirs)
        if error.code != _CONFLICTED or not error.output:
            return Combination("", error=str(error))
        tree, *unmerged = filter(None, error.output.split("\0"))
        return Combination(tree, _stages(unmerged), "" if unmerged else "Git could not merge the folders.")


async def as_if_built_on(repository: Path, head: str, base: str) -> str:
    """A commit with the files of `head` and `base` in its history, so that a merge starts from `base`."""
    if base == head or await is_ancestor(repository, base, head):
        return head
    return await commit_tree(repository, f"{head}^{{tree}}", (head, base), "Temporary")


async def combine_in_index(repository: Path, ours: str, theirs: str) -> Combination:
    """For git before 2.38, whose `merge-tree` writes no tree. Only the files that are merged are written."""
    with tempfile.TemporaryDirectory(prefix="mcp-workflows-") as folder:
        (files := Path(folder, "files")).mkdir()
        git_folder = await git(repository, "rev-parse", "--absolute-git-dir")
        env = {
            "GIT_DIR": git_folder,
            "GIT_WORK_TREE": str(files),
            "GIT_INDEX_FILE": str(Path(folder, "index")),
        }
        try:
            bases = (await git(repository, "merge-base", "--all", ours, theirs)).split()
            await git(files, *_SETTINGS, "read-tree", ours, env=env)
            await git(files, *_SETTINGS, "merge-recursive", *bases, "--", ours, theirs, env=env)
            conflicts = {}
        except GitError as error:
            unmerged = await git(files, "ls-files", "-z", "--unmerged", env=env)
            if not (conflicts := _stages(unmerged.split("\0")[:-1])):
                return Combination("", error=str(error))
            for name, stages in conflicts.items():
                # Git leaves the branch's own version as it is, and here that was never written.
                if "2" in stages and not os.path.lexists(files / name):
                    await git(files, "checkout-index", "--stage=2", "--", name, env=env)
            await git(files, *_SETTINGS, "update-index", "--add", "--remove", "--", *conflicts, env=env)
        return Combination(await git(files, *_SETTINGS, "write-tree", env=env), conflicts)


def _stages(unmerged: Sequence[str]) -> dict[str, str]:
    stages: dict[str, str] = {}
    for item in unmerged:
        details, _, name = item.partition("\t")
        stages[name] = stages.get(name, "") + details[-1]
    return stages


async def entries_of(repository: Path, tree: str, names: Sequence[str]) -> dict[str, str]:
    """The mode and the object of each of those files that the tree has, as "100644 abc"."""
    literal = [f":(top,literal){name}" for name in names]
    items = await git_items(repository, "ls-tree", "-r", tree, "--", *literal) if names else []
    entries = (item.partition("\t") for item in items)
    return {name: " ".join(details.split()[::2]) for details, _, name in entries}


async def with_entries(repository: Path, tree: str, entries: Mapping[str, str | None]) -> str:
    """The tree with those files replaced, or removed where the entry is None."""
    removal = f"0 {'0' * len(tree)}"
    # Removals first, as a file may give way to a folder of the same name.
    ordered = sorted(entries.items(), key=lambda entry: entry[1] is not None)
    listing = "".join(f"{entry or removal}\t{name}\0" for name, entry in ordered)
    with tempfile.TemporaryDirectory(prefix="mcp-workflows-") as folder:
        env = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
        await git(repository, *_SETTINGS, "read-tree", tree, env=env)
        update = ("update-index", "-z", "--index-info")
        await git(repository, *_SETTINGS, *update, env=env, stdin=os.fsencode(listing))
        return await git(repository, *_SETTINGS, "write-tree", env=env)


async def commit_tree(
    repository: Path,
    tree: str,
    parents: Sequence[str],
    message: str,
    identity: Sequence[str] = OUR_IDENTITY,
    date: int | None = None,
) -> str:
    """With a `date`, the same parts give the same commit."""
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"@{date} +0000") if date else None
    options = [word for parent in parents for word in ("-p", parent)]
    text = f"{message}\n".encode(errors="replace")
    commit = await git(
        repository, *identity, "commit-tree", "--no-gpg-sign", *options, tree, env=dates, stdin=text
    )
    if FULL_ID.fullmatch(tree):
        note_commit(repository, commit, tree, message, parents[0] if parents else "")
    return commit
