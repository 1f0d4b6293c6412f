"""`config import`: copies other programs' entries for MCP servers into config.toml. It starts none."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mcp_workflows.cli.clients.catalog import CLIENTS, find_client
from mcp_workflows.cli.clients.settings_file import SettingsFile
from mcp_workflows.config.editing import add_servers
from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.config.references import referenced_variables
from mcp_workflows.config.settings import McpServer
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import counted

_URL_KEYS = ("httpUrl", "url", "serverUrl")
# What makes no difference here. Any other key that is not copied is named.
_IMMATERIAL = {
    *("type", "transport", "source", "description", "enabled", "disabled", "required", "gallery", "version"),
    *("timeout", "startup_timeout_sec", "startup_timeout_ms", "tool_timeout_sec"),
}
_REFERENCE = re.compile(r"\$\{env:(\w+)\}|\{env:(\w+)\}")
_UNKNOWN_REFERENCE = re.compile(r"\$\{\w+:(?!-)[^}]*\}|\{file:[^}]*\}")


def without_secrets(url: str) -> str:
    return re.sub(r"\?.*", "?***", re.sub(r"(?<=//)[^/]*@", "***@", url))


def import_servers(home: Home, source: str, names: list[str]) -> list[str]:
    """The lines of its report. An entry that config.toml has already is never changed."""
    path, project = _locate(source)
    found = _entries(SettingsFile(path), project)
    if not found:
        raise Refusal(f"{path} lists no MCP servers.")
    if unknown := [name for name in names if name not in found]:
        raise Refusal(f"{path} has no server {unknown[0]}. It has {', '.join(found)}.")
    existing = load_config(home).mcp_servers
    added: dict[str, dict[str, Any]] = {}
    report = []
    for name in names or found:
        try:
            entry, notes = _convert(found[name], project, asked_for=bool(names))
        except Refusal as refusal:
            report.append(f"Skipped {name}: {refusal}.")
            continue
        if name not in existing:
            added[name] = entry.model_dump(mode="json", exclude_defaults=True)
            what = without_secrets(entry.url) if entry.url else shlex.join([entry.command or "", *entry.args])
            report += [f"Added {name}: {what}", *(f"  {note}" for note in notes)]
        elif existing[name].model_copy(update={"always": False, "read_tools": ()}) == entry:
            report.append(f"Already there: {name}")
        else:
            report.append(
                f"Kept your own {name}, which differs. To replace it, unset mcp_servers.{name} first."
            )
    if not added:
        return [*report, "Nothing was changed."]
    add_servers(home, added)
    return [
        *report,
        f"Copied {counted(len(added), 'server')} from {path} to {home.config_file}.",
        "An agent gets a server's tools when its mcpServers option, its type or its prompt names it.",
    ]


def _locate(source: str) -> tuple[Path, Path | None]:
    """The file, and the project that it belongs to, unless it is a client's own."""
    try:
        client = find_client(source)
    except Refusal:
        if not (path := Path(source).expanduser().absolute()).is_file():
            raise Refusal(
                f"{source} is neither a file nor one of the clients: {', '.join(CLIENTS)}."
            ) from None
        in_settings_folder = path.parent.name in (
            ".vscode",
            ".cursor",
            ".gemini",
            ".codex",
            ".zed",
            ".claude",
        )
        return path, path.parent.parent if in_settings_folder else path.parent
    if not (path := client.settings_path()).is_file():
        raise Refusal(f"{client.title} has no settings at {path}. Name a file instead, such as .mcp.json.")
    return path, None


def _entries(file: SettingsFile, project: Path | None) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for section in dict.fromkeys(client.section for client in CLIENTS.values()):
        # Under `mcp`, opencode has its servers, and others have settings.
        entries |= {
            name: entry
            for name, entry in file.section(section).items()
            if section != "mcp" or _is_entry(entry)
        }
    if isinstance(older := file.section("mcp").get("servers"), dict) and not _is_entry(older):
        entries |= older
    # `claude mcp add` puts a server under the current project, unless told otherwise.
    projects, lists = file.section("projects"), [file.section("mcp").get("excluded")]
    for folder in reversed([Path.cwd(), *Path.cwd().parents]):
        if folder.as_posix() in projects:
            entries |= file.section("projects", folder.as_posix(), "mcpServers")
            lists.append(file.section("projects", folder.as_posix()).get("disabledMcpServers"))
    # Claude Code and Gemini CLI switch a server off by listing its name.
    for name in (name for names in lists if isinstance(names, list) for name in map(str, names)):
        if _is_entry(entries.get(name)):
            entries[name] = {**entries[name], "disabled": True}
    # A plugin's .mcp.json has them at its top.
    top = file.section() if project else {}
    return entries or {name: entry for name, entry in top.items() if _is_entry(entry)}


