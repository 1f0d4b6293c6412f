"""When someone other than a run last touched a file, a folder or the repository, by the times on disk.

A time says only that something may have changed. It needs no snapshot, so it serves ignored files and
the runs of any release, and costs nothing until a run is resumed.
"""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import anyio

from mcp_workflows.domain.worktree import WORKING_TREE, Worktree
from mcp_workflows.workspace.git.changes import CACHE_FOLDERS
from mcp_workflows.workspace.git.refs import changed_files
from mcp_workflows.workspace.git.running import GitError, git
from mcp_workflows.workspace.git.uncommitted import commit_without_secrets, own_paths

# The times on files come from a coarser clock than ours.
_TICK_SECONDS = 0.02
# The longest time from making a file to its last write.
_SAVE_SECONDS = 2
_NO_WORK = frozenset({*CACHE_FOLDERS, ".DS_Store"})


class Edits:
    """Each answer is an epoch time, or 0 if nobody else has touched the thing."""

    def __init__(
        self, own_spans: Sequence[tuple[float, float]], own_paths: Iterable[Path], own_branches: Iterable[str]
    ) -> None:
        """A change within one of `own_spans` is taken for the run's own."""
        self._spans = own_spans
        self._paths = frozenset(map(str, own_paths))
        self._branches = frozenset(own_branches)
        self._known: dict[tuple[str, Path], float] = {}

    def forget(self) -> None:
        self._known.clear()

    async def below(self, path: Path) -> float:
        """The time of the last edit to a file, or to anything in a folder."""
        if (key := ("files", path)) not in self._known:
            self._known[key] = await anyio.to_thread.run_sync(self._latest, self._times(path))
        return self._known[key]

    async def of_git(self, directory: Path, *, index: bool = False) -> float:
        """The time of the last change to `HEAD`, the branches and the tags, and perhaps to what is staged."""
        if (key := (f"git {index}", directory)) not in self._known:
            self._known[key] = 0
            with contextlib.suppress(GitError):
                found = await git(directory, "rev-parse", "--git-dir", "--git-common-dir")
                own, common = (directory / line for line in found.split("\n"))
                times = self._git_times(own, common, index=index)
                self._known[key] = await anyio.to_thread.run_sync(self._latest, times)
        return self._known[key]

    def _latest(self, times: Iterable[float]) -> float:
        for time in sorted(set(times), reverse=True):
            if not any(start - _TICK_SECONDS <= time <= end for start, end in self._spans):
                return time
        return 0

    def _times(self, path: Path) -> Iterator[float]:
        if not os.path.isdir(path):  # noqa: PTH112
            # A file that is gone has left its mark on the nearest folder.
            yield next(filter(None, map(_changed_at, (path, *path.parents))), 0)
            yield _changed_at(os.path.realpath(path))
            return
        folders = [str(path)]
        while folders:
            own_time = _changed_at(folder := folders.pop())
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name in _NO_WORK or entry.path in self._paths:
                        # If this entry's creation is what changed the folder, the folder's own time does not
                        # count.
                        own_time *= not 0 <= _changed_at(entry.path) - own_time < _SAVE_SECONDS
                    elif entry.name == ".git":
                        continue
                    elif entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    else:
                        yield _changed_at(entry.path)
            yield own_time

    def _git_times(self, own: Path, common: Path, *, index: bool) -> Iterator[float]:
        files = [own / "HEAD", common / "packed-refs", common / "reftable/tables.list"]
        for kind in ("heads", "remotes", "tags", "pull", "merge-requests"):
            top = common / "refs" / kind
            refs = (ref for ref in top.rglob("*") if ref.is_file())
            files += [ref for ref in refs if ref.relative_to(top).as_posix() not in self._branches]
        yield from map(_changed_at, [*files, *[own / "index"] * index])


async def changed_in_base(worktree: Worktree, base: str, directory: Path) -> list[str]:
    """The files in which `base` now differs from what the worktree was cut from. Empty if either is gone."""
    top = Path(worktree.repository)
    try:
        if base == WORKING_TREE:
            _, base, _ = await commit_without_secrets(
                top, directory, [*own_paths(), Path(worktree.path).parent]
            )
        return await changed_files(
            top, worktree.base, await git(top, "rev-parse", "--verify", "--end-of-options", base)
        )
    except GitError:
        return []


def _changed_at(path: str | Path) -> float:
    try:
        status = os.lstat(path)
    except OSError:
        return 0
    # A program can set the modification time to anything, but not the time of the last change.
    return max(status.st_mtime, status.st_ctime) if sys.platform == "win32" else status.st_ctime
