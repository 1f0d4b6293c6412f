"""Takes secrets, and files that must never be committed, out of every new commit."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mcp_workflows.workspace.access.secrets import Secrets
from mcp_workflows.workspace.git.running import GitError, git, git_items

# The repository's config must neither hide a line nor name a program to run.
_PLAIN_DIFFS = (
    *("--raw", "--patch", "--text", "--unified=0", "--root", "--diff-merges=first-parent", "--no-renames"),
    *("--no-ext-diff", "--no-textconv", "--no-color", "--no-show-signature", "--no-relative"),
)
_REPLACED_HEADERS = re.compile(r"(?m)^(tree|parent|gpgsig\S*|mergetag) .*\n( .*\n)*")


@dataclass
class Scrubbed:
    # The clean twin of each commit that was rewritten.
    commits: dict[str, str] = field(default_factory=dict)
    # The files that the newest commits no longer change, and those of them that hold a secret.
    dropped: set[str] = field(default_factory=set)
    with_secrets: set[str] = field(default_factory=set)


async def scrub(
    top: Path, tips: Sequence[str], known: Sequence[str], secrets: Secrets, never: Sequence[str] = ()
) -> Scrubbed:
    """Makes clean twins of the commits that `tips` add to `known`, and moves no branch.

    A file that gains a secret, or lies at a path in `never`, stays as it was before. `known` starts with the
    commit that the work began from. Clean commits cost one git process.
    """
    scrubbed, new = Scrubbed(), [*tips, "--not", *known, "--remotes", "--"]
    if not (secrets.masks or never):
        return scrubbed
    shown = await git(top, "log", "-z", "--format=%B", *_PLAIN_DIFFS, *new)
    leaked = [each for each in secrets.masks if _line_of(each) in shown]
    # What the project has committed already is no news.
    leaked = [each for each in leaked if not (known and await _holding(top, known[0], [each]))]
    if not leaked and not any(f"\0{name}\0" in shown or f"\0{name}/" in shown for name in never):
        return scrubbed
    for line in (await git(top, "rev-list", "--reverse", "--topo-order", "--parents", *new)).splitlines():
        commit, *parents = line.split()
        parents = [scrubbed.commits.get(parent, parent) for parent in parents]
        holding = await _holding(top, commit, leaked)
        tree, dropped = await _tree_without(top, commit, parents, holding, never)
        twin = await _twin(top, commit, tree, parents, secrets, may_vanish=bool(dropped))
        if twin != commit:
            scrubbed.commits[commit] = twin
        if commit in tips:
            scrubbed.dropped |= dropped
            scrubbed.with_secrets |= {name for name in dropped & holding if not _is_among(name, never)}
    return scrubbed


async def move_branches(top: Path, tips: Mapping[str, str], scrubbed: Scrubbed) -> None:
    """Brings each ref to its clean commit.

    The files stay as they are, and no reflog keeps the old commits.
    """
    moved = {ref: tip for ref, tip in tips.items() if tip in scrubbed.commits}
    for ref, tip in moved.items():
        await git(top, "update-ref", "--no-deref", ref, scrubbed.commits[tip], tip)
    for ref in (*tips, "HEAD") if moved else ():
        visited = (await git(top, "rev-list", "--walk-reflogs", ref, "--")).split()
        stale = [f"{ref}@{{{at}}}" for at, commit in enumerate(visited) if commit in scrubbed.commits]
        if stale:
            await git(top, "reflog", "delete", "--rewrite", *reversed(stale))
    if scrubbed.dropped:
        names = "\0".join(f":(top,literal){name}" for name in scrubbed.dropped)
        await git(top, "reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=names)


def _line_of(secret: str) -> str:
    """Git compares and searches by lines."""
    return max(secret.splitlines(), key=len)


def _is_among(name: str, paths: Sequence[str]) -> bool:
    return any(name == path or name.startswith(f"{path}/") for path in paths)


async def _holding(top: Path, commit: str, secrets: Sequence[str]) -> set[str]:
    if not secrets:
        return set()
    options = ("-z", "-l", "--text", "--no-color", "--no-textconv", "--no-recurse-submodules", "--full-name")
    try:
        # The secrets are not passed as arguments, which other processes can see.
        listed = await git(
            top, "grep", *options, "-F", "-f", "-", commit, stdin="\n".join(map(_line_of, secrets))
        )
    except GitError as error:
        if not str(error).endswith("ended with code 1"):
            raise
        return set()
    return {item.partition(":")[2] for item in listed.split("\0")[:-1]}


async def _tree_without(
    top: Path, commit: str, parents: list[str], holding: set[str], never: Sequence[str]
) -> tuple[str, set[str]]:
    before = parents[0] if parents else await git(top, "hash-object", "-t", "tree", os.devnull)
    items = await git_items(top, "diff-tree", "-r", "--no-renames", before, commit)
    earlier = {}
    for details, name in zip(items[::2], items[1::2], strict=True):
        if name in holding or _is_among(name, never):
            mode, _, blob, *_ = details.removeprefix(":").split()
            earlier[name] = f"{mode} {blob}\t{name}\0"
    with tempfile.TemporaryDirectory(prefix="mcp-workflows-") as folder:
        env, whole = {"GIT_INDEX_FILE": f"{folder}/index"}, ("-c", "core.splitIndex=false")
        await git(top, *whole, "read-tree", commit, env=env)
        await git(top, *whole, "update-index", "-z", "--index-info", env=env, stdin="".join(earlier.values()))
        return await git(top, *whole, "write-tree", env=env), set(earlier)


async def _twin(
    top: Path, commit: str, tree: str, parents: list[str], secrets: Secrets, may_vanish: bool
) -> str:
    """The twin has the same author, dates and message. A commit that only added dropped files is left out."""
    if may_vanish and len(parents) == 1 and await git(top, "rev-parse", f"{parents[0]}^{{tree}}") == tree:
        return parents[0]
    original = await git(top, "cat-file", "commit", commit) + "\n"
    headers, _, message = original.partition("\n\n")
    start = f"tree {tree}\n" + "".join(f"parent {parent}\n" for parent in dict.fromkeys(parents))
    if original.startswith(f"{start}author ") and secrets.mask(message) == message:
        return commit
    text = start + _REPLACED_HEADERS.sub("", f"{headers}\n") + "\n" + secrets.mask(message)
    return await git(top, "hash-object", "-t", "commit", "-w", "--stdin", stdin=text)
