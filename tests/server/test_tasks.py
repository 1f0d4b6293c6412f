"""A client that declares the tasks extension."""

import mcp_types as types
import pytest
from mcp.client.extension import advertise
from mcp.shared.exceptions import MCPError

from tests.support.client import Place, connect
from tests.support.task_client import Task, TaskFollower

pytestmark = pytest.mark.anyio

TWO_QUESTIONS = "return [await agent('hi') !== null, await ask('First?'), await ask('Second?')]"


async def never(*_):
    raise AssertionError("A task's requests must not come as rounds of a tool call.")


def following(place, follower=None, **options):
    options = {"elicitation_callback": never, "sampling_callback": never, **options}
    return connect(place, "auto", extensions=[follower or TaskFollower()], **options)


def accepted(answer):
    return {"action": "accept", "content": {"answer": answer}}


@pytest.fixture(scope="module")
def follower():
    return TaskFollower()


@pytest.fixture(scope="module")
async def connected(tmp_path_factory, follower):
    async with following(Place(tmp_path_factory.mktemp("tasks")), follower) as assistant:
        yield assistant


@pytest.fixture
def assistant(connected):
    connected.place.configure('model = "mock"\nmax_wait_seconds = 0.01')
    return connected


async def test_one_tool_call_gives_the_report_and_its_questions_go_to_the_user(assistant, follower):
    assert TaskFollower.identifier in assistant.client.server_capabilities.extensions
    assert "do not poll" in (await assistant.client.list_tools()).tools[0].description
    follower.respond = lambda request: accepted(request["params"]["message"].upper())
    reply = await assistant.start(TWO_QUESTIONS)
    assert (reply.status, reply.result) == ("completed", [True, "FIRST?", "SECOND?"])


async def test_a_task_shows_progress_and_a_question_until_that_is_answered(assistant):
    task = await Task.of(assistant, script="phase('Plan'); " + TWO_QUESTIONS)
    asking = await task.until("input_required")
    assert asking["statusMessage"].startswith(f"running {task.id} (workflow): 1 of 1 call succeeded")
    assert "in Plan" in asking["statusMessage"] and "\n" not in asking["statusMessage"]
    ((key, request),) = asking["inputRequests"].items()
    assert (request["method"], request["params"]["message"]) == ("elicitation/create", "First?")
    assert "workflow_stop" not in await assistant.status(task.id)
    assert await task.send("update", inputResponses={"unknown": accepted("lost")}) == {}
    assert (await task.send("get"))["inputRequests"] == asking["inputRequests"]

    await task.send("update", inputResponses={key: accepted("one")})
    (second,) = (await task.until("input_required", "question #3 open"))["inputRequests"]
    await task.send("update", inputResponses={key: accepted("late"), second: accepted("two")})
    assert (await task.reply()).result == [True, "one", "two"]


@pytest.mark.parametrize("response", [{"action": "decline"}, accepted("no such choice")])
async def test_a_question_that_the_user_leaves_ends_the_task_and_the_next_wait_is_a_task(assistant, response):
    task = await Task.of(
        assistant, script="return [await ask('Ship?', {choices: ['yes']}), await ask('Tag?')]"
    )
    (key,) = (await task.until("input_required"))["inputRequests"]
    await task.send("update", inputResponses={key: response})
    handed = await task.reply()
    assert handed.status == "running" and 'action="continue", agent=1' in handed
    await assistant.steer(task.id, answer="yes")
    again = await Task.of(assistant, handed.next_call[0], **handed.next_call[1] | {"wait_seconds": 1})
    assert again.id != task.id
    (key,) = (await again.until("input_required"))["inputRequests"]
    await task.send("cancel")
    await again.send("update", inputResponses={key: accepted("v1")})
    assert (await again.reply()).result == ["yes", "v1"]
    assert await task.reply() == handed


async def test_cancelling_a_task_stops_its_run_and_a_stop_from_elsewhere_gives_the_report(assistant):
    cancelled, stopped = [await Task.of(assistant, script=TWO_QUESTIONS) for _ in range(2)]
    assert await cancelled.send("cancel") == {}
    assert (await cancelled.send("get"))["status"] == "cancelled"
    assert (await assistant.status(cancelled.id)).status == "stopped"
    await assistant.steer(stopped.id)
    await stopped.send("cancel")
    assert (await stopped.reply()).status == "stopped"


