"""A call that is used as if it were its result: `check` finds it, and a run tells of `await`."""

import pytest

from mcp_workflows.scripts.checks import check_script
from mcp_workflows.scripts.errors import explain
from mcp_workflows.scripts.reading import read_script
from tests.sandbox.host import run_shared  # noqa: F401

pytestmark = pytest.mark.anyio

META = {"javascript": "const meta = { name: 'a' }\n", "python": "meta = {'name': 'a'}\n"}
NOTICED_IN_A_RUN = {
    "javascript": [
        "const [a] = parallel([() => agent('a')])",
        "const { code } = shell('true')",
        "const { real } = agent('a', { schema: { properties: { real: {} } } })",
        "for (const x of pipeline([1], x => x)) log(x)",
        "return [...parallel([])]",
        "return parallel([])[0]",
        "const all = parallel([]); return all.length",
        "let all = parallel([]); return all.map(String)",
        "const r = vote('a'); return r.answer",
        "return `${agent('a')}`",
        "let s = ''; s += agent('a')",
        "return JSON.stringify(agent('a'))",
        "return Array.from(parallel([]))",
        "async function find() { return [1] }\nconst [a] = find()",
        "const find = async () => ({ n: 1 })\nreturn find().n",
    ],
    "python": [
        "[a] = parallel([lambda: agent('a')])",
        "for x in pipeline([1], str): log(x)",
        "return len(parallel([]))",
        "r = agent('a')\nreturn r['real']",
        "r = agent('a')\nreturn 'x' in r",
        "return 'x' + agent('a')",
        "return f\"{agent('a')}\"",
        "return agent('a') > 1",
        "return {**agent('a')}",
        "import json\nreturn json.loads(agent('a'))",
        "async def find(): return [1]\nreturn find()[0]",
    ],
}
# No language lets a value notice these.
ONLY_IN_CHECK = {
    "javascript": [
        "if (agent('a')) log(1)",
        "const r = agent('a'); if (!r) log(1)",
        "return agent('a') ?? 'none'",
        "return agent('a') === null",
        "return { ...agent('a') }",
        "return Object.keys(agent('a'))",
    ],
    "python": ["if agent('a'): pass", "r = agent('a')\nreturn r is None", "return agent('a') or 'none'"],
}
SOUND = {
    "javascript": [
        "const p = agent('a'); p.then(log); const [a] = await Promise.all([p]); return a.length",
        "let r = agent('a'); r = await r; return r.length",
        "const p = agent('a'); p.then(() => { p.done = true }); if (!p.done) await p",
        "const p = agent('a'); await p; return ['x'].map(p => p.length)",
        "{ const r = agent('a'); await r } { const r = 'x'; return r.length }",
        "const p = agent('a'); await p; return [p instanceof Object, typeof p, [p].some(q => q === p)]",
        "let kept; kept ??= agent('a'); return await (args && agent('b') || kept)",
        "async function* each() { yield 1 }\nfor await (const x of each()) log(x)",
    ],
    "python": [
        "p = agent('a')\nif not p.done(): await p\nreturn p.result()",
        "r = agent('a')\nr = await r\nreturn len(r)",
        "p = agent('a')\nawait p\nreturn p in [p]",
        "async def each(): yield 1\nreturn [x async for x in each()]",
        "from heapq import *\nreturn list(merge([1], [2]))",
    ],
}


def cases(*tables):
    rows = [(language, body) for table in tables for language in table for body in table[language]]
    return pytest.mark.parametrize(("language", "body"), rows)


@cases(NOTICED_IN_A_RUN, ONLY_IN_CHECK)
def test_check_finds_it(language, body):
    findings = check_script(read_script(META[language] + body, language))
    assert {(finding.severity, "Write (await " in finding.message) for finding in findings} == {
        ("error", True)
    }


@cases(NOTICED_IN_A_RUN)
async def test_a_run_tells_of_await(run_shared, language, body):  # noqa: F811
    done = await run_shared(language, body)
    told = [warning.text for warning in done.of("warning")]
    if done.end.type == "failed":
        told.append(explain(read_script(body, language), done.end.message, done.end.line, done.end.column))
    assert any("add `await`" in text or "Is an await missing?" in text for text in told), told


@cases(SOUND)
async def test_sound_code_runs_and_has_no_finding(run_shared, language, body):  # noqa: F811
    assert check_script(read_script(META[language] + body, language)) == []
    assert (await run_shared(language, body)).end.type == "returned"
