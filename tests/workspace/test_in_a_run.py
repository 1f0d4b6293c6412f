"""Confined commands as a script and its agents meet them."""

import json
import subprocess
import sys

import pytest

from tests.support.model_server import Answer, Call, ModelServer, in_turn

pytestmark = [pytest.mark.anyio, pytest.mark.needs("linux", "confinement")]


def shell(command, **more):
    return Answer(calls=[Call("shell", {"command": command, **more})])


@pytest.fixture
def model(workflows):
    with ModelServer() as server:
        workflows.use(server)
        yield server


@pytest.mark.needs("namespaces")
async def test_a_gate_reaches_the_server_that_its_agent_left_running(workflows, model):
    serve = shell(
        "echo page > $TMPDIR/a; cd $TMPDIR; python -m http.server -b 127.0.0.1 3000", background=True
    )
    model.respond = in_turn(serve, "It is up.")
    gate = "until exec 3<>/dev/tcp/127.0.0.1/3000; do sleep 0.1; done; "
    gate += "printf 'GET /a\\r\\n\\r\\n' >&3; grep page <&3"
    outcome = await workflows.run(
        f"return await agent('Serve.', {{gate: {json.dumps(gate)}}})", access="write"
    )
    assert (outcome.status, outcome.result) == ("completed", "It is up.")


async def test_a_passed_variable_is_masked_in_output_and_in_all_that_is_stored(workflows, model, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "dummy-token")
    workflows.configure('pass_env = ["GH_TOKEN"]')
    read = Answer(calls=[Call("read", {"path": "seen"})])
    model.respond = in_turn(shell("echo $GH_TOKEN | tee seen"), read, "Done.")
    script = "await agent('Look.'); return (await shell('cat seen -', {stdin: 'in'})).stdout"
    outcome = await workflows.run(script, access="write")
    assert outcome.result == "[masked GH_TOKEN]\nin"
    assert (workflows.project / "seen").read_text(encoding="utf-8") == "dummy-token\n"
    assert model.requests[1].tool_results == ["[masked GH_TOKEN]"]
    files = [file for file in workflows.app.home.runs.rglob("*") if file.is_file()]
    assert [file.name for file in files if b"dummy-token" in file.read_bytes()] == []


async def test_a_resume_keeps_the_scratch_folder_and_a_new_run_has_its_own(workflows):
    look = "return (await shell('ls $WORKFLOW_SCRATCH/*.md')).code"
    write = "await shell('touch $WORKFLOW_SCRATCH/plan.md');"
    first = await workflows.run(f"{write} return 0", model="mock")
    assert (await workflows.run(write + look, resume=first.id)).result == 0
    assert (await workflows.run(look, model="mock")).result != 0


def test_many_commands_at_once_start_under_a_low_limit_on_open_files(project):
    script = (
        "return (await parallel([...Array(12).keys()].map(n => () => shell(`echo ${n}`)))).map(r => r?.code)"
    )
    (project / "script.js").write_text(script, encoding="utf-8")
    command = f"ulimit -Sn 40; {sys.executable} -m mcp_workflows run script.js --model mock --json"
    done = subprocess.run(["sh", "-c", command], cwd=project, capture_output=True, check=True)
    assert json.loads(done.stdout)["result"] == [0] * 12
