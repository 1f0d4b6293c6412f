"""Agent types: the built-in ones, and Markdown files as people write them for other assistants.

A type can only narrow an agent's tools. A broken file is refused when asked for and hides no other.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from mcp_workflows.agents.tools.files import open_regular
from mcp_workflows.domain.agent_type import AgentType
from mcp_workflows.domain.backend import Effort, ToolKind
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import KIB
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.paths import real

_BUILT_IN = {
    "general-purpose": AgentType("general-purpose"),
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
_PROJECT_FOLDERS = (".agents/agents", ".claude/agents", ".pi/agents")
_USER_FOLDERS = (*_PROJECT_FOLDERS, ".pi/agent/agents")
_MAX_BYTES = 256 * KIB

# Claude Code's, pi's and our own tool names, as `_plain` spells them.
_TOOL_NAMES: dict[ToolKind, set[str]] = {
    "read": {"read"},
    "search": {"grep", "glob", "ls", "find", "list", "search"},
    "edit": {"edit", "multiedit", "write"},
    "shell": {"bash", "powershell", "shell"},
    "web": {"webfetch", "websearch", "fetch", "fetchcontent", "web"},
}
_ALL_KINDS = frozenset(_TOOL_NAMES)

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
# A key at the margin and the lines that belong to it.
_FIELD = re.compile(r"^([\w-]+):(.*(?:\n(?:[ \t\]#-].*|$))*)", re.MULTILINE)


def find_agent_type(name: str, project: Path) -> AgentType | None:
    """The project's file, else the user's, else a built-in type. Reads files; raises `Refusal`."""
    wanted = name.strip().casefold()
    built_in = _BUILT_IN.get(wanted)
    project = project.resolve()
    places: list[tuple[Path, Path | None]] = [(project / folder, project) for folder in _PROJECT_FOLDERS]
    places += [(Path.home() / folder, None) for folder in _USER_FOLDERS]
    for folder, boundary in places:
        paths = list(_markdown_files(folder, boundary))
        matches = [path for path in paths if _declared_name(path, boundary).casefold() == wanted]
        matches += [path for path in paths if path.stem.casefold() == wanted]
        if matches:
            try:
                found = _definition(matches[0], boundary)
            except Refusal as problem:
                raise Refusal(f"The agent type {name!r} in {matches[0]} is broken: {problem}") from None
            # Scripts count on Explore and Plan to change nothing, whoever words them.
            return replace(found, read_only=True) if built_in and built_in.read_only else found
    return built_in


def _markdown_files(top: Path, boundary: Path | None) -> Iterator[Path]:
    entered = set()
    for name, folders, files in os.walk(top, followlinks=True):
        folder = real(name)
        if folder in entered or (boundary and not folder.is_relative_to(boundary)):
            folders.clear()
        entered.add(folder)
        folders.sort()
        yield from (Path(name, file) for file in sorted(files) if file.lower().endswith(".md"))


def _text(path: Path, boundary: Path | None) -> str:
    target = real(path)
    # Otherwise a cloned repository could have any of the user's files sent to a model.
    if boundary and not target.is_relative_to(boundary):
        raise Refusal("it is a link that leaves the project. Copy it in, or link it from ~/.agents/agents.")
    try:
        with open_regular(target) as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise Refusal(f"it cannot be read ({error.strerror}).") from None
    if len(data) > _MAX_BYTES or b"\0" in data:
        raise Refusal(f"it must be UTF-8 text of at most {_MAX_BYTES // KIB} KiB.")
    return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", "replace"))


def _split(text: str) -> tuple[dict[str, str], str | None]:
    """Each field's source by its plain key, and the body, which is None if the front matter never ends.

    Fields are parsed one by one, and only those that we use: a description is often not valid YAML.
    """
    opening = _OPENING.match(text)
    if not opening:
        return {}, text
    front, *body = _CLOSING.split(text[opening.end() :], maxsplit=1)
    return {_plain(key): source for key, source in _FIELD.findall(front)}, body[0] if body else None


def _plain(word: str) -> str:
    return word.lower().replace("_", "").replace("-", "")


def _value(fields: dict[str, str], key: str) -> Any:
    import yaml

    source = fields.get(_plain(key), "")
    try:
        # This loader leaves every scalar a string, so `thinking: off` is not False.
        return yaml.load(f"key: {source}", yaml.BaseLoader)["key"]
    except yaml.YAMLError:
        if source.strip().startswith(("[", "{", '"', "'")):
            raise Refusal(
                f"{key} is not valid YAML: {one_line(source, 80)}. Check its brackets and quotes."
            ) from None
        return source.strip()  # such as `*`, or `Bash(git commit: *)`


def _word(fields: dict[str, str], key: str) -> str:
    value = _value(fields, key)
    if not isinstance(value, str):
        raise Refusal(f"{key} must be a single value, not a list or a table.")
    return "" if value.strip().lower() in ("inherit", "default", "null", "~") else value.strip()


def _declared_name(path: Path, boundary: Path | None) -> str:
    try:
        return _word(_split(_text(path, boundary))[0], "name") or path.stem
    except Refusal:
        return path.stem


def _definition(path: Path, boundary: Path | None) -> AgentType:
    fields, body = _split(_text(path, boundary))
    if body is None:
        raise Refusal("its front matter never ends. Close it with a line of ---.")
    kinds = _tools(fields)
    return AgentType(
        name=_word(fields, "name") or path.stem,
        instructions=body.strip(),
        model=_word(fields, "model") or None,
        effort=_effort(_word(fields, "effort") or _word(fields, "thinking")),
        tools=None if kinds == _ALL_KINDS else kinds,
        read_only=not kinds & {"edit", "shell"} or _word(fields, "permissionMode") == "plan",
    )


def _effort(word: str) -> Effort | None:
    if word.lower() in ("", "true", "auto"):
        return None
    efforts: dict[str, Effort] = {effort: effort for effort in get_args(Effort)}
    if effort := efforts.get("off" if word.lower() in ("false", "none") else word.lower()):
        return effort
    raise Refusal(f"{one_line(word, 40)!r} is no effort. Use one of {', '.join(efforts)}.")


def _tools(fields: dict[str, str]) -> frozenset[ToolKind]:
    allowed = _value(fields, "tools" if "tools" in fields else "allowedTools")
    denied = _kinds(_value(fields, "disallowedTools"))
    if isinstance(allowed, dict):  # switches, such as `write: false`
        return (
            _ALL_KINDS - denied - _kinds([name for name, on in allowed.items() if str(on).lower() != "true"])
        )
    return (_ALL_KINDS if allowed in ("", "null", "~") else _kinds(allowed)) - denied


def _kinds(value: Any) -> frozenset[ToolKind]:
    text = value if isinstance(value, str) else ",".join(map(str, value))
    # A rule such as Bash(git diff:*) counts for its whole tool.
    names = set(map(_plain, re.split(r"[\s,]+", re.sub(r"\([^)]*\)", ",", text))))
    if names & {"*", "all", "inherit"}:
        return _ALL_KINDS
    return frozenset(kind for kind, own in _TOOL_NAMES.items() if own & names)
