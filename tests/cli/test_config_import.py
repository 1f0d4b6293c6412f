import json
import tomllib

import pytest

from mcp_workflows.cli.clients.catalog import CLIENTS
from mcp_workflows.config.home import Home
from tests.support.repository import write_files

DB = {"command": "npx", "args": ["-y", "db"], "env": {"TOKEN": "${TOKEN}"}}
DOCS = {"url": "https://docs.test/mcp", "headers": {"Authorization": "Bearer ${KEY}"}}


def servers():
    return tomllib.loads(Home.locate().config_file.read_text(encoding="utf-8"))["mcp_servers"]


def spelled(entry, reference):
    text = json.dumps(entry)
    for name in ("TOKEN", "KEY"):
        text = text.replace(f"${{{name}}}", reference.replace("NAME", name))
    return json.loads(text)


SETTINGS = {
    "claude-code": {"mcpServers": {"db": {"type": "stdio", **DB}, "docs": {"type": "http", **DOCS}}},
    "cursor": {"mcpServers": spelled({"db": DB, "docs": DOCS}, "${env:NAME}")},
    "vscode": {"servers": spelled({"db": DB, "docs": DOCS}, "${env:NAME}"), "inputs": []},
    "gemini": {
        "mcp": {"allowed": ["db"]},
        "mcpServers": spelled(
            {"db": DB, "docs": {"httpUrl": DOCS["url"], "headers": DOCS["headers"]}}, "$NAME"
        ),
    },
    "opencode": {
        "mcp": spelled(
            {"db": {"command": ["npx", "-y", "db"], "environment": DB["env"]}, "docs": DOCS}, "{env:NAME}"
        )
    },
    "zed": {
        "context_servers": {
            "db": {"command": {"path": "npx", "args": DB["args"], "env": DB["env"]}},
            "docs": DOCS,
        }
    },
    "copilot": {"mcpServers": {"db": {"type": "local", "tools": ["*"], **DB}, "docs": DOCS}},
    "codex": """
        [mcp_servers.db]
        command = "npx"
        args = ["-y", "db"]
        env_vars = ["TOKEN"]
        [mcp_servers.docs]
        url = "https://docs.test/mcp"
        bearer_token_env_var = "KEY"
    """,
}


@pytest.fixture(autouse=True)
def own_settings_only(monkeypatch, tmp_path):
    for variable in (
        "CLAUDE_CONFIG_DIR",
        "CODEX_HOME",
        "GEMINI_CLI_HOME",
        "OPENCODE_CONFIG_DIR",
        "COPILOT_HOME",
    ):
        monkeypatch.delenv(variable, raising=False)
    for variable in ("HOME", "USERPROFILE", "XDG_CONFIG_HOME", "APPDATA", "VSCODE_APPDATA"):
        monkeypatch.setenv(variable, str(tmp_path / "user"))


def save(client, settings):
    path = CLIENTS[client].settings_path()
    write_files(path.parent, {path.name: settings if isinstance(settings, str) else json.dumps(settings)})


@pytest.mark.parametrize("client", SETTINGS)
def test_each_clients_form_gives_the_same_entries(cli, client):
    save(client, SETTINGS[client])
    done = cli("config", "import", client)
    assert (done.code, servers()) == (0, {"db": DB, "docs": DOCS})
    assert "Added db: npx -y db" in done.out and "Not copied" not in done.out


def test_claude_codes_servers_for_this_project_come_too(cli, project):
    projects = {project.as_posix(): {"mcpServers": {"db": DB}}, "/elsewhere": {"mcpServers": {"docs": DOCS}}}
    save("claude-code", {"projects": projects})
    cli("config", "import", "claude-code")
    assert servers() == {"db": DB}


def test_a_server_that_a_list_switches_off_is_skipped(cli, project):
    both = {"mcpServers": {"db": DB, "docs": DOCS}}
    save("claude-code", {**both, "projects": {project.as_posix(): {"disabledMcpServers": ["docs"]}}})
    save("gemini", {**both, "mcp": {"excluded": ["docs"]}})
    for client in ("claude-code", "gemini"):
        assert "Skipped docs: it is switched off" in cli("config", "import", client).out
    assert servers() == {"db": DB}


def test_a_projects_file_is_copied_with_full_paths_and_all_that_is_left_out_is_named(cli, project):
    entries = {
        "my.tools": {
            "command": "node",
            "args": ["tools/mcp.js", "${workspaceFolder}"],
            "excludeTools": ["drop"],
        },
        "off": {**DB, "disabled": True},
        "asks": {"command": "x", "env": {"A": "${input:key}"}},
        "odd": {"command": "x", "args": [{"a": 1}]},
        "workflows": {"command": "/venv/bin/mcp-workflows"},
    }
    text = "\ufeff// the team's\r\n" + json.dumps({"mcpServers": entries})
    write_files(project, {".mcp.json": text, "tools/mcp.js": ""})
    out = cli("config", "import", ".mcp.json").out
    assert servers() == {"my.tools": {"command": "node", "args": [str(project / "tools/mcp.js"), "."]}}
    assert "without effect here: excludeTools" in out
    assert all(f"Skipped {name}: " in out for name in ("off", "asks", "odd", "workflows"))
    cli("config", "import", ".mcp.json", "off")
    assert servers()["off"] == DB


def test_the_users_own_entries_and_comments_stay(cli):
    save("claude-code", SETTINGS["claude-code"])
    mine = '# mine\nmodel = "mock"\n[mcp_servers.db]\ncommand = "own"\n'
    write_files(Home.locate().config_dir, {"config.toml": mine})
    assert "Kept your own db" in cli("config", "import", "claude-code").out
    assert Home.locate().config_file.read_text(encoding="utf-8").startswith(mine)
    assert cli("config", "import", "claude-code", "docs").out == "Already there: docs\nNothing was changed.\n"


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("nothing", "neither a file nor one of the clients"),
        ("codex", "Codex has no settings at"),
        ("empty.json", "lists no MCP servers"),
        ("broken.json", "Cannot parse"),
        ("one.json other", "has no server other. It has db"),
    ],
)
def test_a_bad_source_is_named_and_changes_nothing(cli, project, words, problem):
    write_files(project, {"empty.json": "{}", "broken.json": "{", "one.json": json.dumps({"db": DB})})
    done = cli("config", "import", *words.split())
    assert done.code and problem in done.err and not Home.locate().config_file.exists()


def test_no_command_shows_a_token(cli, project):
    entries = {
        "a": {"command": "x", "env": {"KEY": "hunter2"}},
        "b": {"url": "https://me:hunter2@docs.test/mcp?key=hunter2", "headers": {"X-Key": "hunter2"}},
    }
    write_files(project, {".mcp.json": json.dumps({"mcpServers": entries})})
    shown = cli("config", "import", ".mcp.json").out
    assert cli("config", "set", "providers.local.headers", '{X-Key = "hunter2"}').code == 0
    shown += cli("config", "show").out + cli("config", "get", "mcp_servers").out
    assert "hunter2" not in shown and 'KEY = "***"' in shown and "docs.test" in shown
    assert servers() == entries