async def test_a_run_that_fails_says_so_first_and_a_refusal_is_no_task(assistant):
    task = await Task.of(assistant, script="throw new Error('boom')")
    ended = await task.until("completed")
    assert ended["statusMessage"].startswith("failed") and ended["result"]["isError"]
    assert (await task.reply()).status == "failed"
    assert "nothing to run" in await assistant.refused("workflow")
    at_once = await assistant.start(TWO_QUESTIONS, wait=False)
    assert at_once.status == "running" and "--wait" not in at_once
    await assistant.steer(at_once.id)


async def test_a_run_on_sampling_gets_each_turn_through_its_task(assistant, follower):
    def echo(request):
        assert request["method"] == "sampling/createMessage"
        text = request["params"]["messages"][0]["content"]["text"]
        return {"role": "assistant", "model": "its-own", "content": {"type": "text", "text": text + "!"}}

    assistant.place.configure("")
    follower.respond = echo
    reply = await assistant.start("return await pipeline(['a', 'b'], ...Array(12).fill(said => agent(said)))")
    assert reply.result == ["a" + "!" * 12, "b" + "!" * 12]

    assistant.place.configure("sampling_timeout_seconds = 0.2")
    unanswered = await (await Task.of(assistant, script="return [await agent('x')]")).reply()
    assert unanswered.status == "completed_with_errors" and "did not answer within 0.2 s" in unanswered


@pytest.mark.parametrize("verb", ["get", "update", "cancel"])
@pytest.mark.parametrize("task_id", ["wf_000000000000", "../x", ""])
async def test_an_unknown_task_is_invalid_params(assistant, verb, task_id):
    with pytest.raises(MCPError, match="no task") as raised:
        await Task(assistant.client.session, task_id).send(verb, inputResponses={})
    assert raised.value.code == types.INVALID_PARAMS


async def test_a_later_server_answers_for_the_tasks_of_one_that_has_gone(assistant):
    async with following(assistant.place) as first:
        detached = await Task.of(first, script=TWO_QUESTIONS, detach=True)
        attached = await Task.of(first, script=TWO_QUESTIONS)
        cancelled = await Task.of(first, script=TWO_QUESTIONS)
        await cancelled.send("cancel")
        await attached.until("input_required")
        (key,) = (await detached.until("input_required"))["inputRequests"]
    try:
        async with following(assistant.place) as later:
            for task in (detached, attached, cancelled):
                task.session = later.client.session
            await detached.send("update", inputResponses={key: accepted("one")})
            (second,) = (await detached.until("input_required", "question #3 open"))["inputRequests"]
            assert second != key
            await detached.send("update", inputResponses={second: accepted("two")})
            assert (await detached.reply()).result == [True, "one", "two"]
            assert (await cancelled.send("get"))["status"] == "cancelled"

            interrupted = await attached.reply()
            assert interrupted.status == "interrupted"
            resumed = await Task.of(later, **interrupted.next_call[1])
            await resumed.until("input_required")
            assert f"1 call reused from {attached.id}" in await later.status(resumed.id)
    finally:
        await assistant.steer(detached.id)


async def test_without_dialogs_a_question_ends_the_task_at_once(assistant):
    async with following(assistant.place, elicitation_callback=None) as plain:
        reply = await plain.start(TWO_QUESTIONS)
        assert "Question #2: First?" in reply
        await plain.steer(reply.id, answer="one")
        assert "Question #3: Second?" in await plain.status(reply.id, wait_seconds=1)


async def test_an_earlier_protocol_gets_no_task_whatever_it_declares(assistant):
    async with connect(assistant.place, "legacy", extensions=[advertise(TaskFollower.identifier)]) as old:
        reply = await old.start(TWO_QUESTIONS)
        assert reply.status == "running"
        with pytest.raises(MCPError) as raised:
            await Task(old.client.session, reply.id).send("get")
    assert raised.value.code == types.MISSING_REQUIRED_CLIENT_CAPABILITY
    assert raised.value.data == {"requiredCapabilities": {"extensions": {TaskFollower.identifier: {}}}}
