"""A project's instructions, found as assistants find them.

An agent starts with those of its folder and the folders above it. It gets those of any other folder, and
a rule that names paths, when it first reads a file that they are about. All are bounded in size.
"""

import os
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from mcp_workflows.agents.markdown_files import MarkdownFile, markdown_files, read_text
from mcp_workflows.agents.skills import skills_index
from mcp_workflows.agents.tools.files import fingerprint
from mcp_workflows.agents.tools.globs import Glob
from mcp_workflows.agents.tools.tool import QUICK_THREADS, Tool
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Link, ToolKind
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.limits import KIB
from mcp_workflows.workspace.access.paths import is_private, real, within
from mcp_workflows.workspace.access.project_folders import project_folders
from mcp_workflows.workspace.access.secrets import secrets_of
from mcp_workflows.workspace.git.base_versions import BaseVersions

if TYPE_CHECKING:
    from mcp_workflows.agents.tools.toolbox import Toolbox

_ALSO = (".claude/CLAUDE.md", "CLAUDE.local.md")
_MAX_BYTES = 32 * KIB
_IMPORT_DEPTH = 5
_CODE = re.compile(r"^[ \t]*(`{3,}|~{3,}).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s\0#*])+)")


def project_instructions(directory: Path, scope: Scope, warn: Callable[[str], None] = lambda _: None) -> str:
    """What an agent that works in `directory` starts with, skills included. It reads files."""
    finder = _Finder(directory, scope, warn)
    parts = [
        finder.sections(finder.at_start()),
        finder.waiting_rules(),
        skills_index(directory, finder.workspace, warn, finder.base),
    ]
    return "\n\n".join(filter(None, parts))


class LaterInstructions:
    """Gives one agent each of the other instructions once, as it reads files.

    `told` is the conversation so far, whose instructions are not given again.
    """

    def __init__(self, scope: Scope, link: Link, told: str = "") -> None:
        self._scope, self._link, self._told = scope, link, told
        self._finder: _Finder | None = None
        self._one_at_a_time = anyio.Lock(fast_acquire=True)

    def toolbox(self, kinds: frozenset[ToolKind] | None, extra: Sequence[Tool]) -> "Toolbox":
        """The agent's tools, with a `read` that adds the instructions."""
        from mcp_workflows.agents.tools.toolbox import Toolbox

        toolbox = Toolbox(self._scope, kinds, self._link, extra, self.after_read, self._told)
        # A cycle would keep a finished agent's conversation in memory.
        self._toolbox = weakref.proxy(toolbox)
        return toolbox

    def forget(self) -> None:
        """The agent's conversation was compacted."""
        self._finder, self._told = None, ""

    async def after_read(self, path: Path) -> str:
        warnings: list[str] = []
        async with self._one_at_a_time:
            text, looked_at = await QUICK_THREADS.run(lambda: self._find(path, warnings))
        for warning in warnings:
            self._link.warn(warning)
        # So that a resume notices a new or changed file.
        for each, digest in looked_at.items():
            self._toolbox.depends_on(each, digest)
        return text

    def _find(self, path: Path, warnings: list[str]) -> tuple[str, dict[Path, str]]:
        if self._finder is None:
            self._finder = _Finder(self._scope.directory, self._scope, lambda _: None)
            self._finder.at_start()
        finder = self._finder
        finder.warn, finder.looked_at = warnings.append, []
        files = [file for file in finder.about(path) if finder.heading(file) not in self._told]
        # The agent has just read that one itself.
        text = finder.sections([file for file in files if file.path != path])
        return text, {each: fingerprint(each) for each in finder.looked_at}


@dataclass(frozen=True)
class _File:
    path: Path
    text: str
    # How many lines of the file come before the text.
    skipped_lines: int = 0


def _base_of(top: Path, commit: str) -> BaseVersions:
    if base := BaseVersions.of_work(top, commit):
        return base
    raise CallFailure(Cause.COMMAND, f"instructionsFrom names {commit!r}, which is no commit of {top}.")


