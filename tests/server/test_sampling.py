"""A client that offers its model, dialogs and roots: pushed requests in legacy mode, carried ones in auto."""

import json
from itertools import product

import anyio
import mcp_types as types
import pytest
from mcp.shared.exceptions import MCPError

from tests.support.client import MODES, Place, connect
from tests.support.repository import write_files

pytestmark = pytest.mark.anyio

CLIENTS = list(product(MODES, ("tools", "text")))
REFUSAL = types.ErrorData(code=-1, message="The user said no")
on_each_protocol = pytest.mark.parametrize(
    "client", CLIENTS[::2], indirect=True, scope="module", ids="-".join
)


class User:
    """What the client does with the server's requests. Tests replace `sample` and `elicit`."""

    def __init__(self, native):
        self.native = native
        self.reset()

    def reset(self):
        self.requests, self.sample, self.elicit = [], self.echo, None

    def says(self, text):
        return types.CreateMessageResult(
            role="assistant", content=types.TextContent(text=text), model="its-own"
        )

    def reads(self, path):
        if not self.native:
            return self.says(
                f"<tool_call>{json.dumps({'name': 'read', 'arguments': {'path': path}})}</tool_call>"
            )
        call = types.ToolUseContent(id=f"call{len(self.requests)}", name="read", input={"path": path})
        return types.CreateMessageResultWithTools(
            role="assistant", content=[call], model="its-own", stop_reason="toolUse"
        )

    async def echo(self, params):
        return self.says(prompt_of(params))

    async def on_sampling(self, _context, params):
        self.requests.append(params)
        return await self.sample(params)

    async def on_elicitation(self, _context, params):
        return await self.elicit(params)


def prompt_of(params):
    return params.messages[0].content.text


@pytest.fixture(scope="module", params=CLIENTS, ids="-".join)
async def client(request, tmp_path_factory):
    """Its server starts in the home folder, so that only the roots lead to the project."""
    mode, native = request.param[0], request.param[1] == "tools"
    place, user = Place(tmp_path_factory.mktemp("sampling")), User(native)
    write_files(place.project, {f"{step}.txt": f"next is {step + 1}.txt" for step in range(12)})

    async def roots(_context):
        return types.ListRootsResult(roots=[types.Root(uri=folder.as_uri()) for folder in user.roots])

    async with connect(
        place,
        mode,
        cwd=place.user,
        sampling_callback=user.on_sampling,
        sampling_capabilities=types.SamplingCapability(
            tools=types.SamplingToolsCapability() if native else None
        ),
        elicitation_callback=user.on_elicitation,
        list_roots_callback=roots,
    ) as assistant:
        yield assistant, user


@pytest.fixture
def assistant(client):
    client[0].place.configure("")
    return client[0]


@pytest.fixture(autouse=True)
def user(client):
    assistant, user = client
    user.reset()
    user.roots = [assistant.place.project]
    return user


async def test_an_agent_reads_files_for_more_turns_than_a_call_has_rounds(assistant, user):
    async def follow_the_trail(params):
        step = len(params.messages) // 2
        assert bool(params.tools) == user.native
        assert step == 0 or f"next is {step}.txt" in params.messages[-1].model_dump_json()
        return user.reads(f"{step}.txt") if step < 12 else user.says('{"steps": 12}')

    user.sample = follow_the_trail
    run = await assistant.run("return await agent('Follow', {schema: {type: 'object', required: ['steps']}})")
    assert (run.status, run.result, len(user.requests)) == ("completed", {"steps": 12}, 13)
    assert "(estimated), cost unknown" in run
    assert "sampling:its-own" in await assistant.status(run.id, view="agents")


@on_each_protocol
async def test_two_runs_at_once_each_get_their_own_answers(assistant, user):
    results = {}

    async def run(name):
        script = "return await pipeline([1, 2, 3], n => agent(args + n), said => agent(said + '!'))"
        results[name] = (await assistant.run(script, args=name)).result

    async with anyio.create_task_group() as group:
        for name in "ab":
            group.start_soon(run, name)
    assert results == {"a": ["a1!", "a2!", "a3!"], "b": ["b1!", "b2!", "b3!"]}
    assert len(user.requests) == 12


@on_each_protocol
async def test_a_run_gets_on_under_a_client_that_polls_without_waiting(assistant):
    run = await assistant.start("return [await agent('one'), await agent('two')]")
    with anyio.fail_after(60):
        while (run := await assistant.status(run.id)).status == "running":
            await anyio.sleep(0.05)
    assert run.result == ["one", "two"]


async def persist(assistant, run):
    """A carried request that the client refuses ends its own tool call, so the assistant calls again."""
    failed_tool_calls = 0
    with anyio.fail_after(60):
        while run.status == "running":
            try:
                run = await assistant.status(run.id, wait_seconds=45)
            except MCPError as error:
                assert error.message == REFUSAL.message
                failed_tool_calls += 1
    return run, failed_tool_calls


