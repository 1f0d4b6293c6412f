"""Servers come and go around one home folder."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from tests.support.client import COMMAND, Place, connect

pytestmark = pytest.mark.anyio

SCRIPT = "return [(await shell('echo once')).stdout, await ask('Go on?')]"


@pytest.fixture(scope="module")
async def later(tmp_path_factory):
    """A second server, which sees only what the first one stored."""
    async with connect(
        Place(tmp_path_factory.mktemp("shared"), MCP_WORKFLOWS_MODEL="mock"), "auto"
    ) as assistant:
        yield assistant


class Wire:
    """A server spoken to line by line, so that a test decides just how it ends."""

    def __init__(self, place):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(
            [COMMAND], cwd=place.project, env=place.environment, text=True, start_new_session=True, **pipes
        )
        client = {"name": "test", "version": "1"}
        self.ask("initialize", protocolVersion="2024-11-05", capabilities={}, clientInfo=client)
        self.write(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}))

    def write(self, line):
        print(line, file=self.process.stdin, flush=True)

    def ask(self, method, **params):
        self.write(
            json.dumps({"jsonrpc": "2.0", "id": os.urandom(4).hex(), "method": method, "params": params})
        )
        return json.loads(self.process.stdout.readline())

    def launch(self, **arguments):
        return self.ask("tools/call", name="workflow", arguments=arguments)["result"]["content"][0][
            "text"
        ].split()[1]


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "end of input"])
async def test_a_server_that_is_told_to_go_leaves_its_run_resumable(later, how):
    wire = Wire(later.place)
    with wire.process as process:
        run_id = wire.launch(script=SCRIPT, wait=True)
        assert "Go on?" in await later.status(run_id)
        waiting = {"run_id": run_id, "wait_seconds": 45}
        first = wire.ask("tools/call", name="workflow_status", arguments=waiting, _meta={"progressToken": 1})
        assert first["method"] == "notifications/progress"
        children = psutil.Process(process.pid).children(recursive=True)
        if how.startswith("SIG"):
            process.send_signal(getattr(signal, how))
        else:
            process.stdin.close()
        assert process.wait(30) == 0
        assert all(json.loads(line)["jsonrpc"] == "2.0" for line in process.stdout)
        assert process.stderr.read() == ""
    assert children
    assert not any(child.is_running() for child in children)
    interrupted = await later.status(run_id)
    assert interrupted.status == "interrupted"
    assert (later.place.folder_of(run_id) / "report.md").read_text().startswith("interrupted")
    resumed = await later.start(**interrupted.next_call[1], wait=True)
    ended = await later.finish(await later.steer(resumed.id, answer="yes"))
    assert ended.result == ["once\n", "yes"]
    assert f"1 call reused from {run_id}" in ended


async def test_a_detached_run_outlives_a_server_that_is_killed_with_all_its_kin(later):
    wire = Wire(later.place)
    with wire.process as process:
        wire.write("not JSON")
        run_id = wire.launch(script=SCRIPT.replace("]", ", await ask('And?')]"), detach=True)
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
        os.killpg(process.pid, signal.SIGKILL)
    try:
        await later.until(run_id, "Go on?")
        await later.steer(run_id, answer="yes")
        await later.until(run_id, "And?")
    finally:
        stopped = await later.steer(run_id)
    assert stopped.status == "stopped"
    resumed = await later.start(**stopped.next_call[1], wait=True)
    assert (await later.finish(await later.steer(resumed.id, answer="no"))).result == ["once\n", "yes", "no"]