class _Finder:
    """Finds each text once, and only in the project or where the agent may read."""

    def __init__(self, directory: Path, scope: Scope, warn: Callable[[str], None]) -> None:
        self.workspace = next((root for root in scope.roots if directory.is_relative_to(root)), directory)
        self.warn = warn
        self.looked_at: list[Path] = []
        self._directory, self._scope = directory, scope
        self._top = project_folders(self.workspace)[-1]
        self.base = _base_of(self._top, scope.instructions_from) if scope.instructions_from else None
        self._entered: set[Path] = set()
        self._taken: set[Path | str] = set()
        # The rules that wait for a file, each with the folder that its globs start from.
        self._waiting: dict[_File, tuple[Path, dict[str, Glob]]] = {}

    def at_start(self) -> list[_File]:
        return self._down_to(self._directory)

    def about(self, path: Path) -> list[_File]:
        if not path.is_relative_to(self.workspace):
            return []
        files = self._down_to(path.parent)
        for rule, (folder, globs) in list(self._waiting.items()):
            if path.is_relative_to(folder):
                below = path.relative_to(folder)
                if any(
                    glob.matches(each.as_posix())
                    for glob in globs.values()
                    for each in (below, *below.parents[:-1])
                ):
                    del self._waiting[rule]
                    self.looked_at.append(rule.path)
                    files += self._with_imports(rule)
        return files

    def waiting_rules(self) -> str:
        """For an agent that makes a new file, or reads by a command."""
        lines = [
            f"- {self._name(rule.path)}: {', '.join(globs)}" for rule, (_, globs) in self._waiting.items()
        ]
        return (
            "\n".join(["Read each of these rules before you change files at its paths:", *lines])
            if lines
            else ""
        )

    def heading(self, file: _File) -> str:
        return f"Project instructions, from {self._name(file.path)}:"

    def sections(self, files: list[_File]) -> str:
        sections, room = {}, _MAX_BYTES
        # Shortest first, so that a long file gets the room that the others leave.
        for done, file in enumerate(sorted(files, key=lambda file: len(file.text.encode()))):
            data, share = file.text.encode(), room // (len(files) - done)
            room -= min(len(data), share)
            text = data[:share].decode(errors="ignore")
            if len(data) > share:
                line = file.skipped_lines + text.count("\n") + 1
                text += f"\n[Cut here: read {self._name(file.path)} from line {line} for the rest.]"
                self.warn(
                    f"The project's instructions are over {_MAX_BYTES // KIB} KiB, so the longest files are "
                    "cut. Agents are told where to read the rest."
                )
            sections[file] = f"{self.heading(file)}\n\n{text.strip()}"
        return "\n\n".join(sections[file] for file in files)

    def _name(self, path: Path) -> str:
        return (
            Path(os.path.relpath(path, self._directory)) if path.is_relative_to(self._top) else path
        ).as_posix()

    def _down_to(self, last: Path) -> list[_File]:
        files: list[_File] = []
        for folder in reversed((last, *last.parents)):
            if folder.is_relative_to(self._top) and folder not in self._entered:
                self._entered.add(folder)
                files += [each for file in self._in_folder(folder) for each in self._with_imports(file)]
        return files

    def _in_folder(self, folder: Path) -> Iterator[_File]:
        agents, claude, *others = (self._read(folder / name) for name in ("AGENTS.md", "CLAUDE.md", *_ALSO))
        # Where there are both, they mostly say the same to two assistants, unless one adds to the other.
        if agents and claude and real(agents.path) not in map(real, self._imports(claude)):
            claude = None
        yield from filter(None, (agents, claude, *others))
        rules = list(markdown_files(folder / ".claude/rules", self._top))
        changed = self.base.below(folder / ".claude/rules") if self.base else []
        for path in (*rules, *(each for each in changed if each.suffix == ".md" and each not in rules)):
            if not (file := self._read(path)):
                continue
            source = MarkdownFile(file.text)
            body = source.body if source.is_closed else file.text
            rule = _File(path, body, file.text.count("\n") - body.count("\n"))
            try:
                globs = {glob: Glob(glob) for glob in map(str, source.items("paths"))}
            except Refusal as problem:
                self.warn(f"The rule {path} is given to every agent, as its paths cannot be read: {problem}")
                globs = {}
            if globs:
                self._waiting[rule] = folder, globs
            else:
                yield rule

    def _read(self, path: Path) -> _File | None:
        self.looked_at.append(path)
        if self.base and self.base.differs(path):
            return _File(path, text) if (text := self.base.text(path)) else None
        if not os.path.lexists(path) or is_private(real(path), self._scope):
            return None
        try:
            text = read_text(path, self._boundary(path), whole=False)
        except Refusal as problem:
            self.warn(f"The instructions in {path} were left out: {problem}")
            return None
        return _File(path, text) if text.strip() else None

    def _boundary(self, path: Path) -> Path:
        """An agent can write files in the workspace, so those must not reach what it cannot read."""
        return self.workspace if path.is_relative_to(self.workspace) else self._top

    def _with_imports(self, file: _File, depth: int = _IMPORT_DEPTH) -> list[_File]:
        identities: set[Path | str] = {real(file.path), file.text.strip()}
        if not (self._taken.isdisjoint(identities) and file.text.strip()):
            return []
        self._taken |= identities
        files = [file]
        for path in self._imports(file):
            target = real(path)
            self.looked_at.append(path)
            if self.base and self.base.differs(plain := Path(os.path.normpath(path))):
                if depth and (earlier := self._read(plain)):
                    files += self._with_imports(earlier, depth - 1)
                continue
            # Most words after an @ are people and packages.
            if target in self._taken or not os.path.isfile(target):  # noqa: PTH113 - it never raises
                continue
            try:
                if not depth:
                    raise Refusal(f"imports go only {_IMPORT_DEPTH} files deep.")
                reach = (self._boundary(file.path), *self._scope.read_paths)
                if not within(target, reach) or is_private(target, self._scope):
                    raise Refusal("it is outside the workspace. Add its folder to read_paths in config.toml.")
                text = secrets_of(self._scope).find().mask(read_text(target, None, whole=False))
                files += self._with_imports(_File(target, text), depth - 1)
            except Refusal as problem:
                self.warn(f"{file.path} imports {target}, which was left out: {problem}")
        return files

    def _imports(self, file: _File) -> list[Path]:
        names = [
            name.replace("\\ ", " ").rstrip(".,;:!?)") for name in _IMPORT.findall(_CODE.sub("", file.text))
        ]
        folder = (file.path if self.base and self.base.differs(file.path) else real(file.path)).parent
        return [folder / os.path.expanduser(name) for name in names if name]  # noqa: PTH111
