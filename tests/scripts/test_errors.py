"""Errors as the real worker reports them, explained."""

import pytest

from mcp_workflows.sandbox.messages import Answer, Requested, ScriptLimits, Threw
from mcp_workflows.sandbox.sandbox import Sandbox
from mcp_workflows.scripts.errors import explain
from mcp_workflows.scripts.reading import read_script

pytestmark = pytest.mark.anyio


async def ending(source, language=None, args=None):
    """The script's result as JSON, or its explained error. Every agent fails."""
    script = read_script(source, language)
    worker = await Sandbox.spawn(256)
    try:
        last = await worker.load(0, script.language, script.body)
        step = [last] if last else await worker.start(0, args, ScriptLimits(1, 10, None))
        while step[-1].type not in ("failed", "returned"):
            [step] = await worker.deliver([Answer(each.id) for each in step if isinstance(each, Requested)])
    finally:
        await worker.close()
    last = step[-1]
    return explain(script, last.message, last.line, last.column) if isinstance(last, Threw) else last.result


@pytest.mark.parametrize(
    ("language", "source", "line", "hint"),
    [
        ("js", "await agent(`Run\n`npm test` now`)", 2, "backtick inside"),
        ("js", "await agent(`See `.env` now`)", 1, "backtick inside"),
        ("js", "await agent(`Give\n```json\n{}\n```\n`)", 2, "backtick inside"),
        ("js", "log(1)\nconst files: string[] = []", 2, "TypeScript"),
        ("js", "export const meta = { name: 'a' } as const", 1, "TypeScript"),
        ("js", "export interface A { a: string }", 1, "TypeScript"),
        ("js", "const f = (a: string) => a", 1, "TypeScript"),
        ("js", "import fs from 'fs'", 1, "cannot import"),
        ("js", "import { agent } from 'workflow'", 1, "are globals"),
        ("js", "const fs = require('fs')", 1, "cannot import"),
        ("js", "const r = agent('x')\nreturn r.trim()", 2, "await missing? agent()"),
        ("js", "return await parallel([\n() => f((1))\n]).filter(Boolean)", 3, "await missing? parallel()"),
        ("js", "[1].map(x => { await agent('x') })", 1, "Mark the function around it async"),
        ("js", "return args.files.length", 1, "meta.args"),
        ("js", "const r = await agent('x')\nreturn r.a", 2, "gives null if the agent failed"),
        ("js", "await agent.start(\n'a', args)", 2, "resume or operator"),
        ("js", "await human('Go on?')", 1, "globals: agent, shell"),
        ("py", "await paralel([])", 1, "parallel"),
        ("js", "await agent('it's here')", 1, "apostrophe"),
        ("js", "await agent('a\nb')", 1, "must end on its line"),
        ("js", "```js\nreturn 1\n```", 1, "Markdown fence"),
        ("js", "const a = 1;\\nreturn a", 1, "escaped twice"),
        ("js", "for x in args:\n    log(None)", 1, "Set language to python"),
        ("py", "r = agent('x')\nreturn r.strip()", 2, "await"),
        ("py", "return await agent('x')['a']", 1, "await"),
        ("py", "r = await agent('x')\nreturn r['a']", 2, "gives None if the agent failed"),
        ("py", "await agent('x', {label: 'a'})", 1, "need quotes"),
        ("js", "await phase('A', async () => agent('x'))", 1, "do its work on the next lines"),
        ("py", "await phase('A', lambda: agent('x'))", 1, "do its work on the next lines"),
        ("py", "with phase('A'):\n    pass", 1, "do its work on the next lines"),
        ("js", "await parallel(agent('a'), agent('b'))", 1, "parallel([a, b])"),
        ("py", "await parallel(*[agent(x) for x in 'abc'])", 1, "parallel([a, b])"),
        ("js", "JSON.parse('Here it is')", 1, "give the call a schema"),
        ("py", "import json\njson.loads('Here it is')", 2, "give the call a schema"),
        ("js", "await agent('x', {schema: z.string()})", 1, "no zod"),
        ("js", "let out = await shell('ls') ?? {}\nout.split(' ')", 2, ".stdout"),
        ("js", "audit.js", 1, "script_path"),
        ("js", "export const meta = {name: 'a'}\nreturn [x for x in args]", 2, "Only the meta"),
        ("py", "return true", 1, "True, False and None"),
        ("py", "def f():\n    return await agent('x')", 2, "async def"),
        ("py", "await parallel([lambda: await agent('x')])", 1, "lambda cannot await"),
        ("py", "x = {'a': 1}\nreturn x.a", 2, 'value["key"]'),
        ("py", "return f'Give {\"a\": [1]}'", 1, "{{ and }}"),
        ("py", "await agent(\u201chi\u201d)", 1, "Curly quotes"),
        ("py", "const a = () => null", 1, "Set language to javascript"),
    ],
)
async def test_a_common_slip_gets_its_line_and_a_hint(language, source, line, hint):
    message, where, shown, caret, *advice = (await ending(source, language)).split("\n")
    assert where == f"  at line {line}:"
    assert shown.strip() == source.split("\n")[line - 1].strip()
    assert caret.strip() == "^"
    assert hint in " ".join([message, *advice])


@pytest.mark.parametrize(
    "source",
    [
        "throw new Error('import `a` failed')",
        "let r = agent('x'); r = await r; r = 1\nr.trim()",
        "log(`a ${1 ? `b` : `c`}` + )",
        "log(1 ? (a) : {b: 1}, { as: 1 }, )) ",
    ],
)
async def test_no_hint_is_given_without_cause(source):
    explained = await ending(source, "js")
    assert "at line" in explained and "Hint" not in explained


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("export default async function ({ args, phase }) { phase('a'); return args.n }", "5"),
        ("export default function main(args) { return args.n }", "5"),
        ("const run = async input => input.n\nexport default run // last", "5"),
        ("let n = 0\nexport default function main() { n++ }\nmain()\nreturn n", "1"),
        ("#!/bin/run\nconst meta = { name: 'a' }\nexport { meta }\nexport default [args.n]", "[5]"),
    ],
)
async def test_a_script_written_as_a_module_runs(source, result):
    assert await ending(source, args={"n": 5}) == result


@pytest.mark.parametrize(
    ("line", "column", "shown", "before_caret"),
    [
        ("\t\ta\tX", 5, "a    X", 5),
        ("名前😀 X", 5, "名前😀 X", 7),
        ("e\u0301X", 3, "e\u0301X", 1),
        ("\x1b[2Ja\x07X", 7, "aX", 1),
        ("a" * 500 + "X" + "b" * 500, 501, "…" + "a" * 60 + "X" + "b" * 49 + "…", 61),
        ("  abc", None, "abc", 0),
        ("abc", 99, "abc", 3),
    ],
)
def test_the_caret_stands_under_its_character_in_a_terminal(line, column, shown, before_caret):
    explained = explain(read_script(f"// one\n{line}", "js"), "Error: \x1b[1mno", 2, column)
    assert explained == f"Error: no\n  at line 2:\n    {shown}\n    {' ' * before_caret}^"


def test_a_place_that_is_unknown_or_past_the_end_is_still_explained():
    script = read_script("log(1\n\n", "js")
    assert explain(script, "Error: no", None, None) == "Error: no"
    assert explain(script, "Error: no", 9, 1) == "Error: no\n  at line 1:\n    log(1\n         ^"
