import json

import pytest
import quickjs
from hypothesis import given
from hypothesis import strategies as st

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.script import Meta, PlannedPhase
from mcp_workflows.scripts.checks import check_script
from mcp_workflows.scripts.language import parse
from mcp_workflows.scripts.reading import read_script

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
STRING_PIECES = [
    *"aé😀 {}/",
    *(rf"\{e}" for e in [*"nrtbfv\\'\"`$q\n", "x41", "u00e9", "u{1F600}", r"ud83d\ude00"]),
]
WHOLE = {
    "javascript": "export const meta = { name: 'é', phases: [{ title: `A` }], n: -1 }\nagent('x', {a: 1})",
    "python": 'meta = {"name": "é", "phases": [{"title": "A"}, "B"], "n": -1.5}\nreturn agent("x", a=1)',
}


@pytest.mark.parametrize(
    "source",
    [
        """/* Licence */ // about
        export const meta = {
          name: 'audit', /* why */ "description": 'Audit, ' + `then verify`, whenToUse: "Often",
          phases: ['Find', { title: 'Check', detail: 'twice', model: 'opus' },],
          args: { type: 'object' }, access: 'write', web: true, dialect: 'value', version: 0x10,
        };""",
        '''"""About."""
import json
meta = {
    "name": "audit", "description": ("Audit, " "then verify"), "when_to_use": "Often",  # why
    "phases": ["Find", {"title": "Check", "detail": "twice"}],
    "args": {"type": "object"}, "access": "write", "web": True, "dialect": "value", "version": None,
}''',
    ],
)
def test_every_key_is_read_in_both_languages(source):
    phases = (PlannedPhase("Find"), PlannedPhase("Check", "twice"))
    assert read_script(source).meta == Meta(
        "audit", "Audit, then verify", "Often", phases, {"type": "object"}, Access.WRITE, True, "value"
    )


@given(VALUES, st.booleans(), st.sampled_from([None, 2]))
def test_any_json_value_is_read_as_written(value, ascii_only, indent):
    meta = {"name": "a", "other": value}
    javascript = f"export const meta = {json.dumps(meta, ensure_ascii=ascii_only, indent=indent)}"
    assert parse(javascript, "javascript").meta().value == meta
    assert parse(f"meta = {meta!r}", "python").meta().value == meta


@given(st.lists(st.sampled_from(STRING_PIECES)), st.sampled_from("'\"`"))
def test_a_string_means_what_the_engine_takes_it_to_mean(pieces, quote):
    written = quote + "".join(pieces) + quote
    expected = json.loads(quickjs.Context().eval(f"JSON.stringify({written})"))
    assert parse(f"const meta = {{ name: {written} }}", "javascript").meta().value == {"name": expected}


@given(
    st.sampled_from(list(WHOLE)),
    st.integers(0, 100),
    st.integers(0, 8),
    st.text("{}[]()'\"`\\,:$.+- \n\0aé", max_size=3),
)
def test_damaged_source_is_read_or_refused_and_its_tokens_stay_put(language, at, cut, inserted):
    source = WHOLE[language][:at] + inserted + WHOLE[language][at + cut :]
    try:
        script = read_script(source)
    except Refusal as refusal:
        assert "meta" in str(refusal) and "^" in str(refusal)
    else:
        assert all(new in (old, " ") for old, new in zip(source, script.body, strict=True))
        assert all(finding.message for finding in check_script(script))


@pytest.mark.parametrize(
    ("source", "problem", "marked"),
    [
        ("export const meta = { name: NAME }", "pure literal", "NAME"),
        ("export const meta = { name: `a${1}` }", "pure literal", "${1}"),
        ("export const meta = { name: 'é', ...rest }", "pure literal", "...rest"),
        ("export const meta = { [key]: 1 }", "pure literal", "[key]"),
        ("export const meta = { name }", "pure literal", "name }"),
        ("export const meta = { get name() { return 1 } }", "pure literal", "get"),
        ("export const meta = make()", "pure literal", "make"),
        ("export const meta = { n: 1n }", "pure literal", "1n"),
        ("export const meta = 'audit'", "must be an object", "'audit'"),
        ("export const meta = { name: 5 }", "meta.name must be text; got 5", "5"),
        ("export const meta = { name: ' ' }", "meta.name must be a name", "' '"),
        ("export const meta = { phases: [{ name: 'a' }] }", "meta.phases must be a list of titles", "[{"),
        ("export const meta = { access: 'admin' }", "'read', 'write' or 'full'", "'admin'"),
        ("export const meta = { web: 'yes' }", "true or false", "'yes'"),
        ("export const meta = { dialect: [] }", "'value' or 'envelope'", "[]"),
        ("export const meta = { args: { type: 'list' } }", "meta.args is not valid JSON Schema", "{ type"),
        ('meta = {"description": "é", "name": f"a{1}"}', "pure literal", 'f"a'),
        ('meta = {"name": "a", "web": true}', "pure literal", "true"),
        ('meta = {name: "a"}', "strings in quotes", "name"),
        ('meta = dict(name="a")', "pure literal", "dict"),
        ('meta = {"name": "a", "access": 1}', "meta.access must be", "1"),
    ],
)
def test_a_bad_meta_is_refused_with_a_caret_under_the_fault(source, problem, marked):
    with pytest.raises(Refusal) as refusal:
        read_script("\n" + source)
    message, where, line, caret = str(refusal.value).split("\n")
    assert problem in message
    assert where == "  at line 2:"
    assert line[caret.index("^") :].startswith(marked)


@pytest.mark.parametrize("source", ["export const meta = { a: %s }", 'meta = {"name": %s}'])
def test_a_bottomless_meta_is_refused(source):
    with pytest.raises(Refusal, match="nested more than 64 deep"):
        read_script(source % ("[" * 100 + "]" * 100))


@pytest.mark.parametrize(
    "source",
    [
        "export const meta = { name: 'a, description: 'b' }\nreturn 1",
        "export const meta = { name: 'a',\nconst x = await agent('x')\nreturn { x }",
        "export const meta = { name: 'a' description: 'b' }",
        'meta = {"name": "a",\nx = await agent("x")\nreturn {"x": x}',
    ],
)
def test_a_syntax_error_is_not_blamed_on_meta(source):
    assert read_script(source).meta == Meta()


@pytest.mark.parametrize(
    "source", ["export const meta = { name: 'a' }\nlet x = (", 'meta = {\n"name": "a"\n}\nx = (']
)
def test_meta_survives_a_syntax_error_further_down(source):
    assert read_script(source).name == "a"


@pytest.mark.parametrize(
    "source",
    [
        "const meta = await agent('x')",
        "const n = 1\nconst meta = { files: n }",
        "function f() { const meta = { name: f } }",
        "meta = await agent('x')",
        'def f():\n    meta = {"name": f}',
    ],
)
def test_an_ordinary_variable_named_meta_is_left_alone(source):
    assert read_script(source).meta == Meta()
