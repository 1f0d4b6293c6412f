import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_workflows.cli.doctor import confinement, models, system, trials
from mcp_workflows.cli.install import install
from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.domain.access import Access
from mcp_workflows.server.handshake import HandshakeFailure, shake_hands
from mcp_workflows.workspace.commands.running import run_command
from tests.support.model_server import KEY, Answer, ModelServer
from tests.support.repository import write_files

pytestmark = pytest.mark.slow

HAIKU = "anthropic:claude-haiku-4-5"


@pytest.fixture(autouse=True)
def in_a_project(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def configure(text):
    write_files(Home.locate().config_dir, {"config.toml": text})


def doctor(*options):
    return subprocess.run(["mcp-workflows", "doctor", *options], capture_output=True, text=True)


def about_models():
    entries, unreadable = models.registered_entries()
    findings = [*models.check_models(load_config(Home.locate()), entries), *unreadable]
    return findings + [finding for entry in entries for finding in models.check_entry(entry)]


def only(findings, check):
    (finding,) = [finding for finding in findings if finding.check == check]
    return finding


def test_a_sound_setup_passes_every_check_and_spends_nothing(monkeypatch):
    with ModelServer() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        install("codex")
        done = doctor("--json")

    report = json.loads(done.stdout)
    messages = {found["check"]: found["message"] for found in report["findings"]}
    assert (done.returncode, report["ok"], server.requests) == (0, True, [])
    assert list(messages) == [
        *("config", "model", "codex", "runs", "worker", "commands", "git", "workflows", "server")
    ]
    assert messages["model"] == f"default: {HAIKU}, with the key in ANTHROPIC_API_KEY"
    assert messages["server"].endswith("offers workflow, workflow_status, workflow_stop")
    assert KEY not in done.stdout


def test_a_broken_config_fails_with_its_fix_and_the_other_checks_go_on():
    configure('"modle\\u001b[2J" = "mock"')

    done = doctor()

    assert done.returncode == 1
    assert done.stdout.startswith("broken   config") and "Fix: Correct the file" in done.stdout
    assert "ok       server" in done.stdout and "\x1b" not in done.stdout


def test_the_owner_of_remote_agents_needs_temporals_key_and_not_the_providers():
    configure(f'model = "{HAIKU}"\n[temporal]\naddress = "a:1"\ngit_remote = "r"\napi_key_env = "QUEUE_KEY"')
    install("codex")

    findings = about_models()

    assert (only(findings, "model").status, only(findings, "codex").status) == ("warning", "ok")
    entry = (Path.home() / ".codex/config.toml").read_text()
    assert ("QUEUE_KEY" in entry, "ANTHROPIC_API_KEY" in entry) == (True, False)


def test_no_model_anywhere_is_broken_but_one_in_a_clients_entry_will_do():
    assert only(about_models(), "model").status == "broken"
    assert "mcp-workflows install" in only(about_models(), "clients").fix

    install("zed", "mock")

    assert [(found.check, found.status) for found in about_models()] == [("model", "warning"), ("zed", "ok")]


def test_the_model_of_each_tier_is_checked():
    configure('model = "mock"\ntiers.deep = "openai:gpt"\ntiers.fast = "codex"')

    fixes = [found.fix for found in about_models() if found.status == "broken"]

    assert len(fixes) == 2 and "OPENAI_API_KEY is not set" in fixes[0] and "npm install" in fixes[1]


def test_a_key_that_the_client_strips_is_found_and_the_fix_works(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    configure('model = "mock"')
    install("gemini")
    configure(f'model = "{HAIKU}"')

    found = only(about_models(), "gemini")
    install("gemini")

    assert (found.status, found.fix) == ("broken", "Run: mcp-workflows install gemini")
    assert only(about_models(), "gemini").status == "ok"
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert only(about_models(), "gemini").message == "ANTHROPIC_API_KEY is not set."


@pytest.mark.parametrize(
    ("fields", "variables", "status", "words"),
    [
        ({}, {"MCP_WORKFLOWS_MODEL": HAIKU, "ANTHROPIC_API_KEY": KEY, "": ""}, "ok", HAIKU),
        ({"envFile": ".env"}, {"MCP_WORKFLOWS_MODEL": HAIKU}, "ok", HAIKU),
        ({}, {}, "broken", "install cursor --model"),
        ({}, {"MCP_WORKFLOWS_MODEL": "sampling"}, "broken", "does not offer sampling"),
        ({"command": "/gone/mcp-workflows"}, {"MCP_WORKFLOWS_MODEL": "mock"}, "broken", "no program /gone"),
        ({"disabled": True}, {"MCP_WORKFLOWS_MODEL": "mock"}, "warning", "switched off"),
    ],
)
def test_an_entry_is_judged_as_its_client_would_start_it(fields, variables, status, words):
    entry = {"command": "mcp-workflows", "env": variables} | fields
    write_files(Path.home(), {".cursor/mcp.json": json.dumps({"mcpServers": {"workflows": entry}})})
    before = dict(os.environ)

    found = only(about_models(), "cursor")

    assert found.status == status and words in found.line()
    assert os.environ == before


def test_a_client_file_that_does_not_parse_is_named():
    write_files(Path.home(), {".claude.json": "{\n,"})

    assert (
        ".claude.json: Expecting a name in double quotes: line 2"
        in only(about_models(), "claude-code").message
    )


def test_each_saved_workflow_with_an_error_is_named(tmp_path):
    files = {
        "good.py": 'meta = {"name": "good"}\nreturn 1',
        "imports.py": 'meta = {"name": "imports"}\nimport socket',
        "torn.js": "export const meta = { name: 'torn' }\nreturn (1",
    }
    write_files(tmp_path / ".agents/workflows", files)

    findings = system.check_saved_workflows(Home.locate(), load_config(Home.locate()))

    named = [Path(found.message.partition(": ")[0]).name for found in findings if found.status == "broken"]
    assert named == ["imports.py", "torn.js"]


def test_missing_git_and_an_unusable_runs_folder_are_found(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    write_files(Home.locate().data_dir, {"runs": "a file"})

    assert system.check_git().fix == "Install git and put it on PATH."
    assert system.check_runs_folder(Home.locate()).status == "broken"


@pytest.mark.needs("confinement")
def test_confinement_is_not_claimed_for_a_command_that_gets_out(monkeypatch):
    async def unconfined(command, scope, timeout):
        return await run_command(command, replace(scope, access=Access.FULL))

    assert next(confinement.check_commands()).status == "ok"
    monkeypatch.setattr(confinement, "run_command", unconfined)
    found = next(confinement.check_commands())
    assert found.status == "broken" and "outside its workspace" in found.message


def test_a_sandbox_that_starts_but_runs_no_script_is_broken(monkeypatch):
    monkeypatch.setattr(confinement, "_SCRIPT", "return no.such")
    found = confinement.check_scripts(load_config(Home.locate()))
    assert found.status == "broken" and "no is not defined" in found.message


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [("ready", "ok", "answered 'ready'"), (Answer(error="bad_key"), "broken", "Set a valid key")],
)
def test_the_agent_call_uses_the_model_and_key_of_a_clients_entry(answer, status, words):
    with ModelServer(lambda request: answer) as server:
        entry = {"command": "mcp-workflows", "env": server.environment()}
        write_files(Path.home(), {".claude.json": json.dumps({"mcpServers": {"workflows": entry}})})

        found = trials.check_agent(load_config(Home.locate()), models.registered_entries()[0])

    assert found.status == status and words in found.line()
    assert len(server.requests) == 1


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("program", "timeout", "cause"),
    [
        ("raise SystemExit('out of order')", 60, "out of order"),
        ("import sys; sys.stdin.read()", 0.1, "no answer"),
    ],
)
async def test_a_server_that_dies_or_is_silent_fails_the_handshake(program, timeout, cause):
    with pytest.raises(HandshakeFailure, match=cause):
        await shake_hands([sys.executable, "-c", program], {}, timeout)
