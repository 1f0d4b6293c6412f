import json
from unittest.mock import AsyncMock, Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from mcp_workflows.agents.mock import MockBackend
from mcp_workflows.agents.placeholders import placeholder
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import AgentTask, Route
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.schemas import violations

pytestmark = pytest.mark.anyio

TEXT = {"type": "string"}


def array(items, **more):
    return {"type": "array", "items": items, **more}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.fixture
def ask(tmp_path):
    async def run(prompt, list_length=2, link=None, **task):
        link = link or Mock(turn=AsyncMock())
        task = AgentTask(prompt, Route("mock"), Scope(tmp_path, (tmp_path,)), **task)
        return (await MockBackend(list_length).run(task, link)).text, link

    return run


async def test_an_answer_is_labelled_and_free_but_counted(ask):
    text, link = await ask("word " * 80)
    usage, model = link.spent.call_args.args
    assert "mock" in text and model == "mock" and MockBackend().capabilities.placeholder
    assert (usage.input, usage.cost, usage.estimated) == (101, 0, True) and usage.output > 0


async def test_a_spent_budget_stops_it(ask):
    link = Mock(turn=AsyncMock(side_effect=CallFailure(Cause.BUDGET, "spent")))
    with pytest.raises(CallFailure):
        await ask("a", link=link)
    link.spent.assert_not_called()


async def test_the_answer_depends_on_the_conversation_and_on_nothing_else(ask):
    first, link = await ask("a")
    (conversation,) = link.checkpoint.call_args.args
    assert first == (await ask("a"))[0] == (await ask(None, conversation=conversation))[0]
    assert len({first, (await ask("b"))[0], (await ask("a", conversation=conversation))[0]}) == 3


@pytest.mark.parametrize("length", [0, 1, 5])
async def test_findings_survive_a_scripts_filter_and_its_merging_of_duplicates(ask, length):
    finding = {"properties": {"title": TEXT, "real": {"type": "boolean"}, "line": {"type": "integer"}}}
    schema = record(findings=array(finding))
    answers = [json.loads((await ask(prompt, length, schema=schema))[0]) for prompt in "ab"]
    findings = [each for answer in answers for each in answer["findings"]]
    assert len({each["title"] for each in findings if each["real"] and "mock" in each["title"]}) == 2 * length
    assert [each["line"] for each in answers[0]["findings"]] == list(range(1, length + 1))


NODE = {"$ref": "#/$defs/node"}
SCHEMAS = [
    {},
    {"type": ["null", "string"], "maxLength": 0},
    {"type": "string", "enum": [1, None, "a"]},
    {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.001},
    {"type": "number", "minimum": 0.25, "maximum": 0.25},
    {"type": "number", "minimum": 0.3, "maximum": 0.9, "multipleOf": 0.1},
    {"type": "integer", "maximum": -7, "multipleOf": 2.5},
    {"allOf": [{"type": "integer", "multipleOf": 4}, {"multipleOf": 6, "minimum": 13}]},
    {"oneOf": [{"type": "integer"}, {"type": "number"}]},
    {"oneOf": [{"required": ["a"]}, {"required": ["b"]}], "properties": {"a": TEXT, "b": TEXT}},
    {"type": "string", "not": {"pattern": "mock"}, "pattern": "^[xy]+$"},
    {"pattern": r"^(feat|fix)(\([a-z-]+\))?: \S.{9,}$", "maxLength": 30},
    {"pattern": r"^[0-9a-f]{40}$"},
    {"pattern": r"^(?!/)(?=.*\d)[^\s:]+:\d+(-\d+)?$"},
    {"pattern": r"^v\d+\.\d+$", "minLength": 12, "maxLength": 12},
    {"pattern": r"\.py$", "minLength": 50},
    {"pattern": r"^(['\"])\w+\1$"},
    {"pattern": "^[ぁ-ん]+$"},
    array({"type": "boolean"}, uniqueItems=True, minItems=2),
    array({"enum": ["only"]}, uniqueItems=True),
    array({"type": "integer", "minimum": -2, "maximum": 2}, uniqueItems=True, minItems=5),
    array({"type": "string", "maxLength": 1}, uniqueItems=True, minItems=20),
    array(record(a={"type": "boolean"}), uniqueItems=True, minItems=2),
    array(TEXT, contains={"const": "x"}, minContains=2.0),
    array(False, prefixItems=[TEXT, {"type": "null"}]),
    array([TEXT, {"type": "integer"}], additionalItems={"type": "boolean"}, minItems=3),
    {"required": ["a"], "additionalProperties": {"type": "integer"}, "minProperties": 4},
    {"patternProperties": {"^x-": TEXT}, "additionalProperties": False, "minProperties": 3},
    {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "minProperties": 2},
    {"properties": {"a": TEXT, "b": TEXT, "never": False}, "maxProperties": 1},
    {"properties": {"a": TEXT}, "dependentRequired": {"a": ["b"]}},
    record(ok={"type": "boolean"}) | {"if": record(ok={"const": True}), "then": {"required": ["proof"]}},
    {"allOf": [record(a=TEXT), record(b=TEXT)], "unevaluatedProperties": False},
    record(children=array({"$ref": "#"})),
    {"$defs": {"node": {"anyOf": [record(left=NODE, right=NODE), TEXT]}}, **NODE},
    {"$defs": {"node": record(next={"anyOf": [NODE, {"type": "null"}]})}, **NODE},
    {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 5, "exclusiveMinimum": True},
    {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"a/b": TEXT}}
    | record(x={"$ref": "#/definitions/a~1b"}),
]


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_the_value_meets_the_schema(schema):
    for length in (0, 3):
        assert violations(schema, placeholder(schema, f"seed {length}", length)) == []


