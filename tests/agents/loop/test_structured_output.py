import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_workflows.agents.loop.structured_output import answer_in_call, answer_in_text
from mcp_workflows.domain.schemas import violations
from tests.support.model_server import Answer, Call, in_turn

pytestmark = pytest.mark.anyio

BUGS = {"type": "object", "properties": {"bugs": {"type": "integer"}}, "required": ["bugs"]}
NUMBERS = {"type": "array", "items": {"type": "integer"}}
STRING = {"type": "string"}

# A schema, a value that meets it and one that does not.
AWKWARD = [
    ({"type": "array", "items": {"anyOf": [{"type": "integer"}, {"$ref": "#"}]}}, [1, [2]], [1, ["x"]]),
    (
        {"type": "array", "items": {"$ref": "#/definitions/b"}, "definitions": {"b": BUGS}},
        [{"bugs": 1}],
        [{}],
    ),
    ({"$ref": "#/$defs/b", "$defs": {"b": BUGS}}, {"bugs": 1}, {"bugs": "x"}),
    ({"oneOf": [BUGS, {"type": "null"}]}, None, 3),
    ({"type": "object", "properties": {"next": {"$ref": "#"}, "a": True}}, {"next": {"a": 1}}, {"next": 1}),
    ({"type": "object", "additionalProperties": {"type": "integer"}}, {"a": 1, "b": 2}, {"a": "x"}),
    ({"type": "array", "items": [STRING, {"type": "integer"}]}, ["a", 1], None),
    ({"type": ["string", "null"], "description": "half \ud83d"}, "a", 1),
    ({"$schema": "http://json-schema.org/draft-07/schema#", "type": "boolean"}, False, 0),
    ({"properties": {"bugs": {"const": 1}}, "required": ["bugs"]}, {"bugs": 1}, {"bugs": 2}),
    ({}, [1, "a"], None),
]


@pytest.mark.parametrize("api", ["anthropic", "openai", "google", "ollama"])
async def test_awkward_schemas_reach_the_model_with_their_meaning(rig, server):
    for schema, good, bad in AWKWARD:
        server.respond = in_turn(Answer(value=good))
        assert json.loads(await rig.run(schema=schema)) == good
        request = server.requests[-1]
        if request.schema is None:
            assert "JSON Schema" in request.last_prompt
            continue
        wrapped = list(request.schema["properties"]) == ["value"]
        assert request.schema["type"] == "object"
        assert not violations(request.schema, {"value": good} if wrapped else good), schema
        assert bad is None or violations(request.schema, {"value": bad} if wrapped else bad), schema


async def test_an_empty_object_costs_one_request_for_each_attempt(rig, server):
    server.respond = lambda request: Answer(value={})
    assert await rig.run(schema=BUGS) == "{}"
    for _ in range(4):
        assert await rig.go_on("$: 'bugs' is a required property", schema=BUGS) == "{}"
    assert len(server.requests) == 5


async def test_a_schema_that_the_provider_rejects_is_stated_in_the_prompt(rig_for, server):
    rejection = {
        "error": {"message": "Invalid schema for function 'final_result': array schema missing items."}
    }
    server.respond = in_turn(Answer(status=400, body=rejection), Answer(value=[1]))
    assert await rig_for("openai").run(schema={"type": "array"}) == "[1]"
    assert "final_result" not in server.requests[1].tools
    assert '{"type": "array"}' in server.requests[1].last_prompt


async def test_a_model_that_ignored_the_tool_is_held_to_the_schema_by_its_server(rig_for, server):
    server.respond = in_turn("There are two bugs.", Answer(value={"bugs": 2}))
    rig = rig_for("openai-chat", "smollm2")
    assert await rig.run(schema=BUGS) == "There are two bugs."
    assert await rig.go_on("That was not JSON.", schema=BUGS) == '{"bugs": 2}'
    await rig.go_on("Now check log.txt.", schema=BUGS)
    assert [request.native_schema for request in server.requests] == [None, BUGS, None]
    assert json.dumps(BUGS) in server.requests[1].last_prompt


async def test_a_server_that_cannot_enforce_a_schema_is_asked_without(rig_for, server):
    rejection = Answer(
        status=400, body={"error": {"message": "This response_format type is unavailable now"}}
    )
    server.respond = in_turn("Two.", rejection, '{"bugs": 2}')
    rig = rig_for("openai-chat", "deepseek-chat")
    await rig.run(schema=BUGS)
    assert await rig.go_on("That was not JSON.", schema=BUGS) == '{"bugs": 2}'
    assert server.requests[2].native_schema is None


async def test_a_server_that_refuses_a_prompt_after_a_tool_result_can_repair_too(rig_for, server):
    def respond(request):
        if [message["role"] for message in request.body["messages"][-2:]] == ["tool", "user"]:
            return Answer(status=400, body={"message": "Unexpected role 'user' after role 'tool'"})
        return Answer(value={"bugs": len(request.user_texts)})

    server.respond, rig = respond, rig_for("openai-chat", "devstral")
    await rig.run(schema=BUGS)
    await rig.go_on("Again.", schema=BUGS)
    assert await rig.go_on("Once more.", schema=BUGS) == '{"bugs": 3}'
    assert len(server.requests) == 4


async def test_a_broken_answer_is_given_as_the_model_wrote_it(rig_for, server):
    server.respond = lambda request: Answer(calls=[Call("final_result", '{"bugs": two}')])
    assert await rig_for("openai").run(schema={"type": "object"}) == '{"bugs": two}'


@pytest.mark.parametrize(
    ("text", "schema", "value"),
    [
        ('```json\r\n{"bugs": 2}\r\n```\r\n', BUGS, {"bugs": 2}),
        ('Like:\n```\n{"bugs": 0}\n```\nSo:\n```json\n{"bugs": 2}\n```\nHope it helps!', BUGS, {"bugs": 2}),
        ('Here it is: {"bugs": 2}', BUGS, {"bugs": 2}),
        ('I counted.\n{\n"bugs": 2\n}\n', BUGS, {"bugs": 2}),
        ('{"name": "final_result", "arguments": {"value": [1]}}', NUMBERS, [1]),
        ('{"value": [1]}', {}, {"value": [1]}),
        ("It is red.", STRING, "It is red."),
        ("42", STRING, "42"),
        ("yes\n", {"enum": ["yes", "no"]}, "yes"),
    ],
)
def test_json_is_found_in_text(text, schema, value):
    assert json.loads(answer_in_text(text, schema)) == value


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ("I could not do it, see [1] for why.", NUMBERS),
        ("I failed, so {} is all.", {}),
        ("[" * 5000, NUMBERS),
    ],
    ids=["citation", "braces", "deep"],
)
def test_prose_is_not_taken_for_a_value(text, schema):
    assert answer_in_text(text, schema) == text


def test_a_value_sent_as_a_string_of_json_is_decoded_only_if_it_must_be():
    assert answer_in_call({"value": "[1, 2]"}, NUMBERS, NUMBERS) == "[1, 2]"
    assert answer_in_call({"value": "[1, 2]"}, STRING, STRING) == '"[1, 2]"'


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(VALUES, st.sampled_from(["%s", "Done.\n```json\n%s\n```"]), st.sampled_from([None, 2]))
def test_any_value_survives_being_written_as_text(value, frame, indent):
    assert json.loads(answer_in_text(frame % json.dumps(value, indent=indent), {})) == value
