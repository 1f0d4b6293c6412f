"""The files of a change, with marks on those that a person should look at before merging.

The marks come from paths and from git, never from a model's account of its own work.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from posixpath import basename, normpath, splitext

from mcp_workflows.domain.file_kinds import configures_checks, is_test_file, named_by_command
from mcp_workflows.domain.text import counted
from mcp_workflows.workspace.git.diffs import FileDiff, paths_at

# A name that was made from a path may have been cut to this length.
_SLUG_CHARS = 40
# A live view asks about every change each second.
_REMEMBERED = 20_000
_NOTES = {"A": "new", "T": "changed its type"}


class Mark(StrEnum):
    DELETED = "deleted"
    CHECK = "edits the check"
    TEST = "edits a test"
    OUTSIDE = "outside its item"


@dataclass(frozen=True)
class ChangedFile:
    diff: FileDiff
    marks: tuple[Mark, ...]

    @property
    def path(self) -> str:
        return self.diff.path

    @property
    def note(self) -> str:
        return f"was {self.diff.renamed_from}" if self.diff.renamed_from else _NOTES.get(self.diff.status, "")

    @property
    def lines(self) -> str:
        return "binary" if self.diff.added is None else line_counts([self])


def marked(diffs: Iterable[FileDiff], check: str = "", item: Sequence[str] = ()) -> tuple[ChangedFile, ...]:
    """`check` is the gate's command, and `item` the files and folders that the work was about, if known."""
    return tuple(_marked(diff, check, tuple(item)) for diff in diffs)


@lru_cache(maxsize=_REMEMBERED)
def _marked(diff: FileDiff, check: str, item: tuple[str, ...]) -> ChangedFile:
    paths = [path for path in (diff.path, diff.renamed_from) if path]
    is_own = any(f"{path}/".startswith(f"{each}/") for path in paths for each in item)
    is_test, is_new = any(map(is_test_file, paths)), diff.status == "A"
    # A command names the files that it checks as well as the one that it runs.
    is_run = not (is_own or is_test) and not named_by_command(check).isdisjoint(paths)
    found = {
        Mark.DELETED: diff.status == "D",
        Mark.CHECK: is_run or any(map(configures_checks, paths)),
        Mark.TEST: is_test and not is_new,
        Mark.OUTSIDE: bool(item) and not is_own and not (is_test and is_new),
    }
    return ChangedFile(diff, tuple(mark for mark, holds in found.items() if holds))


@lru_cache(maxsize=_REMEMBERED)
def item_of(name: str, task: str, check: str, repository: str, commit: str) -> tuple[str, ...]:
    """The path that a change is named after, or else those that its task names, less the tests."""
    paths = paths_at(repository, commit)
    if normpath(name) in paths:
        return (normpath(name),)
    alike = _by_slug(repository, commit).get(_slug(name), [])
    if named := [path for path in alike if _slug(path) == _slug(name) and re.search("[/.]", path)]:
        return tuple(named)
    words = re.findall(r"[\w@+./-]+", task.replace(check, " ") if check else task)
    # A plain word is as likely to be a topic as a folder.
    found = [normpath(word) for word in (each.rstrip(".") for each in words) if re.search("[/.]", word)]
    files = [path for path in alike if "." in basename(path)]
    found += files if len(files) == 1 else []
    own = tuple(path for path in found if not (is_test_file(path) or is_test_file(f"{path}/")))
    # A word that names no file yet may be one that the task asks for, but alone it tells nothing.
    return own if any(path in paths for path in own) else ()


@lru_cache(maxsize=4)
def _by_slug(repository: str, commit: str) -> dict[str, list[str]]:
    """The paths that a name may have been made from, whole or from their last part."""
    found = defaultdict(list)
    for path in paths_at(repository, commit):
        for slug in {_slug(path), _slug(splitext(basename(path))[0])}:
            found[slug].append(path)
    return found


def _slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower())[:_SLUG_CHARS].strip("-")


def by_mark(files: Iterable[ChangedFile]) -> dict[Mark, list[str]]:
    found: dict[Mark, dict[str, None]] = {mark: {} for mark in Mark}
    for file in files:
        for mark in file.marks:
            found[mark][file.path] = None
    return {mark: list(paths) for mark, paths in found.items() if paths}


def line_totals(files: Sequence[ChangedFile]) -> tuple[int, int]:
    return sum(file.diff.added or 0 for file in files), sum(file.diff.removed or 0 for file in files)


def line_counts(files: Sequence[ChangedFile]) -> str:
    return "+{:,} -{:,}".format(*line_totals(files))


def size(files: Sequence[ChangedFile]) -> str:
    return f"{counted(len(files), 'file')}, {line_counts(files)}"
