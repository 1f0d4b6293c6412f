"""A pipeline of 100 items and 2 stages with uneven latencies, each run in a process of its own."""

import json
import os
import subprocess
import sys
import threading
import time
import zlib

import pytest

from mcp_workflows.config.home import Home
from mcp_workflows.store.runs import RunStore
from tests.support.model_server import Answer, ModelServer

pytestmark = pytest.mark.slow

SCRIPT = """
return await pipeline(Array.from({length: 100}, (_, i) => i),
  i => agent(`first ${i}`),
  found => agent(`STAGE ${found}`))
"""


class Pipeline:
    def __init__(self, project, server):
        self.project, self.server = project, server
        self.special = {}
        server.respond = self.respond
        self.write("second")

    def respond(self, request):
        prompt = request.last_prompt
        return self.special.get(prompt) or Answer(
            f"<{prompt}>", delay=zlib.crc32(prompt.encode()) % 20 / 1000
        )

    def write(self, stage):
        (self.project / "flow.js").write_text(SCRIPT.replace("STAGE", stage))

    def start(self, *arguments):
        self.server.requests.clear()
        process = subprocess.Popen(
            [sys.executable, "-m", "mcp_workflows", "run", "flow.js", "--json", *arguments],
            cwd=self.project,
            env={**os.environ, **self.server.environment("openai-chat")},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        return process, process.stderr.readline().split()[1].rstrip(".")

    def run(self, *arguments):
        process, _ = self.start(*arguments)
        return json.loads(process.communicate()[0])

    @property
    def prompts(self):
        return [request.last_prompt for request in self.server.requests]


@pytest.fixture
def pipeline(project):
    with ModelServer() as server:
        yield Pipeline(project, server)


def stored(run_id):
    return RunStore(Home.locate().runs).find(run_id)


def kill(process):
    process.kill()
    process.communicate()


def test_one_failure_costs_2_calls_no_change_0_and_an_edited_stage_100(pipeline):
    pipeline.special["first 7"] = Answer(status=400, body={"error": {"message": "No."}})
    failed = pipeline.run()
    assert (failed["status"], len(pipeline.prompts)) == ("completed_with_errors", 199)
    pipeline.special.clear()
    mended = pipeline.run("--resume", failed["run_id"])
    assert pipeline.prompts == ["first 7", "second <first 7>"]
    assert mended["result"] == [f"<second <first {item}>>" for item in range(100)]
    unchanged = pipeline.run("--resume", mended["run_id"])
    assert (pipeline.prompts, unchanged["result"]) == ([], mended["result"])
    assert (unchanged["agents"]["succeeded"], unchanged["agents"]["replayed"]) == (200, 200)
    pipeline.write("edited")
    pipeline.run("--resume", unchanged["run_id"])
    assert sorted(pipeline.prompts) == sorted(f"edited <first {item}>" for item in range(100))


def test_a_hung_call_and_a_kill_cost_2_calls_even_if_the_first_resume_is_killed_too(pipeline):
    pipeline.special["first 7"] = Answer(hold=threading.Event())
    process, run_id = pipeline.start()
    pipeline.server.wait_for(199)
    run = stored(run_id)
    while sum(call.status == "succeeded" for call in run.state().calls) < 198:
        time.sleep(0.01)
    kill(process)
    assert run.state().status == "interrupted"
    assert [call.title for call in run.state().calls if call.status == "uncertain"] == ["first 7"]
    process, run_id = pipeline.start("--resume", run_id)
    kill(process)
    pipeline.special.clear()
    resumed = pipeline.run("--resume", run_id)
    assert (resumed["status"], pipeline.prompts) == ("completed", ["first 7", "second <first 7>"])


def test_after_a_kill_in_full_flight_only_unfinished_calls_run_again(pipeline):
    pipeline.special["second <first 99>"] = Answer(hold=threading.Event())
    process, run_id = pipeline.start()
    pipeline.server.wait_for(120)
    kill(process)
    pipeline.server.wait_for(lambda _: pipeline.server.in_flight == 0)
    calls = stored(run_id).state().calls
    finished = {call.title for call in calls if call.status == "succeeded"}
    assert set(pipeline.prompts) <= {call.title for call in calls if call.started_at}
    pipeline.special.clear()
    assert pipeline.run("--resume", run_id)["status"] == "completed"
    assert len(finished) >= 120 - 32
    assert finished.isdisjoint(pipeline.prompts)
    assert len(pipeline.prompts) == 200 - len(finished)
