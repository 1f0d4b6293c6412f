import pytest

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import MAX_ARGS_BYTES
from mcp_workflows.scripts.arguments import args_from_prompt, check_args, decode_args
from mcp_workflows.scripts.reading import read_script

PROPERTIES = {
    "topic": {"type": "string", "description": "What to study."},
    "files": {"type": "array", "items": {"type": "string"}},
    "sizes": {"type": "array", "items": {"type": "integer"}},
    "depth": {"type": "integer"},
    "deep": {"type": "boolean"},
    "level": {"enum": ["1", "high"]},
    "paths": {"anyOf": [{"type": "string"}, {"type": "array"}]},
}


def taking(schema):
    return read_script(f"meta = {{'name': 'study', 'args': {schema!r}}}")


@pytest.mark.parametrize(
    ("given", "args"),
    [
        ('{"files":["a"]}', {"files": ["a"]}),
        ('\ufeff{"a": 1}\r\n', {"a": 1}),
        ('"[1]"', "[1]"),
        ("5", 5),
        ("null", None),
        ({"a": "[1]"}, {"a": "[1]"}),
        *((text, text) for text in ["", "fix the bug", "NaN", "1e999", "{'a': 1}", "007"]),
    ],
)
def test_json_text_is_decoded_once_and_other_text_stays(given, args):
    assert decode_args(given) == args


def test_args_that_cannot_be_carried_are_refused():
    for given, cause in [
        ("é" * (MAX_ARGS_BYTES // 2), "limit of 1 MiB"),
        (["x" * MAX_ARGS_BYTES], "limit of 1 MiB"),
        ("[" * 100_000 + "]" * 100_000, "nested too deeply"),
        ({"a": float("nan")}, "NaN"),
        ('{"a": [NaN]}', "NaN"),
        ("[1e999]", "Infinity"),
    ]:
        with pytest.raises(Refusal, match=cause):
            decode_args(given)


def test_a_refusal_gives_each_path_and_what_is_expected():
    script = taking({"type": "object", "properties": PROPERTIES, "required": ["topic"]})
    check_args(script, {"topic": "x"})
    with pytest.raises(Refusal) as refusal:
        check_args(script, {"files": ["a", 2]})
    assert {
        "  args.files[1]: 2 is not of type 'string'",
        "  args: 'topic' is a required property",
        "- topic (string, required) What to study.",
        "- files (array of string)",
        '- level ("1" or "high")',
    } <= set(str(refusal.value).split("\n"))


def test_absent_args_are_an_empty_object_only_where_an_object_is_expected():
    check_args(taking({"type": "object"}), None)
    with pytest.raises(Refusal, match="'topic' is a required property"):
        check_args(taking({"properties": PROPERTIES, "required": ["topic"]}), None)
    with pytest.raises(Refusal, match="none were given"):
        check_args(taking({"type": "string"}), None)


def test_broken_json_is_pointed_out():
    with pytest.raises(Refusal, match="not plain JSON"):
        check_args(taking({"type": "object"}), decode_args("{files: ['a']}"))


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("topic", "1984", "1984"),
        ("files", "a.py, 2\nb c.py", ["a.py", "2", "b c.py"]),
        ("files", '["a,b"]', ["a,b"]),
        ("sizes", "1,2", [1, 2]),
        ("depth", " 3", 3),
        ("depth", "three", "three"),
        ("deep", "No", False),
        ("level", "1", "1"),
        ("paths", "12", "12"),
        ("paths", '["a"]', ["a"]),
    ],
)
def test_prompt_arguments_are_typed_by_the_schema(name, text, value):
    script = taking({"type": "object", "properties": PROPERTIES})
    assert args_from_prompt(script, {name: text, "blank": " ", "unset": "null"}) == {name: value}


def test_without_properties_the_one_prompt_argument_is_args_itself():
    assert args_from_prompt(read_script("return 1"), {"args": '{"a": 1}'}) == {"a": 1}
    assert args_from_prompt(taking({"type": "string"}), {"args": "12"}) == "12"
    assert args_from_prompt(read_script("return 1"), {}) is None
