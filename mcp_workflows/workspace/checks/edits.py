"""What a piece of work changed, as a gate needs to know it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mcp_workflows.domain.file_kinds import configures_checks, is_test_file, scripts_run_by
from mcp_workflows.workspace.git.objects import differences
from mcp_workflows.workspace.git.running import git, git_items

_FILE = re.compile(r"^\+\+\+ b/([^\t\n]+)", re.MULTILINE)
_HUNK = re.compile(r"^@@ \S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_BRACES = re.compile(r"\{([^{}]*)\}")


@dataclass(frozen=True)
class Edits:
    """Files are named from the check's folder."""

    # None where git cannot tell.
    files: frozenset[str] | None = None
    # The files that are there both before and after the work.
    modified: frozenset[str] = frozenset()
    new_names: Mapping[str, str] = field(default_factory=dict)
    written_lines: Mapping[str, Sequence[range]] = field(default_factory=dict)

    def wrote(self, file: str | None, line: int | None) -> bool:
        return any(line in lines for lines in self.written_lines.get(file or "", ()))

    def leaves_alone(self, file: str | None) -> bool:
        return self.files is not None and file is not None and file not in self.files

    def after_moves(self, name: str) -> str:
        """The id that a test or a diagnostic has once its file has moved."""
        return self._old_names.sub(lambda old: self.new_names[old[0]], name) if self.new_names else name

    @cached_property
    def _old_names(self) -> re.Pattern[str]:
        return re.compile(rf"(?<![^ ])(?:{'|'.join(map(re.escape, self.new_names))})(?![^: ])")


async def edits_between(top: Path, folder: str, start: str, end: str, *, with_lines: bool) -> Edits:
    """`folder` is the check's folder, relative to `top`."""
    changed = await differences(top, start, end)
    items = iter([word for each in changed for word in (each.status, each.name)])
    if {"A", "D"} <= {each.status for each in changed}:
        items = iter(await git_items(top, "diff-tree", "-r", "-M", "--name-status", start, end))
    files, modified, new_names = set(), set(), {}
    for status in items:
        names = [_from(folder, next(items)) for _ in range(2 if status.startswith("R") else 1)]
        files.update(names)
        if status.startswith("R"):
            new_names[names[0]] = names[1]
        elif status == "M":
            modified.add(names[0])
    lines = await _written_lines(top, folder, start, end) if with_lines else {}
    return Edits(frozenset(files), frozenset(modified), new_names, lines)


async def _written_lines(top: Path, folder: str, start: str, end: str) -> dict[str, list[range]]:
    patch = await git(top, "-c", "core.quotePath=false", "diff-tree", "-p", "-U0", "-M", "-w", start, end)
    _, *parts = _FILE.split(patch)
    return {
        _from(folder, name): [range(int(at), int(at) + int(count or 1)) for at, count in _HUNK.findall(hunks)]
        for name, hunks in zip(parts[::2], parts[1::2], strict=True)
    }


async def changed_among(top: Path, folder: str, start: str, end: str, globs: Sequence[str]) -> list[str]:
    """As in .gitignore, a glob with no slash inside matches at any depth, and a folder means its files."""
    patterns = []
    for glob in (plain for given in globs for plain in _without_braces(given)):
        anywhere = "" if "/" in glob.rstrip("/") else "**/"
        path = os.path.normpath(Path(folder, anywhere + glob.strip("/"))).replace(os.sep, "/")
        patterns += [f":(top,glob){path}", f":(top,glob){path}/**"]
    if not patterns:
        return []
    names = await git_items(
        top, "diff", "--name-only", "--no-renames", "--no-relative", start, end, "--", *patterns
    )
    return [_from(folder, name) for name in names]


async def changed_checks(top: Path, folder: str, start: str, end: str, commands: Sequence[str]) -> list[str]:
    """A new test is welcome. A new configuration file is not, as it may switch tests off."""
    if not commands:
        return []
    scripts = scripts_run_by("\n".join(commands))
    # Files are named from the check's folder, as a project may lie in a folder such as e2e/.
    changed = [(each.status, _from(folder, each.name)) for each in await differences(top, start, end)]
    return [
        name
        for status, name in changed
        if configures_checks(name) or name in scripts or (status != "A" and is_test_file(name))
    ]


def _from(folder: str, name: str) -> str:
    return os.path.relpath(name, folder).replace(os.sep, "/")


def _without_braces(glob: str) -> Iterator[str]:
    if not (braces := _BRACES.search(glob)):
        yield glob
        return
    for choice in braces[1].split(","):
        yield from _without_braces(glob[: braces.start()] + choice + glob[braces.end() :])
