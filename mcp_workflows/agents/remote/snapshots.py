"""The workspace as a commit: HEAD, and all that is uncommitted and not ignored, less our private paths.

It is made in an index of its own, so the user's index, files and branches stay as they are.
"""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from mcp_workflows.agents.remote.git_transport import OUR_IDENTITY
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.git import GitError, git, git_records
from mcp_workflows.workspace.paths import real
from mcp_workflows.workspace.places import holds_home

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
        self._root = root.relative_to(top).as_posix()
        self._private = [path.relative_to(top).as_posix() for path in private if path.is_relative_to(top)]
        self._lock = anyio.Lock()
        self._begun = 0
        self._latest: tuple[int, Snapshot] | None = None

    async def take(self) -> Snapshot:
        begun_before = self._begun
        async with self._lock:
            if self._latest is None or self._latest[0] <= begun_before:
                self._begun += 1
                self._latest = (self._begun, await self._make())
            return self._latest[1]

    async def _make(self) -> Snapshot:
        top = self._top
        found = await git(top, "rev-parse", "HEAD", "HEAD^{tree}", "--git-path", "index")
        head, head_tree, users_index = found.split("\n", 2)
        with _own_index() as index:
            env = {"GIT_INDEX_FILE": str(index)}
            # A copy knows which files are unchanged, and which were added in spite of being ignored.
            with suppress(FileNotFoundError):
                await anyio.to_thread.run_sync(shutil.copy2, top / users_index, index)
            await git(top, *_ONE_FILE, "add", "--update", env=env)
            if untracked := await self._untracked():
                await git(top, *_ONE_FILE, "add", "--all", "--", *untracked, env=env)
            if private := [f":(literal){name}" for name in self._private]:
                await git(top, *_ONE_FILE, "rm", "-rfq", "--cached", "--ignore-unmatch", *private, env=env)
            tree = await git(top, *_ONE_FILE, "write-tree", env=env)
        return Snapshot(head, head if tree == head_tree else await uncommitted(top, head, tree))

    async def _untracked(self) -> list[str]:
        """Pathspecs for them. Git refuses to exclude what it ignores, so only what it lists is excluded."""
        root = f":(literal){self._root}"
        names = await git_records(self._top, "ls-files", "--others", "--exclude-standard", "--", root)
        nested_repositories = [name.removesuffix("/") for name in names if name.endswith("/")]
        private = [ours for ours in self._private if any(f"{name}/".startswith(f"{ours}/") for name in names)]
        left_out = [f":(exclude,literal){name}" for name in (*nested_repositories, *private)]
        return [root, *left_out] if names else []


async def uncommitted(top: Path, parent: str, tree: str) -> str:
    """The same tree gives the same commit, which is then pushed and fetched only once."""
    options = ("--no-gpg-sign", "-p", parent, "-m", "Uncommitted changes")
    return await git(top, *OUR_IDENTITY, "commit-tree", *options, tree, env=_ONE_DATE)


async def changed_files(top: Path, before: str, after: str) -> set[str]:
    if before == after:
        return set()
    return set(await git_records(top, "diff-tree", "-r", "--name-only", "--no-renames", before, after))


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
