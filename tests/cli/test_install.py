import codecs
import io
import json
import os
import re
import sys
import tomllib
from pathlib import Path

import pytest

from mcp_workflows.cli.clients import jsonc
from mcp_workflows.cli.clients.catalog import CLIENTS
from mcp_workflows.cli.install import CLIENT_HELP, install
from mcp_workflows.config.home import Home
from mcp_workflows.domain.errors import Refusal
from tests.support.repository import write_files

HAIKU = "anthropic:claude-haiku-4-5"
PROGRAM = str(Path(sys.executable).with_name("mcp-workflows"))
SECRET = "sk-not-to-be-written"


def settings_path(client):
    return CLIENTS[client].settings_path()


def put(client, data):
    path = settings_path(client)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def entry_of(client):
    parse = tomllib.loads if client == "codex" else jsonc.parse
    return parse(settings_path(client).read_text("utf-8-sig"))[CLIENTS[client].section]["workflows"]


def configure(text):
    write_files(Home.locate().config_dir, {"config.toml": text})


@pytest.fixture(autouse=True)
def usual_folders(monkeypatch):
    monkeypatch.delenv("MCP_WORKFLOWS_HOME")


@pytest.mark.parametrize("client", CLIENTS)
def test_the_entry_has_the_program_and_model_but_no_key_and_settles(client, monkeypatch, capsys):
    monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)

    install(client, HAIKU)
    written = settings_path(client).read_text()
    install(client)

    entry = entry_of(client)
    assert entry["command"] in (PROGRAM, [PROGRAM])
    assert entry[CLIENTS[client].env_key]["MCP_WORKFLOWS_MODEL"] == HAIKU
    assert settings_path(client).read_text() == written
    output = capsys.readouterr().out
    assert "Added to" in output and "Already set in" in output
    assert SECRET not in written + output
    assert client in CLIENT_HELP


@pytest.mark.parametrize("client", CLIENTS)
def test_print_shows_what_install_would_write(client, capsys):
    install(client, HAIKU, only_print=True)
    printed = capsys.readouterr().out
    assert not settings_path(client).exists()

    install(client, HAIKU)

    read = tomllib.loads if client == "codex" else json.loads
    assert read(printed) == read(settings_path(client).read_text())


