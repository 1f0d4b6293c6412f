"""Skills: folders with a SKILL.md. An agent gets a short index, and reads a skill when it needs one."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mcp_workflows.agents.markdown_files import MarkdownFile, folders_to_search, read_text
from mcp_workflows.agents.plugins import Plugin, plugins
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.access.project_folders import holds_home, projects_at
from mcp_workflows.workspace.git.base_versions import BaseVersions

_FOLDERS = (".agents/skills", ".claude/skills")
_FILE = "SKILL.md"
# A skill may lie in a folder that groups several.
_DEPTH = 3
_INDEX_CHARS = 8000
_DESCRIPTION_CHARS = (60, 300)
_HOW_TO_USE = f"Skills. If one fits your task, read its {_FILE} first and follow it."


@dataclass(frozen=True)
class _Skill:
    folder: Path
    file: MarkdownFile

    @property
    def name(self) -> str:
        return self.file.prose("name") or self.folder.name


def skills_index(
    directory: Path, workspace: Path, warn: Callable[[str], None], base: BaseVersions | None = None
) -> str:
    """For the prompt of an agent that works in `directory`. Empty if there are no skills."""
    skills: dict[str, _Skill] = {}
    for top, boundary in _tops(directory, workspace):
        for skill in _skills_in(top, boundary, warn):
            # An agent is told to read and follow a skill, so one that is under review is not offered.
            if not (base and (base.differs(skill.folder / _FILE) or base.below(skill.folder))):
                skills.setdefault(skill.name.casefold(), skill)
    offered = [
        each for each in skills.values() if each.file.prose("disable-model-invocation").lower() != "true"
    ]
    if not offered:
        return ""
    least, most = _DESCRIPTION_CHARS
    width = min(max(_INDEX_CHARS // len(offered), least), most)
    lines = [
        f"- {_shown(skill.folder / _FILE, directory, workspace)}: "
        + one_line(skill.file.prose("description") or skill.file.body, width)
        for skill in offered
    ]
    return "\n".join([_HOW_TO_USE, *lines])


def skill_text(name: str, project: Path, plugin: Plugin | None) -> str | None:
    """A skill in full, for an agent type that starts with it. A plugin's types get its own skills first."""
    prefix, _, wanted = name.casefold().rpartition(":")
    owners = [each for each in plugins(project) if each.name.casefold() == prefix] if prefix else [plugin]
    tops = [(top, each.folder, each) for each in owners if each for top in each.paths("skills")]
    own = (
        []
        if prefix
        else [(top, boundary, None) for top, boundary in folders_to_search(project, _FOLDERS, _FOLDERS)]
    )
    for top, boundary, owner in (*tops, *own):
        for skill in _skills_in(top, boundary, lambda _: None):
            names = (skill.name, skill.folder.name, skill.folder.relative_to(top).as_posix())
            if wanted in map(str.casefold, names):
                folder = _shown(skill.folder, project.resolve(), project.resolve())
                body = skill.file.body.strip().replace("${CLAUDE_SKILL_DIR}", folder)
                body = owner.expand(body) if owner else body
                return f"The skill {name}, whose files are in {folder}:\n\n{body}"
    return None


def skill_folders(directory: Path, workspace: Path) -> tuple[Path, ...]:
    """The folders outside the workspace that its agents must be able to read, in order to use skills."""
    tops = _tops(directory, workspace)
    for project in projects_at(directory, workspace):
        tops += [(top, plugin.folder) for plugin in plugins(project) for top in plugin.paths("skills")]
    folders = {real(folder) for top, boundary in tops for folder in _folders_in(top, boundary, _DEPTH)}
    return tuple(sorted(each for each in folders if not (each.is_relative_to(workspace) or holds_home(each))))


def _tops(directory: Path, workspace: Path) -> list[tuple[Path, Path | None]]:
    own = [
        top
        for project in projects_at(directory, workspace)
        for top in folders_to_search(project, _FOLDERS, ())
    ]
    return list(dict.fromkeys([*own, *folders_to_search(workspace, (), _FOLDERS)]))


def _folders_in(folder: Path, boundary: Path | None, depth: int) -> Iterator[Path]:
    if boundary and not real(folder).is_relative_to(boundary):
        return
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return
    if _FILE in names:
        yield folder
    elif depth:
        for name in names:
            if not name.startswith("."):
                yield from _folders_in(folder / name, boundary, depth - 1)


def _skills_in(top: Path, boundary: Path | None, warn: Callable[[str], None]) -> Iterator[_Skill]:
    for folder in _folders_in(top, boundary, _DEPTH):
        try:
            file = MarkdownFile(read_text(folder / _FILE, boundary))
            if not file.is_closed:
                raise Refusal("its front matter never ends. Close it with a line of ---.")
        except Refusal as problem:
            warn(f"The skill in {folder} was left out: {problem}")
        else:
            yield _Skill(folder, file)


def _shown(path: Path, directory: Path, workspace: Path) -> str:
    """Relative where it can be, so that it holds in a worktree and in another clone."""
    if path.is_relative_to(workspace):
        return Path(os.path.relpath(path, directory)).as_posix()
    return path.as_posix()
