"""Real assistants, set up by `install`, start a workflow, poll it and receive its result."""

import itertools
import json
import os
import re
import select
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pytest

from tests.support.assistants import offline_assistant
from tests.support.model_server import KEY, Answer, Call, ModelServer
from tests.support.repository import make_repository

pytestmark = pytest.mark.assistants

SCRIPT = """\
export const meta = { name: 'relay', description: 'Pass a word on' }
const word = await agent('Read the note')
return { shouted: word.toUpperCase(), times: args.times }
"""
# What runs one prompt without a terminal and allows our tools.
HEADLESS = {
    "codex": ["exec", "-c", 'mcp_servers.workflows.default_tools_approval_mode="approve"'],
    "gemini": ["--approval-mode", "yolo", "-p"],
    # Claude Code waits for a slow server only if its settings are named here.
    "claude": ["--mcp-config", "../claude.json", "--allowedTools", "mcp__workflows", "-p"],
    "opencode": ["run", "--title", "test"],
    "copilot": ["--allow-tool", "workflows", "-p"],
}
# The server knows these by the names that they give themselves.
WAITS = {"codex": 280, "gemini": 280, "claude": 1200, "opencode": 55, "copilot": 45}


@pytest.mark.parametrize("program", HEADLESS)
def test_an_assistant_starts_a_workflow_polls_it_and_gets_the_result(program, tmp_path):
    project = make_repository(tmp_path / "project", {"note.txt": "quince\n"})
    polled = threading.Event()

    def agent_model(request):
        if not request.tool_results:
            return Answer(calls=[Call("read", {"path": "note.txt"})])
        # The run stays live until the assistant has seen it so.
        return Answer(re.search("quince", request.tool_results[0])[0], hold=polled)

    def assistant_model(request):
        def call(tool, **arguments):
            return Answer(
                calls=[Call(next(name for name in request.tools if name.endswith(tool)), arguments)]
            )

        replies = request.tool_results
        if not request.tools:
            return "A title"
        if not replies:
            return call("workflow", script=SCRIPT, args='{"times": 3}')
        run_id = re.search(r"wf_[0-9a-f]{12}", replies[0])[0]
        if len(replies) == 1:
            return call("workflow_status", run_id=run_id, wait_seconds=0)
        if len(replies) == 2:
            polled.set()
            return call("workflow_status", run_id=run_id, wait_seconds=45)
        return "The workflow is done."

    with ModelServer(assistant_model) as outer, ModelServer(agent_model) as inner:
        assistant = offline_assistant(program, outer.url)
        # Codex and Gemini CLI strip this key unless `install` has forwarded it.
        environment = assistant.environment | inner.environment("openrouter")
        model = environment.pop("MCP_WORKFLOWS_MODEL")

        def run(*command):
            done = subprocess.run(
                command, cwd=project, env=environment, input="", capture_output=True, text=True, timeout=100
            )
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        run("mcp-workflows", "install", {"claude": "claude-code"}.get(program, program), "--model", model)
        if program == "claude":
            shutil.copy(Path.home() / ".claude.json", tmp_path / "claude.json")
        output = run(assistant.program, *HEADLESS[program], "Run the workflow.")

    started, polling, finished = outer.requests[-1].tool_results
    assert "running" in started and "running" in polling
    assert f"wait_seconds={WAITS[program]})" in started
    assert re.search(r"\bcompleted\b", finished)
    assert re.search(r"shouted\W+QUINCE.*times\W+3", finished, re.DOTALL)
    assert "The workflow is done." in output
    assert [request.headers["authorization"] for request in inner.requests] == [f"Bearer {KEY}"] * 2


@pytest.mark.parametrize(
    ("program", "spec"), [("codex", "codex"), ("claude", "claude-code"), ("gemini", "acp:gemini")]
)
def test_with_nobody_to_ask_an_assistant_gets_the_one_command_and_nothing_is_saved(program, spec, tmp_path):
    project = make_repository(tmp_path / "project", {"note.txt": "quince\n"})

    def assistant_model(request):
        tool = next((name for name in request.tools if name.endswith("workflow")), None)
        return Answer(calls=[Call(tool, {"script": SCRIPT})]) if tool and not request.tool_results else "No."

    with ModelServer(assistant_model) as outer:
        assistant = offline_assistant(program, outer.url)
        options = {"cwd": project, "env": assistant.environment, "input": "", "text": True, "check": True}
        client = {"claude": "claude-code"}.get(program, program)
        settings = Path(os.environ["MCP_WORKFLOWS_HOME"], "config.toml")
        settings.parent.mkdir(parents=True, exist_ok=True)
        # `install` wants a model, which a plugin or a hand-written entry does not.
        settings.write_text(f'model = "{spec}"')
        subprocess.run(["mcp-workflows", "install", client], **options)
        settings.unlink()
        if program == "claude":
            shutil.copy(Path.home() / ".claude.json", tmp_path / "claude.json")
        subprocess.run([assistant.program, *HEADLESS[program], "Run the workflow."], timeout=100, **options)
    assert f"mcp-workflows config set model {spec}" in outer.requests[-1].tool_results[0]
    assert not settings.exists()
    assert not settings.with_name("declined").exists()


