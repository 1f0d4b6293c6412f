"""Agents on a provider's real SDK, started and steered through the server."""

import json
import threading
from collections import defaultdict
from contextlib import suppress

import psutil
import pytest

from tests.support.client import Place, connect
from tests.support.model_server import Answer, Call, ModelServer
from tests.support.repository import make_repository

pytestmark = pytest.mark.anyio

FILES = {"a.py": "def half(n):\n    return n / 0  # é→😀\n", "b.py": "def same(n):\n    return n\n"}
SCHEMA = {"type": "object", "properties": {"bugs": {"type": "integer"}}, "required": ["bugs"]}
AUDITS = {
    "javascript": "return await pipeline(args, file => agent(`Audit ${file}`, {schema: SCHEMA}))",
    "python": 'return await pipeline(args, lambda file: agent(f"Audit {file}", schema=SCHEMA))',
}


@pytest.fixture(scope="module")
def listening():
    with ModelServer() as server:
        yield server


@pytest.fixture
def model(listening):
    listening.requests.clear()
    return listening


@pytest.fixture
def gates(model):
    """The model answers a prompt once the gate of that name is set."""
    gates = defaultdict(threading.Event)
    model.respond = lambda request: Answer(request.last_prompt, hold=gates[request.last_prompt])
    return gates


@pytest.fixture(scope="module", params=[("legacy", "anthropic"), ("auto", "openai")], ids="-".join)
async def assistant(request, listening, tmp_path_factory):
    mode, api = request.param
    place = Place(tmp_path_factory.mktemp("agents"), **listening.environment(api))
    make_repository(place.project, FILES)
    async with connect(place, mode) as assistant:
        yield assistant


@pytest.mark.parametrize("language", AUDITS)
async def test_a_file_reaches_the_model_and_the_validated_answer_the_client(assistant, model, language):
    def respond(request):
        if not request.tool_results:
            return Answer(calls=[Call("read", {"path": request.first_prompt.split()[1]})])
        if len(request.user_texts) == 1:
            return Answer(value={"bugs": "some"})
        return Answer(value={"bugs": request.tool_results[0].count("n / 0  # é→😀")})

    model.respond = respond
    script = AUDITS[language].replace("SCHEMA", json.dumps(SCHEMA))
    run = await assistant.finish(await assistant.start(script, args=json.dumps(list(FILES))))
    assert run.status == "completed"
    assert f"({language}, value dialect)" in run
    assert run.result == [{"bugs": 1}, {"bugs": 0}]
    assert "return n / 0" in await assistant.status(run.id, view="agent", agent=1)


async def test_a_paused_run_finishes_what_runs_and_starts_nothing(assistant, model, gates):
    run = await assistant.start("return [await agent('first'), await agent('second')]")
    await model.until(1)
    for _ in range(2):
        assert (await assistant.steer(run.id, action="pause")).status == "paused"
    gates["first"].set()
    gates["second"].set()
    await assistant.until(run.id, "1 of 2 calls succeeded, 1 queued")
    assert len(model.requests) == 1
    ended = await assistant.finish(await assistant.steer(run.id, action="continue"))
    assert ended.result == ["first", "second"]


async def test_one_call_is_skipped_and_another_started_again(assistant, model, gates):
    run = await assistant.start("return await parallel(['stuck', 'slow'].map(word => () => agent(word)))")
    await model.until(2)
    assert "from 1 to 2" in await assistant.refused("workflow_stop", run_id=run.id, action="skip")
    for _ in range(2):
        await assistant.steer(run.id, action="skip", agent=1)
    await assistant.steer(run.id, action="retry", agent=2)
    await model.until(3)
    gates["slow"].set()
    ended = await assistant.finish(run)
    assert (ended.status, ended.result) == ("completed_with_errors", [None, "slow"])
    assert sorted(request.last_prompt for request in model.requests) == ["slow", "slow", "stuck"]


async def test_stopping_16_agents_in_flight_leaves_no_request_and_no_process(assistant, model):
    never = threading.Event()

    def respond(request):
        if request.first_prompt in ("0", "1", "2"):
            return Answer(calls=[Call("shell", {"command": "sleep 600"})])
        return Answer("done", hold=None if request.first_prompt == "early" else never)

    model.respond = respond
    run = await assistant.start(
        "await agent('early'); await parallel([...Array(20).keys()].map(i => agent(`${i}`)))"
    )

    def all_have_started():
        sleeps = [*living(assistant.process.children(recursive=True)).values()].count("sleep")
        # Three supervisors, the run's worker, and the spare, which starts a moment after a launch.
        return sleeps == 3 and len(living(assistant.process.children())) == 5

    await model.until(17)
    while not all_have_started():
        assert (await assistant.status(run.id, wait_seconds=0.05)).status == "running"
    started = assistant.process.children(recursive=True)
    stopped = await assistant.steer(run.id)
    assert stopped.startswith(f"stopped {run.id} (workflow): 1 of 21 calls succeeded, 20 stopped")
    await model.until(lambda _: model.in_flight == 0)
    (spare_worker,) = living(started)
    assert spare_worker.ppid() == assistant.process.pid
    assert len(model.requests) == 17
    assert await assistant.steer(run.id) == stopped
    assert "[answer]\ndone" in await assistant.status(run.id, agent=1)


def living(processes):
    """The name of each process that has not ended."""
    names = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                names[process] = process.name()
    return names
