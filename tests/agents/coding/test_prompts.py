import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_workflows.agents.coding.failures import failure
from mcp_workflows.agents.coding.prompts import is_plain, json_in
from mcp_workflows.domain.errors import Cause

SCALARS = st.none() | st.booleans() | st.integers() | st.text()
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5
)
CLOSED = {
    "type": "object",
    "properties": {"a": {"type": "string"}},
    "required": ["a"],
    "additionalProperties": False,
}


@given(
    VALUES,
    st.sampled_from(["{}", "```json\n{}\n```", "Here:\r\n```\r\n{}\r\n```\r\nDone."]),
    st.sampled_from([None, 2]),
)
def test_a_value_is_found_however_it_is_fenced(value, frame, indent):
    assert json.loads(json_in(frame.format(json.dumps(value, indent=indent)))) == value


def test_a_value_after_a_lead_in_is_found_but_no_piece_of_a_broken_one():
    assert json_in('Here it is:\n{"a": [1]}') == '{"a": [1]}'
    assert json_in('[\n{"a": 1},\n{"a": 2}') == '[\n{"a": 1},\n{"a": 2}'


@pytest.mark.parametrize(
    ("schema", "plain", "strict"),
    [
        (CLOSED, True, True),
        (CLOSED | {"required": []}, True, False),
        (CLOSED | {"properties": {"a": {"type": "array", "items": {"type": "object"}}}}, True, False),
        (CLOSED | {"properties": {"a": {"$ref": "#"}}}, False, False),
        (CLOSED | {"anyOf": [{}]}, False, False),
        ({"type": "array", "items": CLOSED}, False, False),
    ],
)
def test_only_a_schema_that_a_program_takes_unchanged_is_given_to_it(schema, plain, strict):
    assert (is_plain(schema, closed=False), is_plain(schema, closed=True)) == (plain, strict)


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        ("You exceeded your current quota, please check your plan.", 429, Cause.QUOTA),
        ("You exceeded your current quota. Suggested retry after 7s.", 429, Cause.THROTTLED),
        ("Resource has been exhausted (e.g. check quota).", 429, Cause.THROTTLED),
        ("You've hit your weekly limit · resets 3pm", 429, Cause.QUOTA),
        ("Rate limit reached. Add a payment method at example.com/billing.", 429, Cause.THROTTLED),
        ("API key not valid.", 400, Cause.AUTH),
        ("Prompt is too long", 400, Cause.CONTEXT),
        ("The input token count exceeds the maximum number of tokens allowed", 500, Cause.CONTEXT),
        ("TypeError: fetch failed", 500, Cause.CONNECTION),
        ("Unavailable", 503, Cause.OVERLOADED),
        ("The model does not exist", 404, Cause.PROVIDER),
    ],
)
def test_an_error_is_given_its_cause(text, status, cause):
    assert failure("agent", text, status=status).cause is cause


def test_a_suggested_delay_is_kept_and_a_quoted_key_is_not():
    assert failure("agent", "Please try again in 1.5s").retry_after == 1.5
    assert "sk-abc" not in failure("agent", "Incorrect API key: sk-abcdefghijklmnop").message
