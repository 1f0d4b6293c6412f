"""What differs between two commits, for reports. All of it blocks.

It uses git's plumbing, which runs no program that a repository or the user's config names.
"""

import os
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from mcp_workflows.workspace.git.running import NO_GIT, GitError, inherited_environment
from mcp_workflows.workspace.programs import find_program

_PATIENCE_SECONDS = 60
_DIFF = ("-c", "core.quotePath=false", "diff-tree", "-r", "--find-renames")
_REMEMBERED_SPANS = 20_000


class Span(NamedTuple):
    repository: str
    base: str
    commit: str


@dataclass(frozen=True)
class FileDiff:
    path: str
    # Git's letter for the kind of change: A, D, M, R or T.
    status: str
    # None for a binary file.
    added: int | None
    removed: int | None
    renamed_from: str = ""


# A live view asks every second, and what lies between two commits never changes.
_files: dict[Span, tuple[FileDiff, ...]] = {}


def files_of(spans: Collection[Span]) -> dict[Span, tuple[FileDiff, ...]]:
    """A span is left out if its commits or its repository are gone. Two git processes serve them all."""
    found = {span: files for span in spans if (files := _files.get(span)) is not None}
    for repository in {span.repository for span in spans if span not in found}:
        wanted = list({span for span in spans if span.repository == repository and span not in found})
        with suppress(GitError):
            names = list({name for span in wanted for name in (span.base, span.commit)})
            answers = ask_git(repository, ["cat-file", "--batch-check=%(objectname)"], names).splitlines()
            ids = {name: answer for name, answer in zip(names, answers, strict=True) if " " not in answer}
            wanted = [span for span in wanted if span.base in ids and span.commit in ids]
            listing = ask_git(
                repository,
                [*_DIFF, "--stdin", "--always", "--raw", "--numstat", "-z"],
                (f"{ids[span.commit]} {ids[span.base]}" for span in wanted),
            )
            found.update(zip(wanted, map(tuple, _parsed(listing)), strict=True))
    if len(_files) > _REMEMBERED_SPANS:
        _files.clear()
    _files.update(found)
    return found


def _parsed(listing: str) -> list[list[FileDiff]]:
    """For each commit, git prints its id, a raw entry for each file, and then each file's counts."""
    commits: list[list[FileDiff]] = []
    statuses: list[str] = []
    fields = iter(listing.split("\0")[:-1])
    for field in fields:
        if field.startswith(":"):
            statuses.append(field.rpartition(" ")[2][0])
            for _ in range(2 if statuses[-1] == "R" else 1):
                next(fields)
        elif "\t" in field:
            *counts, path = field.split("\t", 2)
            old, path = ("", path) if path else (next(fields), next(fields))
            added, removed = (None if count == "-" else int(count) for count in counts)
            commits[-1].append(FileDiff(path, statuses[len(commits[-1])], added, removed, old))
        else:
            commits.append([])
            statuses = []
    return commits


def patches(span: Span) -> list[str]:
    """One patch for each of the span's files, in their order. Raises `GitError`."""
    patch = ask_git(span.repository, [*_DIFF, "--patch", span.base, span.commit])
    return list(_by_file(patch))


def _by_file(patch: str) -> Iterator[str]:
    heading, parts = None, list[str]()
    for part in f"\n{patch}".removesuffix("\n").split("\ndiff --git ")[1:]:
        # A file that became a link is shown as deleted and then as added, under the same heading.
        if parts and part.partition("\n")[0] != heading:
            yield "\n".join(parts)
            parts = []
        heading = part.partition("\n")[0]
        parts.append(f"diff --git {part}")
    if parts:
        yield "\n".join(parts)


@lru_cache(maxsize=16)
def own_part(span: Span, base_branch: str) -> Span:
    """The span without what it has since taken in from the branch that it was cut from."""
    with suppress(GitError):
        shared = ask_git(span.repository, ["merge-base", f"refs/heads/{base_branch}", span.commit]).strip()
        if shared not in (span.base, span.commit):
            ask_git(span.repository, ["merge-base", "--is-ancestor", span.base, shared])
            return span._replace(base=shared)
    return span


@lru_cache(maxsize=4)
def paths_at(repository: str, commit: str) -> frozenset[str]:
    """The commit's files and folders, or None if the commit is gone."""
    try:
        return frozenset(
            ask_git(repository, ["ls-tree", "-r", "-t", "-z", "--name-only", commit]).split("\0")[:-1]
        )
    except GitError:
        return frozenset()


def ask_git(repository: str, arguments: list[str], lines: Iterable[str] = ()) -> str:
    """Git's output for `lines` of input. Raises `GitError`."""
    if (program := find_program("git")) is None:
        raise GitError(f"git could not be started: {NO_GIT}")
    try:
        done = subprocess.run(
            [program, "-C", repository, *arguments],
            input="".join(f"{line}\n" for line in lines).encode(),
            env={**inherited_environment(), "GIT_NO_LAZY_FETCH": "1"},
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise GitError(f"git gave no answer: {error}") from error
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip())
    return os.fsdecode(done.stdout)
