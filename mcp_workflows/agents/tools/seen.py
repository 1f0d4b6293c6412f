"""What an agent has seen of each file, so that `write` replaces no text unseen."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mcp_workflows.agents.tools.files import version
from mcp_workflows.store.texts import JSON_STRING
from mcp_workflows.workspace.access.asking_git import ask_names

_LINE_NUMBER = re.compile(r"^\d+\t")


@dataclass
class _Reading:
    """How far an agent has got with one version of a file."""

    version: tuple[int, ...]
    whole_lines: set[int] = field(default_factory=set)
    # For each line that was cut, the first column that was not shown.
    cut_lines: dict[int, int] = field(default_factory=dict)
    # The count is known once a page has reached the file's end.
    line_count: int | None = None

    @property
    def first_unseen(self) -> int | None:
        number = next(each for each in range(1, len(self.whole_lines) + 2) if each not in self.whole_lines)
        return None if self.line_count is not None and number > self.line_count else number


class SeenFiles:
    """`earlier` is the checkpoint of the conversation that the agent goes on with, as lines of JSON."""

    def __init__(self, earlier: str = "") -> None:
        self._earlier = earlier
        self._readings: dict[Path, _Reading] = {}
        # The hashes of the lines that the agent knows in other ways than by `read`.
        self._known_lines: set[int] = set()

    def note(self, text: str) -> None:
        """The agent has written this text or has been shown it, as by `cat`."""
        for line in text.splitlines():
            self._known_lines.update((hash(line.strip()), hash(_LINE_NUMBER.sub("", line).strip())))

    def opened(self, path: Path, status: os.stat_result) -> None:
        if path not in self._readings or self._readings[path].version != version(status):
            self._readings[path] = _Reading(version(status))

    def shown(self, path: Path, number: int, column: int, cut_at: int | None) -> None:
        """A line was shown from `column` on: up to `cut_at`, or to its end."""
        reading = self._readings[path]
        if column <= reading.cut_lines.get(number, 1):
            if cut_at is None:
                reading.whole_lines.add(number)
            else:
                reading.cut_lines[number] = max(cut_at, reading.cut_lines.get(number, 1))

    def ended(self, path: Path, line_count: int) -> None:
        self._readings[path].line_count = line_count

    def wrote(self, path: Path) -> None:
        self._readings[path] = _Reading(version(path.stat()), line_count=0)

    def edited(self, path: Path, before: os.stat_result) -> None:
        """An agent that knew the whole file still does. For any other, the line numbers no longer hold."""
        reading = self._readings.get(path)
        if reading and reading.version == version(before):
            is_whole = reading.first_unseen is None
            self._readings[path] = _Reading(version(path.stat()), line_count=0 if is_whole else None)

    def why_not_replace(
        self, path: Path, status: os.stat_result, text: str, roots: Iterable[Path]
    ) -> str | None:
        """None if nothing would be lost unseen. `text` is the file as the agent would be shown it."""
        if reading := self._readings.get(path):
            if reading.version != version(status):
                return "has changed since you read it. Read it again first, or use edit."
            if (unseen := reading.first_unseen) and text.strip():
                return f"has text that you have not read, from line {unseen}. Read the rest, or use edit."
        elif not (self._is_recalled(text) or _git_can_restore(path, roots)):
            return "holds text that you have not seen and that git cannot restore. Read it, or use edit."
        return None

    def _is_recalled(self, text: str) -> bool:
        earlier, self._earlier = self._earlier, ""
        # A tool call's arguments are JSON within JSON.
        for outer in _strings_in(earlier):
            for told in (outer, *(_strings_in(outer) if outer.startswith("{") else ())):
                self.note(told)
        return all(hash(line.strip()) in self._known_lines for line in text.splitlines() if line.strip())


def _strings_in(text: str) -> Iterator[str]:
    for found in JSON_STRING.findall(text):
        with suppress(ValueError):
            yield json.loads(found)


def _git_can_restore(path: Path, roots: Iterable[Path]) -> bool:
    """The file is compared here, as git would run the filters of whatever repository an agent has made."""
    root = next((root for root in roots if path.is_relative_to(root)), None)
    staged = root and ask_names(path.parent, "ls-files", "--stage", "--", f":(literal){path.name}")
    if not staged:
        return False
    blob, data = staged[0].split(" ")[1], path.read_bytes()
    return any(
        hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % len(form) + form).hexdigest()
        == blob
        for form in (data, data.replace(b"\r\n", b"\n"))
    )
