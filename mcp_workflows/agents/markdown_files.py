"""The Markdown files that people write for assistants: agent files, skills, rules and instructions.

A `boundary` is the project that a file belongs to. No link is followed out of it, or a cloned repository
could have any of the user's files sent to a model. The user's own files have none.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import dedent
from typing import Any

from mcp_workflows.agents.tools.files import decoded, open_regular
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import KIB
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.access.project_folders import project_folders

MAX_BYTES = 256 * KIB

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
# A key at the margin and the lines that belong to it.
_FIELD = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(.*(?:\n(?:[ \t\]#-].*|$))*)""", re.MULTILINE)


def folders_to_search(
    project: Path, in_project: Sequence[str], in_home: Sequence[str]
) -> list[tuple[Path, Path | None]]:
    """The folders to look in, each with its boundary: the project's from the nearest up, then the user's."""
    folders = project_folders(project.resolve())
    own = [(folder / name, folders[-1]) for folder in folders for name in in_project]
    return [*own, *((Path.home() / name, None) for name in in_home)]


def markdown_files(top: Path, boundary: Path | None) -> Iterator[Path]:
    entered = set()
    for name, folders, files in os.walk(top, followlinks=True):
        folder = real(name)
        if folder in entered or (boundary and not folder.is_relative_to(boundary)):
            folders.clear()
        entered.add(folder)
        folders.sort()
        yield from (Path(name, file) for file in sorted(files) if file.lower().endswith(".md"))


def read_text(path: Path, boundary: Path | None, *, whole: bool = True) -> str:
    """Raises `Refusal`. A file over `MAX_BYTES` is refused if it must be `whole`, and cut otherwise."""
    target = real(path)
    if boundary and not target.is_relative_to(boundary):
        raise Refusal("it is a link that leaves the project. Copy it in, or link it from your home folder.")
    try:
        with open_regular(target) as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Refusal(f"it cannot be read ({error.strerror}).") from None
    text = decoded(data)
    if "\0" in text or (whole and len(data) > MAX_BYTES):
        raise Refusal(f"it must be text of at most {MAX_BYTES // KIB} KiB.")
    return re.sub(r"\r\n?", "\n", text)


def plain(word: str) -> str:
    """One spelling for `maxTurns`, `max_turns` and `max-turns`."""
    return word.lower().replace("_", "").replace("-", "")


class MarkdownFile:
    """A text with front matter. A field is parsed only when asked for: a description is often not YAML.

    A field that cannot be parsed raises `Refusal`.
    """

    def __init__(self, text: str) -> None:
        front, self.body = "", text
        if opening := _OPENING.match(text):
            front, *body = _CLOSING.split(text[opening.end() :], maxsplit=1)
            self.body = body[0] if body else ""
        self.is_closed = not opening or bool(body)
        fields = _FIELD.findall(dedent(front))
        self.keys = [key for key, _ in fields]
        self._sources: dict[str, str] = {plain(key): source for key, source in fields}

    def has(self, key: str) -> bool:
        return plain(key) in self._sources

    def value(self, key: str) -> Any:
        if not (source := self._sources.get(plain(key))):
            return ""
        import yaml

        try:
            # This loader leaves every scalar a string, so `thinking: off` is not False.
            return yaml.load(f"key: {source}", yaml.BaseLoader)["key"]
        except yaml.YAMLError:
            if source.strip().startswith(("[", "{", '"', "'")):
                raise Refusal(
                    f"{key} is not valid YAML: {one_line(source, 80)}. Check its brackets and quotes."
                ) from None
            if source.strip().startswith("- "):  # such as unquoted globs
                return [item.strip("\"'") for item in re.findall(r"^\s*- +(.*\S)", source, re.MULTILINE)]
            return source.strip()  # such as `*`, or `Bash(git commit: *)`

    def word(self, key: str) -> str:
        value = self.value(key)
        if not isinstance(value, str):
            raise Refusal(f"{key} must be a single value, not a list or a table.")
        return "" if value.strip().lower() in ("inherit", "default", "null", "~") else value.strip()

    def prose(self, key: str) -> str:
        """A field as text, however it is written."""
        try:
            return self.word(key)
        except Refusal:
            return self._sources[plain(key)].strip()

    def items(self, key: str) -> list[Any]:
        """A list, written as one or with commas. A comma in braces belongs to a glob."""
        value = self.value(key)
        if isinstance(value, str):
            return [item.strip() for item in re.split(r",(?![^{]*\})", self.word(key)) if item.strip()]
        return value if isinstance(value, list) else [value]
