"""One table of cases, which must come out the same in JavaScript and in Python."""

import pytest

from mcp_workflows.sandbox.messages import Answer, ScriptLimits
from tests.sandbox.host import in_both_languages, run_alone

pytestmark = pytest.mark.anyio

RESULTS = {
    "no return": ("const meta = {name: 'x'} // the end", "meta = {'name': 'x'}", None),
    "empty": ("", "", None),
    "an unawaited call is the result": ("return agent('é→😀')", "return agent('é→😀')", "<é→😀>"),
    "args can be rebound": (
        "args = args || {}; return args.files.length",
        "args = args or {}\nreturn len(args['files'])",
        2,
    ),
    "own variables under our names": (
        "const agent = 1, log = 2; let args = 3; var budget = 4; function phase() { return 5 }\n"
        "shell = 6; return [agent, log, args, budget, phase(), shell]",
        "agent, log, args, budget, shell = 1, 2, 3, 4, 6\ndef phase(): return 5\n"
        "return [agent, log, args, budget, phase(), shell]",
        [1, 2, 3, 4, 5, 6],
    ),
    "stages get previous, item and index": (
        "return pipeline(args.files, f => agent(f), (r, f, i) => `${r} ${f} ${i}`)",
        "return await pipeline(args['files'], lambda f: agent(f), lambda r, f, i: f'{r} {f} {i}')",
        ["<a> a 0", "<b> b 1"],
    ),
    "null ends an item, other falsy values do not": (
        "return pipeline(['fail', 'b'], f => agent(f), r => 0, r => r + 1)",
        "return await pipeline(['fail', 'b'], agent, lambda r: 0, lambda r: r + 1)",
        [None, 1],
    ),
    "nothing to do": (
        "return [await pipeline([], x => x), await parallel([])]",
        "return [await pipeline([], lambda x: x), await parallel([])]",
        [[], []],
    ),
    "parallel takes calls and gaps": (
        "return parallel([agent('a'), () => agent('b'), false, async () => agent('c')])",
        "async def c(): return agent('c')\n"
        "return await parallel([agent('a'), lambda: agent('b'), False, c()])",
        ["<a>", "<b>", None, "<c>"],
    ),
    "closures keep their item": (
        "const all = []; for (const x of 'abc') all.push(() => agent(x)); return parallel(all)",
        "return await parallel([lambda: agent(x) for x in 'abc'])",
        ["<a>", "<b>", "<c>"],
    ),
    "the most items": (
        "return (await pipeline(Array(4096).fill(1), x => x)).length",
        "return len(await pipeline([1] * 4096, lambda x: x))",
        4096,
    ),
    "a spent budget is known by name": (
        "try { await agent('overspend') } catch (e) {\n"
        "return e instanceof WorkflowBudgetExceededError && [e.name, e.message] }",
        "try: await agent('overspend')\nexcept WorkflowBudgetExceededError as e: return [e.name, str(e)]",
        ["WorkflowBudgetExceededError", "the budget is spent"],
    ),
    "a refusal may be awaited late": (
        "const p = agent('refuse'); await agent('b'); await agent('c'); try { await p } catch { return 1 }",
        "p = agent('refuse')\nawait agent('b')\nawait agent('c')\ntry: await p\nexcept Exception: return 1",
        1,
    ),
    "no budget": (
        "return [budget.total, budget.spent(), budget.remaining() === Infinity]",
        "return [budget.total, budget.spent(), budget.remaining() == float('inf')]",
        [None, 0, True],
    ),
    "an unknown price makes the cost unknown": (
        "await agent('a'); await agent('unpriced'); return usage().cost",
        "await agent('a')\nawait agent('unpriced')\nreturn usage()['cost']",
        None,
    ),
    "an object may appear twice": (
        "const o = {a: 1, b: undefined, f() {}}; return [o, o, NaN, () => 1]",
        "o = {'a': 1, 'f': len}\nreturn [o, o, float('nan'), len]",
        [{"a": 1}, {"a": 1}, None, None],
    ),
    "a cycle": (
        "const o = {list: []}; o.list.push(o, o.list); return o",
        "o = {'list': []}\no['list'] += [o, o['list']]\nreturn o",
        {"list": ["[circular]", "[circular]"]},
    ),
    "a given date": (
        "return [new Date(0).toISOString().slice(0, 10), new Date(0).getHours()]",
        "from datetime import *\nd = datetime.fromtimestamp(0)\nreturn [d.date(), d.hour]",
        ["1970-01-01", 0],
    ),
    "a BigInt": ("return {n: 5n}", None, {"n": "5n"}),
    "Python's own containers": (
        None,
        "return [(1, 2), {3}, {1: 2, None: 3}, {'a': 1}.keys(), range(2)]",
        [[1, 2], [3], {"1": 2, "null": 3}, ["a"], [0, 1]],
    ),
}


