"""Real assistants, set up by `install`, start a workflow, poll it and receive its result."""

import re
import subprocess
import threading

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
    "claude": ["--allowedTools", "mcp__workflows", "-p"],
    "opencode": ["run", "--title", "test"],
    "copilot": ["--allow-tool", "workflows", "-p"],
}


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
        output = run(assistant.program, *HEADLESS[program], "Run the workflow.")

    started, polling, finished = outer.requests[-1].tool_results
    assert "running" in started and "running" in polling
    assert re.search(r"\bcompleted\b", finished)
    assert re.search(r"shouted\W+QUINCE.*times\W+3", finished, re.DOTALL)
    assert "The workflow is done." in output
    assert [request.headers["authorization"] for request in inner.requests] == [f"Bearer {KEY}"] * 2
