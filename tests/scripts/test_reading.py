import subprocess
import sys

import pytest

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import MAX_SCRIPT_BYTES
from mcp_workflows.scripts.reading import load_script, read_script

JAVASCRIPT = [
    "return await agent('a', {schema: {type: 'object', properties: {id: {format: 'date'}}}})",
    "export const meta = { name: 'a' }\nreturn None",
    "// about\nconst meta = { name: 'a' }\nreturn (",
    "let meta = { name: 'a' }\nreturn 1",
    "return await agent('x')",
    "return await agent('x', {label: 'a'})",
    "return args.files.length",
    "args = args || {}",
    "args = JSON.parse(args)\nreturn args",
    "return Date.now()",
    "print('x')\nreturn true",
    "const prompt = `Write:\nmeta = {\n}`\nreturn await agent(prompt)",
    "const a = await agent('x'\nreturn a",
    "const files: string[] = args.files",
    "import fs from 'fs'\nreturn 1",
    "return (",
]
PYTHON = [
    'meta = {"name": "a"}\nreturn 1',
    '# about\nmeta: dict = {"name": "a"}\nconst x = 1',
    "return await agent('x', label='a')",
    "return None",
    "return True",
    "x = await agent('x')\nreturn x",
    "return len(args)",
    "return [x for x in args]",
    "return await agent(f'{args}')",
    "import json\nreturn 1",
    'return await agent("""Write:\nconst meta = {}\n""")',
    "for x in args\n    await agent(x)",
    "def f(:\n    pass",
    "a = await agent('x', label='a'\nreturn a",
]


@pytest.mark.parametrize(
    ("source", "language"), [*((s, "javascript") for s in JAVASCRIPT), *((s, "python") for s in PYTHON)]
)
def test_the_source_tells_the_language(source, language):
    assert read_script(source).language == language


def test_language_outranks_the_extension_which_outranks_the_source(tmp_path):
    assert read_script("return None", None, tmp_path / "a.JS").language == "javascript"
    assert read_script("return 1", "Py", tmp_path / "a.js").language == "python"
    assert read_script("return None", None, tmp_path / "a.txt").language == "python"
    with pytest.raises(Refusal, match=r"'ruby'\. Use javascript or python"):
        read_script("return 1", "ruby")


@pytest.mark.parametrize(
    "clean",
    ["export const meta = {\n name: 'é→😀' }\nreturn `a\nb`\n", 'meta = {\n"name": "é→😀"}\nreturn 1\n'],
)
@pytest.mark.parametrize(("bom", "newline"), [("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_a_bom_and_line_ends_make_no_difference(tmp_path, clean, bom, newline):
    path = tmp_path / "flow"
    saved = bom + clean.replace("\n", newline)
    path.write_bytes(saved.encode())
    assert load_script(path) == read_script(saved, path=path) == read_script(clean, path=path)
    assert load_script(path).name == "é→😀"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (b"log(1)\nlog('caf\xe9')", r"not UTF-8 text \(line 2\)"),
        ("return 1".encode("utf-16"), "not UTF-8"),
        (b"/" * (MAX_SCRIPT_BYTES + 1), "limit of 512 KiB"),
        (b"/" * (MAX_SCRIPT_BYTES * 3), "limit of 512 KiB"),
    ],
    ids=["empty", "blank", "latin-1", "utf-16", "large", "huge"],
)
def test_an_unusable_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "a.js").write_bytes(content)
    with pytest.raises(Refusal, match=cause):
        load_script(tmp_path / "a.js")


def test_a_missing_file_a_folder_and_half_an_emoji_are_refused(tmp_path):
    with pytest.raises(Refusal, match=r"gone\.js does not exist"):
        load_script(tmp_path / "gone.js")
    with pytest.raises(Refusal, match="is not a file"):
        load_script(tmp_path)
    with pytest.raises(Refusal, match=r"(?s)surrogate.*line 2"):
        read_script("log(1)\nlog('\ud83d')")


@pytest.mark.parametrize(
    ("source", "body"),
    [
        ("/* é😀 */ export const meta = {}", "/* é😀 */        const meta = {}"),
        ("#!/usr/bin/env node\nreturn 1", " " * 19 + "\nreturn 1"),
        ("export async function f() {}", "       async function f() {}"),
        ("let a\nexport {\n a }\n(a)", "let a\n;       \n    \n(a)"),
        ("export const meta = {name: 'a'\nconst b = (", "       const meta = {name: 'a'\nconst b = ("),
        ("agent(`\nexport const a = 1`) // export let", None),
        ("agent('export'); a.export = {export: 1}", None),
        ("export { a } from 'a'", None),
    ],
)
def test_module_syntax_is_blanked_and_nothing_moves(source, body):
    assert read_script(source, "js").body == (body or source)


def test_a_workflow_exported_as_an_object_is_refused_rather_than_left_unrun():
    with pytest.raises(Refusal, match="Write its steps at the top level"):
        read_script("export default { async run() { return 1 } }")


@pytest.mark.parametrize(
    "source",
    [
        "const r = await agent('x'); return r.ok ? r.output : r.error",
        "const r = await agent('x', {schema: {type: 'object'}}); return r?.structured",
        "const { ok, output } = await agent('x'); return { ok, output }",
        "return (await parallel([() => agent('x')])).map(r => ({ ok: r.ok, output: r.output }))",
        "const r = await agent('x'); if (!r.ok) return { ok: false }; return { ok: true, text: r.output }",
        "return await agent('x', { agent_type: 'Explore' })",
        "const shared = { acceptance: ['works'] }; return await agent('x', { ...shared, label: 'a' })",
        "export const meta = { dialect: 'envelope' }; return await agent('x')",
    ],
)
def test_scripts_that_expect_envelopes_get_them(source):
    assert read_script(source).dialect == "envelope"


def test_reading_the_result_of_a_check_asks_for_no_envelope():
    source = "const now = await check('make'); return now.ok || await agent(now.output)"
    assert read_script(source).dialect == "value"
    assert read_script(f"const check = agent; {source}").dialect == "envelope"


@pytest.mark.parametrize(
    "source",
    [
        "const r = await agent('x'); return r.ok",
        "const r = await agent('x', {schema: {properties: {'ok': {}}}}); return r.ok && r.output",
        "const r = await agent('x', {schema: {required: ['structured']}}); return r.structured",
        "const run = () => ({ ok: true, output: 1 }); return run().ok && run().output",
        "const state = {}; state.structured = 1; return state.structured",
        "return await agent('read r.ok, r.output and r.structured') // r.structured",
        "const to = args.output; return args.ok && args.structured",
        "const t = { acceptance: 'a' }; agent(t.acceptance, {schema: {properties: {acceptance: {}}}})",
        "export const meta = { dialect: 'value' }; return (await agent('x')).structured",
        "r = await agent('x', agent_type='Explore')\nreturn r.structured",
    ],
)
def test_other_scripts_get_values(source):
    assert read_script(source).dialect == "value"


def test_importing_the_readers_loads_no_parser_or_validator():
    code = (
        "import sys, mcp_workflows.scripts.saved, mcp_workflows.scripts.arguments;"
        "print(sorted({'tree_sitter', 'jsonschema', 'pydantic'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("source", ["\nconst meta = { name: nameOf() }", "\nreturn '\ud800'"])
def test_a_refusal_carries_its_line(source):
    with pytest.raises(Refusal) as refused:
        read_script(source)
    assert refused.value.line == 2