@in_both_languages(RESULTS)
async def test_a_script_gives_its_result(language, body, expected):
    outcome = await run_alone(language, body, {"files": ["a", "b"]})
    assert outcome.result == expected
    assert outcome.of("caught") == outcome.of("warning") == []


# Each fails on its second line.
FAILURES = {
    "syntax": ("let = = 2", "x = = 2", "SyntaxError"),
    "an open bracket": ("if (true) {\n\n", "x = [1,", "SyntaxError"),
    "a stray bracket": ("}; log('ran'); function other() {", None, "closes nothing"),
    "a bad regular expression": ("/(/\nlog(1)", None, "SyntaxError"),
    "a member of an unawaited call": (None, "agent('a').strip()", "add `await`"),
    "a throw": ("throw new Error('é\\0')", "raise ValueError('é\\0')", "Error: é\0"),
    "a long message": (
        "throw new Error('x'.repeat(9000) + 'y'.repeat(9000))",
        "raise ValueError('x' * 9000 + 'y' * 9000)",
        "x" + "y" * 9000,
    ),
    "inside a library": ("JSON.parse('{\\n\\n\\n!')", "import json; json.loads('{')", "Error"),
    "a refused call, at its first line": (
        "await agent(\n'refuse',\n{label: String(1)})",
        "await agent(\n'refuse',\nlabel=str(1))",
        "Error: unknown option",
    ),
    "an unawaited prompt": ("await agent(agent('a'))", "await agent(agent('a'))", "add `await`"),
    "unawaited in a template": ("`${agent('a')}`", "f\"{agent('a')}\"", "add `await`"),
    "unawaited in a list": ("JSON.stringify([agent('a')])", "f\"{[agent('a')]}\"", "add `await`"),
    "unawaited items": ("await pipeline(agent('a'), x => x)", "pipeline(agent('a'), str)", "add `await`"),
    "a function as an option": (
        "await agent('a', {label: () => 1})",
        "await agent('a', label=lambda: 1)",
        "`label` in the options of agent() is a function",
    ),
    "text as items": ("await pipeline('abc', x => x)", "pipeline('abc', str)", "pipeline() needs a"),
    "a stage that is no function": ("await pipeline([1], 2)", "pipeline([1], 2)", "stage 1 of pipeline()"),
    "a thunk that is no function": ("await parallel(['a'])", "parallel(['a'])", "item 1 of parallel()"),
    "no concurrency": (
        "await parallel([], {concurrency: 0})",
        "parallel([], concurrency=0)",
        "concurrency must be",
    ),
    "too many items": ("await parallel(Array(4097))", "parallel([None] * 4097)", "at most 4096 items"),
    "endless items": (
        "await pipeline((function* () { for (;;) yield 1 })())",
        "import itertools; pipeline(itertools.count())",
        "at most 4096 items",
    ),
    "the clock": ("Date.now()", "import time; time.time()", "Pass the time in `args`"),
    "today": ("new Date()", "import datetime; datetime.datetime.now()", "Pass the time in `args`"),
    "chance": ("Math.random()", "import random; random.random()", "in `args`"),
    "eval": ("eval('1')", "eval('1')", "cannot run text as code"),
    "recursion": ("(function f() { f() })()", "(f := lambda: f())()", "Error: "),
    "async recursion": ("await (async function f() { await f() })()", None, "call stack"),
}