@pytest.mark.parametrize(
    ("client", "platform", "variable", "expected"),
    [
        ("claude-code", "linux", None, ".claude.json"),
        ("claude-code", "win32", "CLAUDE_CONFIG_DIR", "moved/.claude.json"),
        ("codex", "darwin", None, ".codex/config.toml"),
        ("codex", "linux", "CODEX_HOME", "moved/config.toml"),
        ("gemini", "win32", None, ".gemini/settings.json"),
        ("gemini", "linux", "GEMINI_CLI_HOME", "moved/.gemini/settings.json"),
        ("opencode", "win32", None, ".config/opencode/opencode.json"),
        ("opencode", "darwin", "XDG_CONFIG_HOME", "moved/opencode/opencode.json"),
        ("opencode", "linux", "OPENCODE_CONFIG_DIR", "moved/opencode.json"),
        ("copilot", "linux", None, ".copilot/mcp-config.json"),
        ("copilot", "linux", "COPILOT_HOME", "moved/mcp-config.json"),
        ("vscode", "linux", None, ".config/Code/User/mcp.json"),
        ("vscode", "darwin", "XDG_CONFIG_HOME", "Library/Application Support/Code/User/mcp.json"),
        ("vscode", "win32", "APPDATA", "moved/Code/User/mcp.json"),
        ("vscode", "linux", "VSCODE_PORTABLE", "moved/user-data/User/mcp.json"),
        ("cursor", "win32", None, ".cursor/mcp.json"),
        ("zed", "linux", "XDG_CONFIG_HOME", "moved/zed/settings.json"),
        ("zed", "darwin", "XDG_CONFIG_HOME", ".config/zed/settings.json"),
        ("zed", "win32", None, "AppData/Roaming/Zed/settings.json"),
        ("claude-desktop", "darwin", None, "Library/Application Support/Claude/claude_desktop_config.json"),
        ("claude-desktop", "win32", None, "AppData/Roaming/Claude/claude_desktop_config.json"),
    ],
)
def test_each_system_and_home_variable_has_its_file(client, platform, variable, expected, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    if variable:
        monkeypatch.setenv(variable, str(Path.home() / "moved"))

    assert settings_path(client) == Path.home() / expected


def test_the_file_that_the_client_really_reads_is_preferred(monkeypatch):
    packaged = "AppData/Local/Packages/Claude_abc/LocalCache/Roaming/Claude/claude_desktop_config.json"
    commented = ".config/opencode/opencode.jsonc"
    write_files(Path.home(), {packaged: "{}", commented: "{}", ".config/opencode/opencode.json": "{}"})
    monkeypatch.setattr(sys, "platform", "win32")

    assert settings_path("claude-desktop") == Path.home() / packaged
    assert settings_path("opencode") == Path.home() / commented


@pytest.mark.parametrize(
    ("client", "text"),
    [
        ("zed", '// Zed settings\n{\n\t"theme": "Café", // mine\n}'),
        ("codex", '# Café\nmodel = "m"\n\n[mcp_servers.other] # mine\ncommand = "x"\n'),
    ],
)
def test_a_linked_file_with_a_bom_and_crlf_only_gains_lines(client, text, tmp_path):
    real = tmp_path / "dotfile"
    real.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    real.chmod(0o640)
    before = real.read_bytes().split(b"\r\n")
    settings_path(client).parent.mkdir(parents=True)
    settings_path(client).symlink_to(real)

    install(client, "mock")

    after = real.read_bytes()
    assert entry_of(client)["command"] == PROGRAM
    assert [line for line in after.split(b"\r\n") if line and line in before] == list(filter(None, before))
    assert after.count(b"\n") == after.count(b"\r\n")
    assert settings_path(client).is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert list(tmp_path.iterdir()) == [real]


def test_what_the_user_added_to_the_entry_stays():
    path = put(
        "codex",
        '[mcp_servers.workflows]\ncommand = "/old/mcp-workflows"\nrequired = false # mine\n'
        'tool_timeout_sec = 90\nenv_vars = ["MINE"]\nenv = { MCP_WORKFLOWS_MODEL = "mock", A = "b" }\n',
    )

    install("codex", HAIKU)

    assert entry_of("codex") == {
        "command": PROGRAM,
        "args": [],
        "required": False,
        "startup_timeout_sec": 60,
        "tool_timeout_sec": 90,
        "env_vars": ["MINE", "ANTHROPIC_API_KEY"],
        "env": {"MCP_WORKFLOWS_MODEL": HAIKU, "A": "b"},
    }
    assert "# mine" in path.read_text()


def test_a_wrapper_and_a_key_of_the_users_own_stay_and_are_never_printed(capsys):
    own = {"command": "op", "args": ["run", "--", "mcp-workflows"], "env": {"ANTHROPIC_API_KEY": SECRET}}
    put("cursor", json.dumps({"mcpServers": {"workflows": own}}))

    install("cursor", HAIKU)
    install("cursor", HAIKU, only_print=True)

    own["env"]["MCP_WORKFLOWS_MODEL"] = HAIKU
    assert entry_of("cursor") == own | {"type": "stdio"}
    assert SECRET not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("client", "data", "cause"),
    [
        ("gemini", '{\n  "a": 1\n  "b": 2\n}', "line 3"),
        ("gemini", '{"mcpServers": []}', "mcpServers should hold names"),
        ("gemini", '{"mcpServers": {"workflows": {"command": "n8n"}}}', "another server"),
        ("gemini", "{}".encode("utf-16"), "not saved as UTF-8"),
        pytest.param("gemini", '{"a":' + "[" * 5000, "Cannot parse", id="deep"),
        ("codex", "a = 1\nmodel = gpt", "line 2"),
        ("codex", "[a]\nb = 1\nb = 2", "already exists"),
    ],
)
def test_a_file_that_cannot_be_edited_is_untouched_and_the_entry_printed(client, data, cause, capsys):
    path = put(client, data)
    before = path.read_bytes()
    install(client, "mock", only_print=True)
    entry = capsys.readouterr().out

    with pytest.raises(Refusal, match=cause):
        install(client, "mock")

    assert path.read_bytes() == before
    assert capsys.readouterr().out == entry


