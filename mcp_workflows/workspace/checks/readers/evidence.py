"""What a command left behind for the readers."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

_MOST_BYTES = 256 << 20
_DEPENDENCIES = frozenset({"node_modules", "site-packages", "dist-packages", ".venv", ".tox", ".cargo"})


@dataclass(frozen=True)
class Evidence:
    # Both streams, without colours.
    output: str
    # The folder in which the hooks wrote their logs, and the folder $WORKFLOW_RESULTS.
    logs: Path
    results: Path
    # The check's folder and the project's top, as this process finds them.
    directory: Path
    top: Path
    # The top as the command saw it, which differs in a mounted worktree.
    seen_top: Path
    masks: Mapping[str, str] = field(default_factory=dict)

    def files(self, folder: Path, pattern: str) -> Iterator[tuple[Path, bytes]]:
        """The command could write there, so no link is followed."""
        for file in sorted(folder.glob(pattern)):
            if Path(os.path.realpath(file)) == file and file.is_file():
                with file.open("rb") as stream:
                    data = stream.read(_MOST_BYTES)
                for secret, label in self.masks.items():
                    data = data.replace(os.fsencode(secret), label.encode())
                yield file, data

    def logged_by(self, tool: str) -> list[list[dict[str, Any]]]:
        """The log entries of each of a runner's processes. A killed process may leave half a line."""
        files = self.files(self.logs, f"{tool}-*.jsonl")
        return [[json.loads(line) for line in data.split(b"\n")[:-1]] for _, data in files]

    def ended_clean(self, tool: str) -> bool:
        return any(self.logs.glob(f"{tool}-*.clean"))

    def name_of(self, file: str) -> str:
        """A file's name from the check's folder, which is the same in every checkout."""
        path = self._path(file)
        inside = path.is_relative_to(self.top)
        return Path(os.path.relpath(path, self.directory)).as_posix() if inside else file

    def is_projects(self, file: str) -> bool:
        path = self._path(file)
        is_own = path.is_relative_to(self.top) and _DEPENDENCIES.isdisjoint(path.relative_to(self.top).parts)
        return is_own and os.path.isfile(path)  # noqa: PTH113

    def lines_of(self, file: str) -> list[str]:
        path = Path(os.path.realpath(self._path(file)))
        with contextlib.suppress(OSError):
            if self.is_projects(str(path)):
                return path.read_text(encoding="utf-8", errors="replace").splitlines()
        return []

    def _path(self, file: str) -> Path:
        if file.startswith("file:"):
            file = url2pathname(urlsplit(file).path)
        path = Path(os.path.normpath(self.directory / file))
        if path.is_relative_to(self.seen_top) and not path.is_relative_to(self.top):
            return self.top / path.relative_to(self.seen_top)
        return path