@in_both_languages(FAILURES)
async def test_a_failure_names_its_cause_and_line(run_shared, language, body, expected):
    error = (await run_shared(language, f"\n{body}")).error
    assert expected in error.message
    assert error.line == 2


@in_both_languages({"": ("const é = '😀'; nope", "é = '😀';       nope", 16)})
async def test_columns_count_characters(language, body, expected):
    error = (await run_alone(language, body)).error
    assert (error.line, error.column) == (1, expected)


@in_both_languages(
    {
        "": (
            "await agent('a', {label: 'x', tier: undefined})\nawait shell('ls', {cwd: 'src'})\n"
            "await ask('Go?', {choices: ['y']})\nawait workflow({scriptPath: 'w.js'}, [1])",
            "await agent('a', label='x')\nawait shell('ls', {'cwd': '.'}, cwd='src')\n"
            "await ask('Go?', {'choices': ['y']})\nawait workflow({'scriptPath': 'w.js'}, [1])",
            [
                ("agent", "a", {"label": "x"}, 1),
                ("shell", "ls", {"cwd": "src"}, 2),
                ("ask", "Go?", {"choices": ["y"]}, 3),
                ("workflow", {"scriptPath": "w.js"}, [1], 4),
            ],
        )
    }
)
async def test_calls_reach_the_host_with_their_lines(language, body, expected):
    requests = (await run_alone(language, body)).of("request")
    assert [(r.function, r.subject, r.options, r.line) for r in requests] == expected


@in_both_languages(
    {
        "a stage": (
            "return pipeline([1, 2],\n x => x > 1 ? 'b' : x.no.such)",
            "return await pipeline([1, 2],\n lambda x: 'b' if x > 1 else x.no.such)",
            ([None, "b"], None),
        ),
        "a refused thunk": (
            "return parallel([() => agent('a'),\n () => agent('refuse')])",
            "return await parallel([lambda: agent('a'),\n lambda: agent('refuse')])",
            (["<a>", None], 2),
        ),
        "a side task": (
            "(async () => {\n throw new Error('lost') })(); return agent('a')",
            "async def side():\n raise ValueError('lost')\nimport asyncio\n"
            "asyncio.create_task(side())\nreturn agent('a')",
            ("<a>", None),
        ),
        "a refusal that nobody awaits": (
            "\nagent('refuse'); return agent('a')",
            "\nagent('refuse'); return agent('a')",
            ("<a>", 1),
        ),
        "a coroutine that nobody awaits": (None, "async def main(): pass\nmain()", (None, None)),
    }
)
async def test_no_error_is_lost(language, body, expected):
    outcome = await run_alone(language, body)
    [caught] = outcome.of("caught")
    assert (outcome.result, caught.request) == expected
    assert caught.line == 2


@in_both_languages(
    {
        "a pipeline has no barrier": (
            "await pipeline(['a', 'b'], x => agent(x), x => agent(x), x => agent(x))",
            "await pipeline(['a', 'b'], agent, agent, agent)",
            (["a", "b", "<b>", "<<b>>", "<a>", "<<a>>"], 2),
        ),
        "concurrency": (
            "await parallel([...'abcde'].map(x => () => agent(x)), {concurrency: 3})",
            "await parallel([lambda: agent(x) for x in 'abcde'], {'concurrency': 3})",
            (list("abcde"), 3),
        ),
    }
)
async def test_calls_start_as_soon_as_they_may(language, body, expected):
    outcome = await run_alone(language, body, pick=lambda waiting: waiting[-1:])
    assert (outcome.prompts, outcome.most_open) == expected