def test_in_claude_codes_terminal_one_yes_runs_the_first_workflow_on_it(tmp_path):
    project = make_repository(tmp_path / "project", {"note.txt": "quince\n"})
    launched, ran = threading.Event(), threading.Event()

    def model(request):
        tool = next((name for name in request.tools if name.endswith("__workflow")), None)
        if tool and not request.tool_results:
            launched.set()
            return Answer(calls=[Call(tool, {"script": SCRIPT, "args": '{"times": 3}'})])
        if "sub-agent in a workflow" in request.system:
            ran.set()
        return "Noted."

    with ModelServer(model) as server:
        assistant = offline_assistant("claude", server.url)
        settings = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": {str(project): {"hasTrustDialogAccepted": True}},
            "mcpServers": {"workflows": {"command": "mcp-workflows"}},
        }
        (Path.home() / ".claude.json").write_text(json.dumps(settings), encoding="utf-8")
        keyboard, terminal = os.openpty()
        command = [assistant.program, "--allowedTools", "mcp__workflows"]
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        with subprocess.Popen(command, cwd=project, env=assistant.environment, **ends) as process:
            deadline, keys, screen = time.monotonic() + 90, itertools.cycle([b"Run it.", b"\r"]), b""
            while not ran.wait(1) and time.monotonic() < deadline:
                while select.select([keyboard], [], [], 0)[0]:
                    screen += os.read(keyboard, 65536)
                if not launched.is_set():
                    os.write(keyboard, next(keys))
                elif b"Decline" in screen:
                    os.write(keyboard, b"\r")
            process.terminate()
        os.close(keyboard), os.close(terminal)
    assert ran.is_set(), screen[-3000:]
    assert b"compliance" in screen
    assert b"config.toml." in screen
    assert "claude-code" in Path(os.environ["MCP_WORKFLOWS_HOME"], "config.toml").read_text(encoding="utf-8")


def test_claude_code_is_woken_by_its_task_and_never_polls(tmp_path):
    """In a terminal, since Claude Code declares tasks nowhere else."""
    project = make_repository(tmp_path / "project", {"note.txt": "quince\n"})
    idle, woken = threading.Event(), threading.Event()

    def assistant_model(request):
        tool = next((name for name in request.tools if name.endswith("__workflow")), None)
        if tool and not request.tool_results:
            return Answer(calls=[Call(tool, {"script": SCRIPT, "args": '{"times": 3}'})])
        if tool:
            (woken if "QUINCE" in request.last_prompt else idle).set()
        return "Noted."

    with ModelServer(assistant_model) as outer, ModelServer(lambda _: Answer("quince", hold=idle)) as inner:
        assistant = offline_assistant("claude", outer.url)
        environment = assistant.environment | inner.environment("openrouter")
        settings = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": {str(project): {"hasTrustDialogAccepted": True}},
        }
        (Path.home() / ".claude.json").write_text(json.dumps(settings), encoding="utf-8")
        subprocess.run(["mcp-workflows", "install", "claude-code"], env=environment, check=True)
        keyboard, terminal = os.openpty()
        command = [assistant.program, "--allowedTools", "mcp__workflows"]
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        with subprocess.Popen(command, cwd=project, env=environment, **ends) as process:
            deadline, keys = time.monotonic() + 90, itertools.cycle([b"Run it.", b"\r"])
            while not woken.wait(1) and time.monotonic() < deadline:
                while select.select([keyboard], [], [], 0)[0]:
                    os.read(keyboard, 65536)
                # It takes prompts before its servers have started, so the user asks until one has.
                if not inner.requests and not idle.is_set():
                    os.write(keyboard, next(keys))
            process.terminate()
        os.close(keyboard), os.close(terminal)
    assert woken.is_set()
    (launched,) = max((request.tool_results for request in outer.requests), key=len)
    assert "server-side task" in launched


@pytest.mark.parametrize(
    ("program", "command"),
    [
        ("gemini", "extensions validate ."),
        ("claude", "plugin validate --strict claude-plugin/.claude-plugin/plugin.json"),
        ("claude", "plugin validate --strict .claude-plugin/marketplace.json"),
    ],
)
def test_a_client_finds_its_manifest_valid(program, command, tmp_path):
    root = Path(__file__).parents[2]
    shutil.copy(root / "gemini-extension.json", tmp_path)
    for folder in (".claude-plugin", "claude-plugin", "skills"):
        shutil.copytree(root / folder, tmp_path / folder)
    assistant = offline_assistant(program, "http://127.0.0.1:9")
    subprocess.run([assistant.program, *command.split()], cwd=tmp_path, env=assistant.environment, check=True)
