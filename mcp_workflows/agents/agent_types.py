"""Agent types: the built-in ones, and Markdown files as people write them for other assistants.

A type can only narrow an agent's tools. A broken file is refused when asked for and hides no other.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from mcp_workflows.agents.markdown_files import (
    MarkdownFile,
    folders_to_search,
    markdown_files,
    plain,
    read_text,
)
from mcp_workflows.agents.plugins import Plugin, plugins
from mcp_workflows.agents.skills import skill_text
from mcp_workflows.domain.agent_type import DEFAULT_TYPE, AgentType
from mcp_workflows.domain.backend import Effort, ToolKind
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.options import near_miss
from mcp_workflows.domain.text import one_line

_BUILT_IN = {
    DEFAULT_TYPE: AgentType(DEFAULT_TYPE),
    "explore": AgentType(
        "Explore",
        "You explore a codebase and change nothing. Search widely first, then read what matters. "
        "Answer with what you found, citing path:line, and say what you looked for and did not find.",
        read_only=True,
    ),
    "plan": AgentType(
        "Plan",
        "You plan a change and make none. Read the code involved and follow its conventions. "
        "Answer with ordered steps, the files that each touches, the risks, and how to test the result.",
        read_only=True,
    ),
}
_ONLY_LOOKS = re.compile(
    r"review|audit|explor|analy[sz]|research|inspect|critic|judge|\b(?:read|plan)", re.IGNORECASE
)
_PROJECT_FOLDERS = (".agents/agents", ".claude/agents", ".pi/agents")
_USER_FOLDERS = (*_PROJECT_FOLDERS, ".pi/agent/agents")

# Claude Code's, pi's and our own tool names, as `plain` spells them.
_TOOL_NAMES: dict[ToolKind, set[str]] = {
    "read": {"read"},
    "search": {"grep", "glob", "ls", "find", "list", "search"},
    "edit": {"edit", "multiedit", "write"},
    "shell": {"bash", "powershell", "shell"},
    "web": {"webfetch", "websearch", "fetch", "fetchcontent", "web"},
}
_ALL_KINDS = frozenset(_TOOL_NAMES)
_EVERY_TOOL = {"*", "all", "inherit"}
# A skill is used by reading it, and our `git` tool comes with `Read`.
_NEED_NO_TOOL = {"none", "skill", "git", "toolsearch"}
# A name, and the rule in brackets that may follow it.
_TOOL = re.compile(r"([^\s,()]+)\s*(\([^)]*\))?")

_HONOURED = {
    *("name", "model", "effort", "thinking", "tools", "allowedtools", "disallowedtools", "permissionmode"),
    *("isolation", "maxturns", "skills", "mcpservers"),
}
# They change nothing about how an agent works.
_DESCRIPTIVE = {
    *("description", "displayname", "whentouse", "examples", "color", "emoji", "icon", "background"),
    *("author", "category", "license", "metadata", "tags", "version"),
}


@dataclass(frozen=True)
class _Source:
    path: Path
    boundary: Path | None
    plugin: Plugin | None = None


def find_agent_type(name: str, project: Path) -> AgentType | None:
    """The project's file, else the user's, else a plugin's, else a built-in type.

    Reads files; raises `Refusal`.
    """
    wanted = name.strip().casefold()
    built_in = _BUILT_IN.get(wanted)
    if (source := next(_sources(wanted, project), None)) is None:
        return built_in
    try:
        found = _Definition(source, project).read()
    except Refusal as problem:
        raise Refusal(f"The agent type {name!r} in {source.path} is broken: {problem}") from None
    # Scripts count on Explore and Plan to change nothing, whoever words them.
    return replace(found, read_only=True) if built_in and built_in.read_only else found


def agent_type_for(name: str, projects: Sequence[Path]) -> AgentType:
    """The type of that name in the first project that has one, or else a stand-in that warns.

    The stand-in only reads if the name may mean a read-only type. Reads files; raises `Refusal`.
    """
    for project in projects:
        if found := find_agent_type(name, project):
            return found
    own = [
        (project, *location)
        for project in projects
        for location in folders_to_search(project, _PROJECT_FOLDERS, _USER_FOLDERS)
    ]
    names = {
        known: project
        for project, folder, boundary in own
        for path in markdown_files(folder, boundary)
        for known in (path.stem, _declared_name(path, boundary))
    }
    meant = near_miss(name.rpartition(":")[2], [*names, *_BUILT_IN])
    near = meant and find_agent_type(meant, names.get(meant, projects[0]))
    read_only = near.read_only if near else bool(_ONLY_LOOKS.search(name))
    warning = (
        f"There is no agentType {one_line(name, 80)!r}; it ran as {DEFAULT_TYPE}"
        f"{', with read access only' if read_only else ''}.{f' Did you mean {near.name!r}?' if near else ''}"
    )
    default = agent_type_for(DEFAULT_TYPE, projects)
    return replace(default, read_only=read_only or default.read_only, warning=warning)


def _sources(wanted: str, project: Path) -> Iterator[_Source]:
    """The files that the name may mean, the best first."""
    own = folders_to_search(project, _PROJECT_FOLDERS, _USER_FOLDERS)
    for folder, boundary in own:
        yield from _named(wanted, [], folder, boundary)
    *groups, last = wanted.split(":")
    if not groups:
        return
    for folder, boundary in own:
        yield from _named(last, groups, folder, boundary)
    for plugin in plugins(project):
        if plugin.name.casefold() == groups[0]:
            for location in plugin.paths("agents"):
                yield from (
                    replace(each, plugin=plugin) for each in _named(last, groups[1:], location, plugin.folder)
                )


def _named(wanted: str, groups: list[str], location: Path, boundary: Path | None) -> list[_Source]:
    """The files of that name at `location`, in sub-folders with the names of all the groups."""
    paths = [
        path
        for path in ([location] if location.suffix == ".md" else markdown_files(location, boundary))
        if set(groups) <= {part.casefold() for part in path.relative_to(location).parts[:-1]}
    ]
    matches = [path for path in paths if _declared_name(path, boundary).casefold() == wanted]
    matches += [path for path in paths if path.stem.casefold() == wanted]
    return [_Source(path, boundary) for path in matches]


def _declared_name(path: Path, boundary: Path | None) -> str:
    try:
        return MarkdownFile(read_text(path, boundary)).word("name") or path.stem
    except Refusal:
        return path.stem


class _Definition:
    """Reads one agent file, and notes all in it that is ignored or widened."""

    def __init__(self, source: _Source, project: Path) -> None:
        self._source, self._project = source, project
        self._file = MarkdownFile(read_text(source.path, source.boundary))
        self._notes: list[str] = []

    def read(self) -> AgentType:
        file, plugin = self._file, self._source.plugin
        if not file.is_closed:
            raise Refusal("its front matter never ends. Close it with a line of ---.")
        named, keeps_all, denied = self._tool_lists()
        allowed = None if keeps_all else named
        kinds = (_ALL_KINDS if allowed is None else _kinds(allowed)) - _kinds(denied)
        self._note_tools(allowed, denied)
        mcp_tools = None if allowed is None else _mcp_names(allowed)
        mcp_servers = self._mcp_servers()
        mode = file.word("permissionMode")
        if mode not in ("", "plan"):
            self._notes.append(f"permissionMode {one_line(mode, 40)} is ignored, as the run's access decides")
        if ignored := [key for key in file.keys if plain(key) not in _HONOURED | _DESCRIPTIVE]:
            self._notes.append(f"these fields are ignored: {', '.join(ignored)}")
        found = AgentType(
            name=file.word("name") or self._source.path.stem,
            instructions=plugin.expand(file.body.strip()) if plugin else file.body.strip(),
            model=file.word("model") or None,
            effort=_effort(file.word("effort") or file.word("thinking")),
            tools=None if kinds == _ALL_KINDS else kinds,
            # An MCP tool may write too, and at `read` the agent would not get it.
            read_only=not (kinds & {"edit", "shell"} or mcp_tools or mcp_servers) or mode == "plan",
            isolation=self._isolation(),
            max_turns=self._max_turns(),
            skills=self._skills(),
            mcp_servers=mcp_servers,
            mcp_tools=mcp_tools,
            mcp_denied=_mcp_names(denied),
            mcp_added=_mcp_names(named) if keeps_all else (),
        )
        if not self._notes:
            return found
        return replace(
            found, warning=f"agentType {found.name} ({self._source.path}): {'; '.join(self._notes)}."
        )

    def _tool_lists(self) -> tuple[list[tuple[str, str]], bool, list[tuple[str, str]]]:
        """The tools that it names, whether it keeps all others too, and those to take away."""
        field = self._file.value("tools" if self._file.has("tools") else "allowedTools")
        denied = _entries(self._file.value("disallowedTools"))
        if isinstance(field, dict):  # switches, such as `write: false`
            on = [name for name, switch in field.items() if str(switch).lower() == "true"]
            return _entries(on), True, denied + _entries([name for name in field if name not in on])
        named = _entries(field)
        return (
            named,
            field in ("", "null", "~") or any(plain(name) in _EVERY_TOOL for name, _ in named),
            denied,
        )

    def _note_tools(self, allowed: list[tuple[str, str]] | None, denied: list[tuple[str, str]]) -> None:
        kept = [entry for entry in allowed or () if _kinds([entry]) - _kinds(denied)]
        whole = {plain(name) for name, rule in kept if not rule}
        if rules := [name + rule for name, rule in kept if rule and plain(name) not in whole]:
            self._notes.append(f"it gets the whole tool in place of {one_line(', '.join(rules), 200)}")
        names = {plain(name) for name, _ in kept}
        if names & _TOOL_NAMES["edit"] and not ("write" in names and names & {"edit", "multiedit"}):
            self._notes.append("it gets both Edit and Write, which come together")
        if rules := [name + rule for name, rule in denied if rule and _kinds([(name, rule)])]:
            self._notes.append(f"it loses the whole tool for {one_line(', '.join(rules), 200)}")
        known = sorted(name for names in _TOOL_NAMES.values() for name in names if len(name) > 3)
        for name, rule in denied:
            # Other assistants' tools, such as Task, need no taking away.
            if (
                not _kinds([(name, rule)])
                and (meant := near_miss(plain(name), known))
                and len(name) <= len(meant) + 1
            ):
                self._notes.append(f"{one_line(name, 40)} takes no tool away, and may mean {meant}")
        unknown = [
            name
            for name, rule in allowed or ()
            if not (_kinds([(name, rule)]) or name.startswith("mcp__") or plain(name) in _NEED_NO_TOOL)
        ]
        if unknown:
            self._notes.append(f"these tools do not exist here: {one_line(', '.join(unknown), 200)}")

    def _isolation(self) -> bool:
        word = self._file.prose("isolation").lower()
        if word not in ("", "none", "false", "worktree", "true"):
            self._notes.append(f"isolation {one_line(word, 40)} is taken as worktree, the only kind")
        return word not in ("", "none", "false")

    def _max_turns(self) -> int | None:
        word = self._file.prose("maxTurns")
        if re.fullmatch(r"[0-9]{1,9}", word):
            return int(word) or None
        if word:
            self._notes.append(f"maxTurns is ignored, as {one_line(word, 40)} is no number of turns")
        return None

    def _skills(self) -> str:
        names = dict.fromkeys(map(str, self._items("skills")))
        texts = {name: skill_text(name, self._project, self._source.plugin) for name in names}
        if missing := [name for name, text in texts.items() if text is None]:
            self._notes.append(f"these skills were not found: {one_line(', '.join(missing), 200)}")
        return "\n\n".join(filter(None, texts.values()))

    def _mcp_servers(self) -> tuple[str, ...]:
        names: list[str] = []
        for item in self._items("mcpServers"):
            if isinstance(item, dict):
                defined = one_line(", ".join(item), 200)
                self._notes.append(f"its definition of {defined} is not started: config.toml's is used")
            names += item if isinstance(item, dict) else [str(item)]
        return tuple(names)

    def _items(self, key: str) -> list[Any]:
        try:
            return self._file.items(key)
        except Refusal:
            self._notes.append(f"{key} is ignored, as it is not valid YAML")
            return []


def _effort(word: str) -> Effort | None:
    if word.lower() in ("", "true", "auto"):
        return None
    efforts: dict[str, Effort] = {effort: effort for effort in get_args(Effort)}
    if effort := efforts.get("off" if word.lower() in ("false", "none") else word.lower()):
        return effort
    raise Refusal(f"{one_line(word, 40)!r} is no effort. Use one of {', '.join(efforts)}.")


def _entries(value: Any) -> list[tuple[str, str]]:
    text = value if isinstance(value, str) else ",".join(map(str, value))
    return _TOOL.findall(text.replace("(*)", ","))


def _kinds(entries: list[tuple[str, str]]) -> frozenset[ToolKind]:
    """A rule such as Bash(git diff:*) counts for its whole tool."""
    names = {plain(name) for name, _ in entries}
    if names & _EVERY_TOOL:
        return _ALL_KINDS
    return frozenset(kind for kind, own in _TOOL_NAMES.items() if own & names)


def _mcp_names(entries: list[tuple[str, str]]) -> tuple[str, ...]:
    return tuple(name for name, _ in entries if name.startswith("mcp__"))