@on_each_protocol
async def test_a_refusal_fails_that_call_alone(assistant, user):
    async def refuse_one(params):
        return REFUSAL if prompt_of(params) == "bad" else await user.echo(params)

    user.sample = refuse_one
    run, _ = await persist(
        assistant, await assistant.start("return await parallel([agent('bad'), agent('good')])")
    )
    assert (run.status, run.result) == ("completed_with_errors", [None, "good"])
    assert "1 of 2 calls failed (1 sampling)" in run
    assert "refused" in run
    assert "MCP_WORKFLOWS_MODEL" in run


@on_each_protocol
async def test_a_client_that_refuses_everything_is_not_asked_for_each_call(assistant, user):
    async def refuse(_params):
        return REFUSAL

    user.sample = refuse
    run = await assistant.start("await pipeline([...Array(40).keys()], n => agent(`${n}`))")
    run, failed_tool_calls = await persist(assistant, run)
    assert "40 of 40 calls failed (40 sampling)" in run
    assert failed_tool_calls < 8


@on_each_protocol
async def test_a_refusal_that_is_worded_as_an_answer_is_no_answer(assistant, user):
    async def cancel(_params):
        return user.says("The user declined.").model_copy(update={"stop_reason": "cancelled"})

    user.sample = cancel
    assert (await assistant.run("return [await agent('x')]")).result == [None]


@on_each_protocol
async def test_silence_fails_the_call_at_its_deadline(assistant, user):
    assistant.place.configure("sampling_timeout_seconds = 0.3")
    user.sample = lambda _params: anyio.sleep_forever()
    run = await assistant.start("return [await agent('hello?')]")
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: assistant.status(run.id, wait_seconds=45))
        while not user.requests:
            await anyio.sleep(0.05)
        run = await assistant.finish(run)
        group.cancel_scope.cancel()
    assert (run.status, run.result) == ("completed_with_errors", [None])
    assert "did not answer within 0.3 s" in run


@on_each_protocol
async def test_detach_is_refused_with_sampling(assistant):
    message = await assistant.refused("workflow", script="return 1", detach=True)
    assert "detach cannot be used with sampling" in message


@on_each_protocol
async def test_a_question_goes_to_the_user_in_a_dialog(assistant, user):
    async def choose_the_last(params):
        assert params.message == "Which?"
        choices = params.requested_schema["properties"]["answer"]["enum"]
        return types.ElicitResult(action="accept", content={"answer": choices[-1]})

    user.elicit = choose_the_last
    run = await assistant.run("return await parallel([ask('Which?', {choices: ['a', 'é']}), agent('aside')])")
    assert (run.status, run.result) == ("completed", ["é", "aside"])


@on_each_protocol
async def test_the_assistant_is_not_told_to_ask_what_a_dialog_already_asks(assistant, user):
    shown, answered = anyio.Event(), anyio.Event()

    async def think(_params):
        shown.set()
        await answered.wait()
        return types.ElicitResult(action="accept", content={"answer": "Ada"})

    user.elicit = think
    run = await assistant.start("return [await ask('Name?')]")
    async with anyio.create_task_group() as group:
        group.start_soon(assistant.finish, run)
        await shown.wait()
        meanwhile = await assistant.status(run.id)
        answered.set()
    assert "Name?" in meanwhile
    assert "workflow_stop" not in meanwhile
    assert (await assistant.status(run.id)).result == ["Ada"]


@on_each_protocol
async def test_a_declined_question_is_left_to_the_assistant_and_not_put_again(assistant, user):
    dialogs = []

    async def decline(params):
        dialogs.append(params.message)
        return types.ElicitResult(action="decline")

    user.elicit = decline
    run = await assistant.start("return [await ask('Name?', {default: 'unused'})]", wait=True)
    assert 'action="continue", agent=1' in run
    assert (await assistant.status(run.id, wait_seconds=0.1)).status == "running"
    assert (await assistant.finish(await assistant.steer(run.id, answer="Ada"))).result == ["Ada"]
    assert dialogs == ["Name?"]


@on_each_protocol
async def test_the_workspace_follows_the_roots_and_is_never_the_home_folder(assistant, user):
    user.roots = [other := assistant.place.project.with_name("an other é")]
    write_files(other, {".agents/workflows/here.py": "meta = {'name': 'here', 'description': 'd'}\nreturn 1"})
    assert "here (project)" in await assistant.call("workflow_status")
    assert "here" in (await assistant.client.get_prompt("here")).messages[0].content.text
    run = await assistant.run(name="here")
    assert json.loads(await assistant.read(f"workflow://runs/{run.id}"))["project"] == str(other)

    user.roots = []
    message = await assistant.refused("workflow", script="return 1")
    assert "home folder" in message
    assert "workspaces" in message
    assistant.place.configure(f"workspaces = [{json.dumps(str(other))}]")
    assert (await assistant.run(name="here", cwd=str(other))).status == "completed"