def test_a_full_disk_leaves_the_old_file_and_no_draft(monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path = put("cursor", '{"a": 1}')
    monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(Refusal, match="No space left"):
        install("cursor", "mock")

    assert {file: file.read_text() for file in path.parent.iterdir()} == {path: '{"a": 1}'}


def test_only_the_variables_of_configured_models_are_forwarded(monkeypatch):
    configure(
        'model = "cheap"\naliases.cheap = "google:g"\ntiers.deep = "own:m"\ntiers.fast = "kept:m"\n'
        'providers.own = { base_url = "http://127.0.0.1:9", api_key_env = "OWN_KEY" }\n'
        'providers.kept = { base_url = "http://127.0.0.1:9", api_key = "k" }\n'
    )
    for name in ("OPENAI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")

    install("codex")
    install("gemini")

    keys = ["GOOGLE_API_KEY", "GEMINI_API_KEY", "OWN_KEY"]
    assert set(entry_of("codex")["env_vars"]) == {*keys, "GOOGLE_GEMINI_BASE_URL", "HTTPS_PROXY"}
    assert entry_of("gemini")["env"] == {key: "${" + key + "}" for key in keys}


@pytest.mark.parametrize("client", ["copilot", "claude-desktop"])
def test_a_key_that_cannot_be_forwarded_is_explained(client, monkeypatch, capsys):
    monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)

    install(client, HAIKU)

    assert entry_of(client)["env"] == {"MCP_WORKFLOWS_MODEL": HAIKU}
    assert re.search(r"does not pass ANTHROPIC_API_KEY.*\[providers.anthropic\]", capsys.readouterr().out)


def test_a_desktop_app_is_told_where_the_coding_agent_and_our_home_are(monkeypatch, tmp_path):
    (tmp_path / "codex").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("MCP_WORKFLOWS_HOME", "~/flows")

    install("Claude Desktop", "codex")

    assert entry_of("claude-desktop")["env"] == {
        "MCP_WORKFLOWS_MODEL": "codex",
        "MCP_WORKFLOWS_HOME": str(Path.home() / "flows"),
        "PATH": str(tmp_path),
    }


def test_the_timeout_grows_with_the_longest_wait():
    install("opencode", "mock")
    configure("max_wait_seconds = 900")

    install("opencode")

    assert entry_of("opencode")["timeout"] == 910_000


@pytest.mark.parametrize(
    ("client", "model", "fix"),
    [
        ("codex", None, "mcp-workflows install codex --model codex"),
        ("zed", "sampling", "Zed does not offer sampling"),
        ("zed", "antropic:claude", "Did you mean 'anthropic'"),
        ("zed", "acp:nobody", "No ACP agent is named"),
        ("emacs", "mock", "Choose one of: claude-code, codex"),
    ],
)
def test_a_missing_or_wrong_choice_gives_the_fix_and_writes_nothing(client, model, fix, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)

    with pytest.raises(Refusal, match=fix):
        install(client, model)

    assert list(Path.home().iterdir()) == []


def test_a_client_that_offers_sampling_needs_no_model(capsys):
    install("vscode")

    assert "env" not in entry_of("vscode")
    assert "by sampling" in capsys.readouterr().out


def test_a_terminal_is_asked_until_the_answer_is_a_model(monkeypatch, capsys):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdin", Terminal("sampling\n5\n"))

    install("zed")

    assert entry_of("zed")["env"] == {"MCP_WORKFLOWS_MODEL": HAIKU}
    output = capsys.readouterr().out
    assert "Zed does not offer sampling" in output and "ANTHROPIC_API_KEY is not set" in output
