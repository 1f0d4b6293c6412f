import asyncio
import socket
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from mcp_workflows.domain.backend import Route
from mcp_workflows.domain.errors import CallFailure, Cause
from tests.agents.contract import RecordingLink
from tests.support.model_server import APIS, KEY, Answer, Call, in_turn

pytestmark = pytest.mark.anyio

LONG = "The lighthouse is red and tall. " * 10
FAILURES = {
    "throttled": (Answer(error="throttled", retry_after=7), Cause.THROTTLED),
    "overloaded": (Answer(error="overloaded"), Cause.OVERLOADED),
    "gateway": (Answer(status=502, body="<html>Bad Gateway</html>"), Cause.OVERLOADED),
    "server error": (Answer(error="server"), Cause.CONNECTION),
    "quota": (Answer(error="quota"), Cause.QUOTA),
    "payment": (Answer(status=402, body={"error": {"code": 402, "message": "No credits"}}), Cause.QUOTA),
    "bad key": (Answer(error="bad_key"), Cause.AUTH),
    "context": (Answer(error="context"), Cause.CONTEXT),
    "no model": (Answer(error="no_model"), Cause.PROVIDER),
    "refusal": (Answer(stop="refusal"), Cause.REFUSED),
    "cut short": (Answer(LONG, stop="length"), Cause.TRUNCATED),
    "call cut short": (Answer(calls=[Call("read", {"path": "no"})], stop="length"), Cause.TRUNCATED),
    "empty": (Answer(" \n"), Cause.EMPTY),
    "dropped": (Answer(LONG, breaks="drop"), Cause.CONNECTION),
    "ended early": (Answer(LONG, breaks="end"), Cause.CONNECTION),
    "overloaded midway": (Answer(LONG, breaks="overloaded"), Cause.OVERLOADED),
}


async def failure_of(rig, server, answer):
    server.respond = in_turn(answer)
    with pytest.raises(CallFailure) as failure:
        await rig.run()
    return failure.value


@pytest.mark.parametrize("api", APIS)
async def test_each_failure_has_its_cause_and_is_not_retried(rig, server):
    failures = {name: await failure_of(rig, server, answer) for name, (answer, _) in FAILURES.items()}
    assert {name: failure.cause for name, failure in failures.items()} == {
        name: cause for name, (_, cause) in FAILURES.items()
    }
    assert failures["throttled"].retry_after == 7
    assert "_API_KEY" in failures["bad key"].message
    assert not any(KEY in failure.message for failure in failures.values())
    # Two kinds of cut-off turn get three nudges each, and an empty one gets two.
    assert len(server.requests) == len(FAILURES) + 3 + 3 + 2


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [
        (400, {"message": "request (9000 tokens) exceeds the available context size (4096)"}, Cause.CONTEXT),
        (
            429,
            {"message": "Request too large for gpt on tokens per min", "code": "rate_limit_exceeded"},
            Cause.CONTEXT,
        ),
        (413, {"message": "Payload"}, Cause.CONTEXT),
        (403, {"message": "Key limit exceeded"}, Cause.QUOTA),
        (403, {"message": "Flagged", "metadata": {"reasons": ["x"], "flagged_input": "y"}}, Cause.REFUSED),
        (400, {"message": "Filtered", "code": "content_filter"}, Cause.REFUSED),
    ],
)
async def test_compatible_servers_errors_are_told_apart(rig_for, server, status, error, cause):
    failure = await failure_of(rig_for("openai-chat"), server, Answer(status=status, body={"error": error}))
    assert failure.cause is cause
    assert error["message"] in failure.message


async def test_every_form_of_retry_after_is_read(rig_for, server):
    async def wait(headers):
        return (
            await failure_of(rig_for("openai"), server, Answer(error="throttled", headers=headers))
        ).retry_after

    assert await wait({"retry-after-ms": "1500", "retry-after": "2"}) == 1.5
    assert await wait({"retry-after": "0.25"}) == 0.25
    assert await wait({"retry-after": "soon"}) is None
    assert await wait({"retry-after": "inf"}) is None
    tomorrow = format_datetime(datetime.now(UTC) + timedelta(days=1), usegmt=True)
    assert await wait({"retry-after": tomorrow}) == pytest.approx(86400, rel=0.01)


async def test_an_unreachable_server_is_named(rig_for, api):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        rig = rig_for(spec="mine:model", providers={"mine": {"api": api, "base_url": f"http://{address}"}})
        with pytest.raises(CallFailure, match=address) as failure:
            await rig.run()
    assert failure.value.cause is Cause.CONNECTION
    assert rig.link.usages == []


async def test_a_web_page_in_place_of_a_stream_is_no_answer(rig, server):
    failure = await failure_of(rig, server, Answer(status=200, body="<html>Sign in to the Wi-Fi</html>"))
    assert failure.cause is Cause.CONNECTION


async def test_failed_requests_are_paid_for(rig, server):
    await failure_of(rig, server, Answer(LONG, stop="length", input_tokens=700, output_tokens=90))
    assert (rig.link.usage.input, rig.link.usage.output, rig.link.usage.estimated) == (2800, 360, False)
    assert rig.link.texts("assistant") == [LONG] * 4

    await failure_of(rig, server, Answer(LONG, breaks="drop"))
    assert rig.link.usage.input > 0
    assert rig.link.usage.output > 10
    assert rig.link.usage.estimated
    assert rig.link.usage.cost > 0


async def test_a_request_that_is_cancelled_midway_is_paid_for(rig_for, server):
    rig, link = rig_for("anthropic"), RecordingLink()
    server.respond = in_turn(Answer(LONG, input_tokens=700, hold_midway=threading.Event()))
    running = asyncio.create_task(rig.run(link=link))
    await link.came_alive.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert (link.usage.input, link.usage.estimated) == (700, True)


async def test_usage_is_estimated_when_the_server_reports_none(rig, server):
    server.respond = in_turn(Answer("x" * 400, reports_usage=False))
    await rig.run("y" * 40_000)
    assert (rig.link.usage.output, rig.link.usage.estimated) == (100, True)
    assert 10_000 < rig.link.usage.input < 12_000


async def test_an_unknown_model_is_asked_for_effort_until_its_server_objects(rig_for, server):
    objection = Answer(status=400, body={"error": {"message": '"llama3" does not support thinking'}})
    server.respond = lambda request: objection if request.effort else "Red."
    rig = rig_for("ollama", "llama3")
    for _ in range(2):
        assert await rig.run(route=Route("ollama:llama3", "max")) == "Red."
    assert [request.effort for request in server.requests] == ["high", None, None]
    assert "takes no effort" in rig.link.texts("note")[0]


async def test_reasoning_is_off_where_chat_completions_would_refuse_tools(rig_for, server):
    await rig_for("openai-chat", "gpt-6-luna").run()
    assert server.requests[0].effort == "none"
    assert "read" in server.requests[0].tools
