"""Finds signs that a workspace was edited after some moment, from the times on its files and folders."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import anyio

from mcp_workflows.domain.access import Scope
from mcp_workflows.workspace.git.running import GitError, git_items

# Running the tests leaves these behind. They are nobody's work.
CACHE_FOLDERS = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
# A folder in the scratch folder, for the inputs that are too long for a prompt.
INPUTS_FOLDER = ".workflow-inputs"
_MAX_REPORTED = 5
# Outside git nothing says what is bulk, so the walk is bounded.
_MAX_WALKED = 100_000
_SKIPPED_FOLDERS = {".git", "node_modules", ".venv", *CACHE_FOLDERS}


async def edited_since(directory: Path, moment: float, ignore: Sequence[Path]) -> list[str]:
    """A few files, relative to `directory`, that were changed, added or deleted after an epoch time.

    A deleted file that git never knew has no name any more, so its folder is given, with a final slash.
    """
    names: Iterable[str]
    try:
        names = await git_items(directory, "ls-files", "--cached", "--others", "--exclude-standard")
    except GitError:
        names = itertools.islice(_walk(directory), _MAX_WALKED)
    else:
        # A deletion that was staged or committed since then has left the index.
        with contextlib.suppress(GitError):
            options = ("--cached", "--name-only", "--relative", "--diff-filter=D")
            names += await git_items(directory, "diff-index", *options, f"HEAD@{{{int(moment)} +0000}}", "--")
    edits = _edits(directory, names, moment, tuple(f"{path}{os.sep}" for path in ignore))
    return await anyio.to_thread.run_sync(lambda: sorted(set(itertools.islice(edits, _MAX_REPORTED))))


def _walk(directory: Path) -> Iterator[str]:
    for folder, subfolders, files in os.walk(directory):
        subfolders[:] = sorted(set(subfolders) - _SKIPPED_FOLDERS)
        prefix = Path(folder).relative_to(directory)
        yield from ((prefix / name).as_posix() for name in files)


def _edits(directory: Path, names: Iterable[str], moment: float, ignored: tuple[str, ...]) -> Iterator[str]:
    # Strings and not paths, which would take most of the time on a large repository.
    folders, explained = {""}, set()
    for name in names:
        path = os.path.normpath(f"{directory}/{name}")
        if f"{path}{os.sep}".startswith(ignored):
            continue
        folder = name.rpartition("/")[0]
        folders.add(folder)
        if _is_edited(path, moment):
            explained.add(folder)
            yield name
    for folder in sorted(folders - explained):
        if _only_lost_entries(directory / folder, moment):
            yield f"{folder or '.'}/"


def _is_edited(path: str, moment: float) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return _folder_changed(Path(path), moment)
    # A file that was moved here keeps its modification time.
    return status.st_mtime > moment or (status.st_ctime > moment and _folder_changed(Path(path), moment))


def _folder_changed(path: Path, moment: float) -> bool:
    for folder in path.parents:
        with contextlib.suppress(OSError):
            return folder.stat().st_mtime > moment
    return False


def _only_lost_entries(folder: Path, moment: float) -> bool:
    try:
        if folder.stat().st_mtime <= moment:
            return False
        return all(entry.lstat().st_ctime <= moment for entry in folder.iterdir())
    except OSError:
        return False


NO_FILES = 0


def fingerprint(folder: Path) -> int:
    """Differs once a file below `folder` is added, changed or removed. Caches and git's own store aside."""
    found = NO_FILES
    for parent, folders, files in os.walk(folder):
        skipped = {"objects", "logs", "worktrees", "index"} if parent.endswith(".git") else set(CACHE_FOLDERS)
        folders[:] = set(folders) - skipped - {INPUTS_FOLDER}
        for name in set(files) - skipped:
            found ^= _stamp(f"{parent}/{name}")
    return found


async def work_fingerprint(scope: Scope) -> list[int]:
    """Of all that the scope may write, but for what git ignores, such as a build's output."""
    found = []
    for folder in (*scope.roots, *scope.grants.write_paths):
        names = [""]
        if folder in scope.roots:
            with contextlib.suppress(GitError):
                names = [
                    ".git",
                    *await git_items(folder, "ls-files", "--cached", "--others", "--exclude-standard"),
                ]
        found.append(await anyio.to_thread.run_sync(_fingerprint_of, folder, names))
    return found


def _fingerprint_of(top: Path, names: Iterable[str]) -> int:
    found = NO_FILES
    for name in names:
        path = top / name
        if path.is_dir() and not path.is_symlink():
            found ^= fingerprint(path)
        elif set(CACHE_FOLDERS).isdisjoint(name.split("/")):
            found ^= _stamp(str(path))
    return found


def _stamp(path: str) -> int:
    try:
        status = os.lstat(path)
    except OSError:
        return NO_FILES
    return hash((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