def _is_entry(value: Any) -> bool:
    return isinstance(value, dict) and any(key in value for key in ("command", *_URL_KEYS))


def _convert(given: Any, project: Path | None, *, asked_for: bool) -> tuple[McpServer, list[str]]:
    """The entry, and what the user should know about it. Raises `Refusal` with why it cannot be copied."""
    if not _is_entry(given):
        raise Refusal("it has neither a command nor a url")
    if not asked_for and (given.get("enabled") is False or given.get("disabled") is True):
        raise Refusal("it is switched off there. Name it to copy it all the same")
    rest = dict(given)
    try:
        entry = McpServer.model_validate(_fields(rest, project))
    except (ValidationError, TypeError, ValueError, AttributeError):
        raise Refusal("its command, args, env, url or headers are not in a form that is known") from None
    if any(
        re.fullmatch(r"(.*[/\\])?mcp[-_]workflows(\.exe|[@=].*)?", word)
        for word in (entry.command or "", *entry.args[:4])
    ):
        raise Refusal("it is mcp-workflows itself, and an agent cannot start a workflow")
    return entry, list(_notes(entry, rest))


def _fields(rest: dict[str, Any], project: Path | None) -> dict[str, Any]:
    """Takes what it uses out of `rest`."""

    def text(value: Any) -> str:
        if isinstance(value, dict | list) or value is None:
            raise TypeError
        return _with_our_references(str(value).lower() if isinstance(value, bool) else str(value), project)

    def table(*keys: str) -> dict[str, str]:
        pairs = (pair for key in keys for pair in (rest.pop(key, None) or {}).items())
        # Gemini CLI and Copilot CLI also fill in a bare $NAME.
        return {
            name: re.sub(r"^(Bearer )?\$([A-Z_][A-Z0-9_]*)$", r"\1${\2}", text(value))
            for name, value in pairs
        }

    if url := next((rest.pop(key) for key in _URL_KEYS if rest.get(key)), None):
        headers = table("headers", "http_headers")
        headers |= {name: f"${{{variable}}}" for name, variable in table("env_http_headers").items()}
        if variable := rest.pop("bearer_token_env_var", None):
            headers["Authorization"] = f"Bearer ${{{variable}}}"
        return {"url": text(url), "headers": headers}
    if isinstance(rest.get("command"), dict):  # Zed's older form
        rest.update(rest.pop("command"))
        rest["command"] = rest.pop("path", None)
    command, arguments = rest.pop("command", None), rest.pop("args", None) or []
    program, *words = (_anchored(text(word), project) for word in _as_list(command) + _as_list(arguments))
    passed_on = {name: f"${{{name}}}" for name in rest.pop("env_vars", None) or ()}
    return {"command": program, "args": words, "env": passed_on | table("env", "environment")}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _with_our_references(text: str, project: Path | None) -> str:
    known_paths = {
        "userHome": str(Path.home()),
        # A server starts in the workspace.
        **dict.fromkeys(("workspaceFolder", "CLAUDE_PROJECT_DIR"), "."),
        **({"CLAUDE_PLUGIN_ROOT": str(project)} if project else {}),
    }
    text = re.sub(r"\$\{(\w+)\}", lambda found: known_paths.get(found[1], found[0]), text)
    text = _REFERENCE.sub(lambda found: f"${{{found[1] or found[2]}}}", text)
    if unknown := _UNKNOWN_REFERENCE.search(text):
        raise Refusal(
            f"only that client can fill in {unknown[0]}. Add it by hand, with ${{A_VARIABLE}} there"
        )
    return text


def _anchored(word: str, project: Path | None) -> str:
    """A project's own script gets its full path, so that no other project's file is run in its place."""
    is_file = project and re.search(r"[./\\]", word) and os.path.isfile(project / word)  # noqa: PTH113
    return str(project / word) if project and is_file else word


def _notes(entry: McpServer, rest: dict[str, Any]) -> Iterator[str]:
    left = [
        key for key, value in rest.items() if key not in _IMMATERIAL and value not in ([], {}, ["*"], None)
    ]
    if left:
        yield f"Not copied, and without effect here: {', '.join(left)}."
    if variables := referenced_variables(entry):
        yield f"It reads {', '.join(variables)} from the environment when it starts."
    if (
        entry.url
        and rest.get("type") == "sse"
        and not entry.url.partition("?")[0].rstrip("/").endswith("/sse")
    ):
        yield "It uses SSE, which works only with a url that ends in /sse."
    if entry.url and not entry.headers:
        yield "A sign-in by OAuth is not copied. If the server needs one, put a token in its headers."
