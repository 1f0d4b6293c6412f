"""What must hold for any stream, any text and any schema."""

import json
import random

import pytest

from mcp_workflows.agents.loop.written_calls import find_calls
from mcp_workflows.agents.models import api_named
from mcp_workflows.agents.plain_schemas import plain_schema, unquoted
from tests.support.model_server import Answer, Call, Request, anthropic, chat, google, responses

WIRES = {"anthropic": anthropic, "openai": responses, "openai-chat": chat, "google": google}


def read(api, pieces):
    stream = api_named(api).stream()
    return b"".join(map(stream.feed, pieces)) + stream.finish()


@pytest.mark.parametrize("api", WIRES)
def test_a_stream_is_a_few_events_and_the_same_wherever_the_network_cuts_it(api):
    answer = Answer("naïve 🚨\n" * 100, [Call("read", {"path": "a" * 300})], thinking="hm " * 100, chunks=100)
    events = WIRES[api].events(Request(api, "/", {}, b"", {}), answer)
    texts = [each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in events]
    body = "".join(f": ping\r\ndata: {text}\r\n\r\n" for text in texts).encode()
    whole, draw = read(api, [body]), random.Random(0)
    assert whole.count(b"data: ") < 20 < len(texts)
    for _ in range(20):
        cuts = sorted(draw.sample(range(len(body)), 300))
        assert read(api, [body[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]) == whole


def test_any_jumble_of_notations_is_read_without_an_error_and_bare_json_calls_only_known_tools():
    words = [
        *("<tool_call>", "</tool_call>", "<function=read>", "</function>", "<parameter=a>", "</parameter>"),
        *(
            "[TOOL_CALLS]",
            "read",
            "[ARGS]",
            "<arg_key>",
            "```",
            "\n",
            "{",
            "}",
            "[",
            "]",
            '"name":',
            '"read"',
        ),
        *('{"name": "read", "arguments": {}}', '{"name": "other", "arguments": {}}', "<tool_response>"),
    ]
    draw = random.Random(0)
    found = [find_calls("".join(draw.choices(words, k=8)), ["read"]) for _ in range(3000)]
    bare = [call.tool_name for each in found if each and not each.tagged for call in each.calls]
    assert set(bare) == {"read"}


def test_references_that_double_at_each_level_stay_small():
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"} for _ in "ab"]} for n in range(60)}
    schema = {"properties": {"n": {"$ref": "#/$defs/d0"}}, "$defs": {**levels, "d60": {"type": "integer"}}}
    assert len(json.dumps(plain_schema(schema))) < 100_000
    assert unquoted({"n": "3", "other": "4"}, schema) == {"n": 3, "other": "4"}
