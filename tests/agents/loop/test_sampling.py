import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.types import CreateMessageRequestParams

from mcp_workflows.agents.loop.text_tools import read_calls
from mcp_workflows.domain.backend import Route
from mcp_workflows.domain.errors import CallFailure, Cause

pytestmark = pytest.mark.anyio

NUMBERS = {"type": "array", "items": {"type": "integer"}}
READ = '{"name": "read", "arguments": {"path": "notes.txt"}}'


class Channel:
    """Gives each of `contents` in turn. Every request must be valid by the protocol's own types."""

    def __init__(self, *contents, supports_tools=False, stop="endTurn"):
        self.supports_tools = supports_tools
        self.requests = []
        self._contents = iter(contents)
        self._stop = stop

    async def sample(self, request):
        CreateMessageRequestParams.model_validate_json(json.dumps(request, ensure_ascii=False).encode())
        self.requests.append(request)
        content = next(self._contents)
        if isinstance(content, Exception):
            raise content
        content = {"type": "text", "text": content} if isinstance(content, str) else content
        return {"role": "assistant", "content": content, "model": "house-model", "stopReason": self._stop}


def use(name, number, **arguments):
    return {"type": "tool_use", "id": f"use-{number}", "name": name, "input": arguments}


async def test_a_client_with_tool_calling_reads_a_file_and_answers_a_schema(rig_for):
    reads = [use("read", 1, path="notes.txt"), use("read", 2, path="log.txt")]
    channel = Channel(reads, use("final_result", 3, value=[1]), "Yes.", supports_tools=True)
    rig = rig_for(spec="sampling", sampling=channel)
    assert await rig.run(schema=NUMBERS) == "[1]"
    notes, log = channel.requests[1]["messages"][-1]["content"]
    assert (notes["toolUseId"], log["toolUseId"]) == ("use-1", "use-2")
    assert "The lighthouse is red." in notes["content"][0]["text"]
    assert await rig.go_on("Sure?", fork=True) == "Yes."
    assert channel.requests[2]["messages"][:3] == channel.requests[1]["messages"]


async def test_a_client_without_tool_calling_does_the_same_in_text(rig_for):
    answer = '<tool_call>{"name": "final_result", "arguments": {"value": [1]}}</tool_call>'
    channel = Channel(f"Looking.\n<tool_call>{READ}</tool_call>\nIt says blue.", answer)
    assert await rig_for(spec="sampling", sampling=channel).run(schema=NUMBERS) == "[1]"
    request = channel.requests[1]
    assert "tools" not in request
    assert "- read: " in request["systemPrompt"]
    _, call, result = [message["content"]["text"] for message in request["messages"]]
    assert "blue" not in call
    assert "The lighthouse is red." in result


async def test_usage_is_estimated_and_unpriced_and_the_clients_model_is_named(rig_for):
    channel = Channel("x" * 400)
    rig = rig_for(spec="sampling", sampling=channel)
    await rig.run(route=Route("sampling", "max"))
    usage = rig.link.usage
    assert (usage.output, usage.estimated, usage.cost, usage.unpriced) == (100, True, None, usage.total)
    assert rig.link.models == ["sampling:house-model"]
    assert channel.requests[0]["modelPreferences"] == {"intelligencePriority": 1.0}
    assert not rig.backend.capabilities.streams


@pytest.mark.parametrize("supports_tools", [True, False])
@pytest.mark.parametrize(
    ("content", "stop", "cause"),
    [
        ("It is re", "maxTokens", Cause.TRUNCATED),
        ("", "endTurn", Cause.EMPTY),
        ({"type": "image", "data": "", "mimeType": "image/png"}, "endTurn", Cause.EMPTY),
        (CallFailure(Cause.SAMPLING, "The user said no."), None, Cause.SAMPLING),
    ],
)
async def test_a_failure_has_its_cause(rig_for, supports_tools, content, stop, cause):
    channel = Channel(*[content] * 4, stop=stop, supports_tools=supports_tools)
    with pytest.raises(CallFailure) as failure:
        await rig_for(spec="sampling", sampling=channel).run()
    assert failure.value.cause is cause


async def test_sampling_without_a_client_names_the_fix(rig_for):
    with pytest.raises(CallFailure, match="MCP_WORKFLOWS_MODEL"):
        await rig_for(spec="sampling").run()


async def test_a_broken_call_in_text_is_sent_back_to_the_model(rig_for):
    channel = Channel("<tool_call>{'name': 'read', 'arguments': {'path': 'a'}}</tool_call>", "Sorry.")
    assert await rig_for(spec="sampling", sampling=channel).run() == "Sorry."
    assert "not a valid JSON" in channel.requests[1]["messages"][-1]["content"]["text"]


def calls_in(text):
    parts = read_calls(text, ["read"])
    return [(part.tool_name, part.args_as_dict()) for part in parts if part.part_kind == "tool-call"]


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>\r\n{READ}",
        f"<tool_call>\n```json\n{READ}\n```\n</tool_call>",
        f"```tool_call\n{READ}\n```",
        f"I will read it.\n```json\n{READ}\n```",
        f"[{READ}]",
        '<tool_use>{"tool": "read", "input": {"path": "notes.txt"}}</tool_use>',
        '<tool_call>{"name": "read", "path": "notes.txt"}</tool_call>',
        '<tool_call>{"name": "read", "arguments": "{\\"path\\": \\"notes.txt\\"}"}</tool_call>',
        f"<tool_call>{READ}</tool_call><tool_result>made up</tool_result><tool_call>{READ}</tool_call>",
    ],
)
def test_calls_are_read_as_models_write_them(text):
    assert calls_in(text) == [("read", {"path": "notes.txt"})]


@pytest.mark.parametrize(
    "text",
    ['{"name": "Ada", "arguments": {}}', '{"name": "read", "lines": 3}', "Write <tool_call> to call a tool."],
)
def test_an_answer_is_not_taken_for_a_call(text):
    assert [part.content for part in read_calls(text, ["read"])] == [text]


FRAGMENTS = ["<tool_call>", "</tool_call>", "<tool_result>", "```", READ, "{", "[", '"name"', ":", '"', "\n"]
NOISE = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=10).map("".join)


@given(NOISE)
def test_any_text_is_either_calls_or_left_as_it_is(text):
    parts = read_calls(text, ["read"])
    assert parts[-1].part_kind == "tool-call" or [part.content for part in parts] == [text]


@given(st.lists(NOISE, min_size=1, max_size=3))
def test_any_arguments_survive_being_called_in_text(contents):
    calls = [("write", {"content": content}) for content in contents]
    written = [json.dumps({"name": name, "arguments": arguments}) for name, arguments in calls]
    assert calls_in("\n".join(f"<tool_call>{call}</tool_call>" for call in written)) == calls
