"""The workspace as a commit: HEAD, and all that is uncommitted but not ignored, secret or our own.

It is made in an index of its own, so the user's index, files and branches stay as they are.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.access.project_folders import holds_home
from mcp_workflows.workspace.access.secrets import mask_keys, secrets_in
from mcp_workflows.workspace.git.running import GitError, git, git_items
from mcp_workflows.workspace.git.scrubbing import scrub
from mcp_workflows.workspace.git.uncommitted import commit_without_secrets


@dataclass(frozen=True)
class Snapshot:
    head: str
    # HEAD itself if nothing is uncommitted.
    commit: str
    # The uncommitted files that the snapshot lacks, because they hold a secret.
    withheld: tuple[str, ...] = ()


async def repository_of(directory: Path) -> Path:
    """Raises `Refusal` if `directory` cannot travel by git."""
    why = f"With [temporal], the workspace travels by git, but {directory}"
    try:
        top = real(await git(directory, "rev-parse", "--show-toplevel"))
    except GitError as error:
        raise Refusal(f"{why} is in no repository ({error}). Run git init there, and commit.") from None
    if holds_home(top):
        raise Refusal(f"{why} is only in the repository of your home folder. Give it one of its own.")
    try:
        await git(top, "rev-parse", "--verify", "HEAD^{commit}")
    except GitError:
        raise Refusal(f"{why} has no commit yet. Make a first commit.") from None
    with suppress(GitError):
        if directory != top and await git(top, "check-ignore", "--", str(directory)):
            raise Refusal(f"{why} is ignored by git. Work in a folder that is not.")
    return top


class Snapshots:
    """Each call sees the workspace as it is once the call has started. Calls that wait together share one."""

    def __init__(self, top: Path, root: Path, private: Sequence[Path]) -> None:
        """Untracked files are taken only from under `root`."""
        self._top = top
        self._root = root
        self._private = private
        self._lock = anyio.Lock()
        self._begun = 0
        self._latest: tuple[int, Snapshot] | None = None

    async def take(self) -> Snapshot:
        begun_before = self._begun
        async with self._lock:
            if self._latest is None or self._latest[0] <= begun_before:
                self._begun += 1
                head, commit, lacking = await commit_without_secrets(self._top, self._root, self._private)
                snapshot = await without_secrets(self._top, head, commit)
                self._latest = self._begun, replace(snapshot, withheld=(*lacking, *snapshot.withheld))
            return self._latest[1]


async def without_secrets(top: Path, head: str, commit: str) -> Snapshot:
    """`commit`, less the files that have gained a secret which no branch of the user's holds."""
    if commit == head:
        return Snapshot(head, commit)
    # Any private key is masked, also one in a file where no secret is looked for.
    options = ("-r", "--name-only", "--text", "--diff-filter=d", "-GBEGIN [A-Z0-9 ]*PRIVATE KEY")
    texts = {
        name: await git(top, "cat-file", "blob", f"{commit}:{name}")
        for name in await git_items(top, "diff-tree", *options, head, commit)
    }
    keys = [name for name, text in texts.items() if mask_keys(text) != text]
    scrubbed = await scrub(top, [commit], [head, "--branches"], await secrets_in(top), keys)
    return Snapshot(head, scrubbed.commits.get(commit, commit), tuple(sorted(scrubbed.dropped)))