@in_both_languages(
    {
        "": (
            "await parallel([agent('a'), agent('refuse'), agent('b'), shell('fail')])\n"
            "return [usage(), budget.total, budget.spent(), budget.remaining()]",
            "await parallel([agent('a'), agent('refuse'), agent('b'), shell('fail')])\n"
            "return [usage(), budget.total, budget.spent(), budget.remaining()]",
            {"input": 200, "output": 20, "cacheRead": 10, "cacheWrite": 2, "total": 232, "cost": 0.5},
        )
    }
)
async def test_usage_and_budget_follow_the_answers(language, body, expected):
    outcome = await run_alone(language, body, limits=ScriptLimits(4, 10, budget_tokens=50))
    limits = {"concurrency": 4, "maxAgentCalls": 10, "callsUsed": 2, "callsRemaining": 8}
    limits |= {"access": "read", "dryRun": False}
    assert outcome.result == [{**expected, "agents": 2, "limits": limits}, 50, 20, 30]


@in_both_languages(
    {
        "": (
            "phase('One'); log('a', 1); console.log([1]); print('\\0\\ud800')",
            "phase('One'); log('a', 1); console.log([1]); print('\\0\\ud800')",
            [("phase", "One"), ("log", "a 1"), ("log", "[1]"), ("log", "\0\ud800")],
        )
    }
)
async def test_progress_is_told_in_order(language, body, expected):
    happenings = (await run_alone(language, body)).happenings
    assert [(said.type, said.text) for said in happenings[:-1]] == expected


@in_both_languages(
    {
        "an answer": ("const r = await agent('a'); r.ok; r.ok", "(await agent('a')).ok", 1),
        "other text": ("await agent('a'); 'other'.output", "await agent('a'); 'other'.output", 0),
    }
)
async def test_reading_an_envelope_field_on_a_text_answer_is_doubted(language, body, expected):
    doubts = (await run_alone(language, body)).of("doubt")
    assert ["meta.dialect" in doubt.text for doubt in doubts] == [True] * expected


@in_both_languages(
    {
        "": (
            "(async () => { await 0; await 0; agent('late') })(); return 1",
            "import asyncio\nasync def late(): await agent('late')\nasyncio.create_task(late())\nreturn 1",
            ["request", "returned"],
        )
    }
)
async def test_the_result_comes_after_all_that_was_left_running(language, body, expected):
    assert [happening.type for happening in (await run_alone(language, body)).happenings] == expected


@in_both_languages({"": ("await new Promise(() => {})", "import asyncio\nawait asyncio.Future()", [])})
async def test_a_script_that_waits_on_nothing_goes_idle(language, body, expected):
    assert (await run_alone(language, body)).happenings == expected


@in_both_languages({"": ("return [args, await agent(args)]", "return [args, await agent(args)]", None)})
async def test_large_and_odd_text_passes_whole(language, body, expected):
    args, answer = "\0\ud800 é😀\u2028\n" * 50_000, 'x\0"\udfff 😀' + "y" * 10_000_000
    outcome = await run_alone(language, body, args, answer=lambda request: Answer(request.id, answer))
    assert outcome.prompts == [args]
    assert outcome.result == [args, answer]
    assert outcome.end.result.encode()


@in_both_languages(
    {
        "too large": ("return 'x'.repeat(17 << 20)", "return 'x' * (17 << 20)", "limit of 16 MiB"),
        "too deep": (
            "let a = []; for (let i = 0; i < 5000; i++) a = [a]; return a",
            "a = []\nfor i in range(5000): a = [a]\nreturn a",
            "500 levels deep",
        ),
    }
)
async def test_a_result_past_a_limit_fails_by_name(language, body, expected):
    assert expected in (await run_alone(language, body)).error.message