@pytest.mark.parametrize("name", ["date", "email", "idn-email", "ipv4", "ipv6", "uuid", "regex"])
def test_a_format_is_honoured(name):
    for text in placeholder(array({"type": "string", "format": name}), "seed", 10):
        assert Draft202012Validator.FORMAT_CHECKER.conforms(text, name)


def test_a_type_used_twice_is_filled_both_times():
    schema = {"$defs": {"node": {"properties": {"tags": array(TEXT)}}}, **record(a=NODE, b=array(NODE))}
    value = placeholder(schema, "seed", 2)
    assert [len(node["tags"]) for node in (value["a"], *value["b"])] == [2, 2, 2]


def test_nested_lists_stay_small():
    schema = TEXT
    for _ in range(10):
        schema = array(schema)
    value = placeholder(schema, "seed", 20)
    assert len(value) == 20 and json.dumps(value).count("mock") == 100


@pytest.mark.parametrize(
    "schema", [{"not": {}}, record(me={"$ref": "#"}), {"type": "integer", "minimum": 2, "maximum": 1}]
)
def test_a_schema_that_nothing_meets_fails_the_call(schema):
    with pytest.raises(CallFailure, match="no value that meets this schema"):
        placeholder(schema, "seed", 2)


def bounded(kind, low, high, **more):
    return st.builds(
        lambda least, room, rest: {"type": kind, low: least, high: least + room, **rest},
        st.integers(0, 40) if kind == "string" else st.integers(-50, 50),
        st.integers(7, 30),
        st.fixed_dictionaries({}, optional=more),
    )


leaves = st.one_of(
    st.sampled_from([{}, {"type": "boolean"}, {"type": ["null", "integer"]}, {"format": "date-time"}]),
    st.builds(lambda values: {"enum": values}, st.lists(st.integers() | st.text() | st.none(), min_size=1)),
    bounded("integer", "minimum", "maximum", multipleOf=st.integers(1, 7)),
    bounded("number", "exclusiveMinimum", "exclusiveMaximum", multipleOf=st.sampled_from([0.01, 0.5, 3])),
    bounded("string", "minLength", "maxLength", pattern=st.sampled_from([r"^\w+$", "^[A-Z]+-[0-9]+$", "x"])),
)


def composites(inner):
    names = st.text("abc", max_size=2)
    return st.one_of(
        st.builds(lambda item, n: array(item, minItems=n, maxItems=n + 1), inner, st.integers(0, 2)),
        st.builds(lambda items: array(False, prefixItems=items), st.lists(inner, min_size=1, max_size=3)),
        st.builds(lambda branches: {"anyOf": [False, *branches]}, st.lists(inner, min_size=1, max_size=3)),
        st.builds(
            lambda a, b: {"oneOf": [record(k={"const": 1}, v=a), record(k={"const": 2}, v=b)]}, inner, inner
        ),
        st.builds(lambda a, b: {"allOf": [record(a=a), record(b=b)]}, inner, inner),
        st.fixed_dictionaries(
            {"type": st.just("object"), "properties": st.dictionaries(names, inner, max_size=3)},
            optional={
                "required": st.lists(names, unique=True, max_size=2),
                "additionalProperties": inner,
                "minProperties": st.integers(0, 4),
            },
        ),
    )


@settings(max_examples=150)
@given(st.recursive(leaves, composites, max_leaves=8), st.text(), st.integers(0, 5))
def test_any_schema_that_can_be_met_is_met_the_same_way_each_time(schema, seed, length):
    value = placeholder(schema, seed, length)
    assert Draft202012Validator(schema).is_valid(value)
    assert value == placeholder(schema, seed, length)
