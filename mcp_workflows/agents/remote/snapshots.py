"""The workspace as a commit: HEAD, and all that is uncommitted and not ignored, except our private paths.

It is made in an index of its own, so the user's index, files and branches stay as they are.
"""

import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.access.project_folders import holds_home
from mcp_workflows.workspace.git import refs
from mcp_workflows.workspace.git.refs import OUR_IDENTITY
from mcp_workflows.workspace.git.running import GitError, git
from mcp_workflows.workspace.git.uncommitted import commit_working_tree

# A split index would write its shared part into the user's repository.
_ONE_FILE = ("-c", "core.splitIndex=false")
_ONE_DATE = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")


@dataclass(frozen=True)
class Snapshot:
    head: str
    # HEAD itself if nothing is uncommitted.
    commit: str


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
                self._latest = (
                    self._begun,
                    Snapshot(*await commit_working_tree(self._top, self._root, self._private)),
                )
            return self._latest[1]


async def uncommitted(top: Path, parent: str, tree: str) -> str:
    """The same tree gives the same commit, which is then pushed and fetched only once."""
    options = ("--no-gpg-sign", "-p", parent, "-m", "Uncommitted changes")
    return await git(top, *OUR_IDENTITY, "commit-tree", *options, tree, env=_ONE_DATE)


async def changed_files(top: Path, before: str, after: str) -> set[str]:
    if before == after:
        return set()
    return set(await refs.changed_files(top, before, after))


async def overlaid(top: Path, commit: str, source: str, files: Collection[str]) -> str:
    """The tree of `commit`, with `files` as `source` has or lacks them."""
    with _own_index() as index:
        env = {"GIT_INDEX_FILE": str(index), "GIT_LITERAL_PATHSPECS": "1"}
        await git(top, *_ONE_FILE, "read-tree", commit, env=env)
        if files:
            listed = index.with_name("files")
            listed.write_bytes(b"\0".join(map(os.fsencode, files)))
            options = (f"--source={source}", f"--pathspec-from-file={listed}", "--pathspec-file-nul")
            await git(top, *_ONE_FILE, "restore", "--staged", "--no-recurse-submodules", *options, env=env)
        return await git(top, *_ONE_FILE, "write-tree", env=env)


@contextmanager
def _own_index() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mcp-workflows-") as folder:
        yield Path(folder, "index")
