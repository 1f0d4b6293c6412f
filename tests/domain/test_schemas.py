"""Schemas as scripts write them, and schemas that would keep the host busy."""

import pytest

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.schemas import check_schema, violations

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
BACKTRACKS = "^(a|aa)+$"
BAIT = "a" * 80 + "!"


def doubling(levels):
    steps = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return {"$defs": {**steps, f"d{levels}": {}}}


@pytest.mark.parametrize(
    ("schema", "good", "bad", "path"),
    [
        ({"type": "array", "items": [{"type": "integer"}]}, [1, "x"], ["x"], "$[0]"),
        ({"pattern": r"^(?<word>\p{L}+)$"}, "é", "1", "$"),
        ({"patternProperties": {"^n": {"type": "integer"}}}, {"n": 1, "s": "x"}, {"n": "x"}, "$.n"),
        (
            {"properties": {"a": {}}, "patternProperties": {"^n": {}}, "additionalProperties": False},
            {"a": 1, "n1": 1},
            {"b": 1},
            "$",
        ),
        ({"const": {"$schema": DRAFT_7}}, {"$schema": DRAFT_7}, {}, "$"),
    ],
)
def test_a_value_is_checked_with_the_path_of_its_fault(schema, good, bad, path):
    assert violations(schema, good) == []
    assert [problem.partition(":")[0] for problem in violations(schema, bad)] == [path]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": BACKTRACKS}, BAIT),
        ({"$schema": DRAFT_7, "pattern": BACKTRACKS, "items": {"$ref": "#"}}, [BAIT]),
        ({"additionalProperties": False, "patternProperties": {BACKTRACKS: {}}}, {BAIT: 1}),
        ({**doubling(60), "items": {"$ref": "#/$defs/d0"}}, [1]),
    ],
)
def test_a_check_that_would_never_end_is_cut_off(schema, value):
    assert "takes too long" in violations(schema, value)[0]


@pytest.mark.parametrize(
    ("schema", "says"),
    [
        ({"properties": {"a": {"type": "strng"}}}, r"at \$\.properties\.a\.type"),
        ({"pattern": "("}, "not valid JSON Schema"),
        ({"$ref": "https://example.com/schema"}, "never fetched"),
        ({"$ref": "#"}, "without end"),
        ({"enum": list(range(10_000))}, "10,000 nodes"),
    ],
)
def test_an_unusable_schema_is_refused(schema, says):
    with pytest.raises(Refusal, match=says):
        check_schema(schema)
