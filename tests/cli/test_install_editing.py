"""Settings files are edited in place, whatever their layout."""

import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_workflows.cli.clients import jsonc, toml

KEYS = st.sampled_from(["a", "b", "env", "", "//", 'é"}', "/*"])
LEAVES = st.sampled_from([None, True, 7, -2.5, "", "http://x/*y*/", "C:\\a", ",}", "😀\u2028", [], [[], "]"]])
OBJECTS = st.recursive(
    st.dictionaries(KEYS, LEAVES, max_size=3),
    lambda inner: st.dictionaries(KEYS, LEAVES | inner, max_size=3),
    max_leaves=4,
)
GAPS = ["", "", "", " ", "\n", "\n\t", ' // note, } "\n', "/* note */", '/* note\n "a": { // */']


def written(value, random):
    """`value` with comments, white space and trailing commas wherever they may go."""

    def gap():
        return random.choice(GAPS)

    if isinstance(value, dict):
        brackets = "{}"
        items = [f"{written(key, random)}:{written(item, random)}" for key, item in value.items()]
    elif isinstance(value, list):
        brackets, items = "[]", [written(item, random) for item in value]
    else:
        return gap() + json.dumps(value, ensure_ascii=False) + gap()
    trailing = random.choice(["", ","]) if items else ""
    return gap() + brackets[0] + ",".join(items) + trailing + gap() + brackets[1] + gap()


def merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {key: merged(old.get(key), new[key]) if key in new else old[key] for key in old | new}


@given(OBJECTS, OBJECTS, st.randoms(use_true_random=True), st.sampled_from(["\n", "\r\n"]))
def test_any_change_to_any_layout_reads_back_and_settles(settings, changes, random, newline):
    text = (written(settings, random) + "\n").replace("\n", newline)
    assert jsonc.parse(text) == settings

    edited = jsonc.merge(text, changes)

    assert jsonc.parse(edited) == merged(settings, changes)
    assert jsonc.merge(edited, changes) == edited
    assert edited.count("\n") == edited.count(newline)


@given(OBJECTS, OBJECTS, st.randoms(use_true_random=True))
def test_adding_a_server_removes_no_character(settings, servers, random):
    text = written(settings | {"servers": servers}, random)

    edited = iter(jsonc.merge(text, {"servers": {"workflows": {"command": "x"}}}))

    assert all(character in edited for character in text)


@given(OBJECTS, OBJECTS, st.sampled_from([None, 2, "\t"]))
def test_plain_json_stays_plain(settings, changes, indent):
    assert json.loads(jsonc.merge(json.dumps(settings, indent=indent), changes)) == merged(settings, changes)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", '{\n  "s": {\n    "w": [1]\n  }\n}\n'),
        ("// mine", '// mine\n{\n  "s": {\n    "w": [1]\n  }\n}\n'),
        ('{\n\t"s": {}\n}', '{\n\t"s": {\n\t\t"w": [1]\n\t}\n}'),
        ('{\n  "s": null\n}', '{\n  "s": {\n    "w": [1]\n  }\n}'),
        ('{"s": {\n   "a": 1 // on a\n}}', '{"s": {\n   "a": 1, // on a\n   "w": [1]\n}}'),
        ('{"s": {\n  "a": 1,\n  // "b": 2,\n}}', '{"s": {\n  "a": 1,\n  "w": [1],\n  // "b": 2,\n}}'),
        ('{"s": {"w": 0}, "s": {"w": /* old */ 2}}', '{"s": {"w": 0}, "s": {"w": /* old */ [1]}}'),
    ],
)
def test_new_lines_follow_the_layout_around_them(before, after):
    assert jsonc.merge(before, {"s": {"w": [1]}}) == after


@pytest.mark.parametrize(
    "text", ["\n[]", '{\n"a": 1', '{\n"a" 1}', "{\n,}", '{\n"a": [1 2]}', "{\na: 1}", "{}\n{}", "{\n/* }"]
)
def test_broken_json_is_refused_with_its_line(text):
    with pytest.raises(ValueError, match="line 2"):
        jsonc.parse(text)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        'model = "m" # mine',
        "# mine\n[s]\n[other]\nx = 1\n",
        "# mine\n[s.a]\nx = 1\n[other]\nx = 1\n[s.b]\nx = 1\n",
        "# mine\n[s.w]\nc = 'old'\n[other]\n[s.w.env]\nB = '2'\n",
        "# mine\n[s.w.env]\nB = '2'\n",
        "# mine\n[s.w]\nenv = { B = '2' }\n",
        "# mine\n[s.w]\nenv.B = '2'\n[other]\n",
        "# mine\n[s]\nw = { c = 'old' }\n",
        "# mine\ns = { a = { x = 1 } }\n",
        "# mine\ns.a.x = 1\nmodel = 'm'\n[other]\n",
        "# mine\ns.w.c = 'old'\ns.w.x = 1\nmodel = 'm'\n",
    ],
)
def test_toml_is_merged_however_its_tables_are_spelled(text, newline):
    changes = {"s": {"w": {"c": "C:\\new", "list": ["x"], "env": {"A": "1"}}}}

    edited = toml.merge(text.replace("\n", newline), changes)

    assert tomllib.loads(edited) == merged(tomllib.loads(text), changes)
    assert "# mine" in edited
    assert "\n" not in text or edited.count("\n") == edited.count(newline)
