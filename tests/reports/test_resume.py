import threading

import pytest

from mcp_workflows.domain.steering import Steering
from mcp_workflows.reports.status import status_text
from tests.support.model_server import Answer, Call, ModelServer

pytestmark = pytest.mark.anyio


async def test_only_a_call_that_had_a_turn_is_said_to_go_on_from_paid_turns(workflows):
    release = threading.Event()

    def respond(request):
        if request.first_prompt == "has a turn" and not request.after_tool:
            return Answer(calls=[Call("read", {"path": "missing"})])
        return Answer("ok", hold=release)

    with ModelServer(respond) as model:
        workflows.use(model)
        script = "await parallel(['has a turn', 'has begun', 'is queued'].map(text => () => agent(text)))"
        run = await workflows.start(script, concurrency=2)
        await model.until(3)
        await run.steer(Steering("stop"))
        stopped = await workflows.finish(run)
        release.set()
        resumed = await workflows.run(resume=stopped.id)
    assert "1 call went on from turns that were already paid for." in status_text(resumed.state, 8000)
    assert resumed.json["continued"] == 1
