"""Lost errors and runaway loops, with the engine's own hooks and with what stands in for them on Windows."""

import itertools
from contextlib import asynccontextmanager

import _quickjs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_workflows.sandbox.process import sandbox_command
from mcp_workflows.sandbox.sandbox import Sandbox, SandboxFailure
from sandbox_worker.javascript import hooks
from tests.sandbox.host import run

pytestmark = pytest.mark.anyio

NO_SYMBOLS = "from sandbox_worker.javascript import hooks; hooks._engine = None; from sandbox_worker.main"


@asynccontextmanager
async def sandbox_with(kind):
    command = sandbox_command(64)
    if kind == "portable":
        command = [word.replace("from sandbox_worker.main", NO_SYMBOLS) for word in command]
        assert command != sandbox_command(64)
    sandbox = await Sandbox.spawn(64, command)
    try:
        yield sandbox
    finally:
        await sandbox.close()


@pytest.fixture(scope="module")
async def run_both():
    scripts = itertools.count(1)
    async with sandbox_with("native") as native, sandbox_with("portable") as portable:

        async def run_both(body):
            script = next(scripts)
            return [await run(sandbox, "javascript", body, script=script) for sandbox in (native, portable)]

        yield run_both


def seen(outcome):
    errors = sorted((error.message, error.line, error.column) for error in outcome.of("caught"))
    return outcome.end, errors, outcome.prompts, outcome.of("log"), outcome.of("warning")


@pytest.mark.parametrize(
    "statement",
    [
        "[1].forEach(async x => { await agent('a'); x.no.such })",
        "['é'].map(async x => x.no.such)",
        "[null].map(async ({a}) => a)",
        "f(); async function f(a = 1) { await a; a.no.such }",
        "if (1) { f(); async function f() { null.such } }",
        "(async function () { await 0; null.such })()",
        "({ async m() { this.no.such } }).m()",
        "new (class { static async #m() { null.such } n() { this.constructor.#m() } })().n()",
        "(async function* () { null.such })().next()",
        "new Promise(() => null.such)",
        "agent('a').then(x => x.no.such)",
        "agent('refuse').finally(() => {})",
        "Promise.resolve(agent('refuse'))",
        "Promise.all([agent('refuse')])",
        "Promise.reject(new Error('lost'))",
        "Promise.withResolvers().reject(new Error('lost'))",
        "queueMicrotask(() => null.such)",
        "(async () => { return (async () => null.such)() })()",
        "(async () => { do await 0; while (null.such) })()",
    ],
)
async def test_a_lost_error_is_reported_at_its_place(run_both, statement):
    native, portable = await run_both(f"\n{statement}\nawait agent('b'); return agent('c')")

    (lost,) = portable.of("caught")
    assert lost.line == 2 and lost.message.endswith("(nothing awaited or caught this error)")
    assert seen(portable) == seen(native)


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("const p = (async () => null.such)(); await agent('a'); try { await p } catch { return 1 }", 1),
        ("return (await Promise.allSettled([null].map(async ({a}) => a)))[0].status", "rejected"),
        ("return Promise.race([1, agent('refuse')])", 1),
        ("try { for await (const x of [agent('refuse')]); } catch { return 1 }", 1),
        ("const named = async () => 1; async function f() {}; return [named.name, f.name]", ["named", "f"]),
        ("async function f() { return 1 } { async function f() { return 2 } } return f()", 1),
        ("async function f(a) { var a; return [a, arguments.length] } return f(1, 2)", [1, 2]),
        (
            "return ({ __proto__: { m: () => 1 }, async m() { return super.m() } }).m()",
            1,
        ),
        ("const add = async a => async b => a + b; return (await add(1))(2)", 3),
        ("let n = 0; a: for (;;) for (;;) if (await ++n > 2) break a; else continue a\nreturn n", 3),
        (
            "return [agent('a').constructor === Promise, `async () => ${await (async () => 1)()}`]",
            [True, "async () => 1"],
        ),
    ],
)
async def test_a_watched_script_means_the_same(run_both, body, result):
    native, portable = await run_both(body)

    assert (portable.result, portable.of("caught"), portable.of("warning")) == (result, [], [])
    assert seen(portable) == seen(native)


PROMISES = st.recursive(
    st.sampled_from(["agent('a')", "agent('refuse')", "Promise.resolve(1)", "(async () => null.such)()"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "{0}.then(() => {1})",
                "{0}.catch(() => {1})",
                "{0}.finally(() => log('finally'))",
                "Promise.all([{0}, {1}])",
                "Promise.any([{0}, {1}])",
                "parallel([() => {0}, async () => {1}])",
                "(async () => {{ {0}; log('between'); return {1} }})()",
                "(async function () {{ try {{ await {0} }} catch {{ log('caught') }}\n await {1} }})()",
                "new Promise(resolve => resolve({0}))",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=6,
)


@settings(max_examples=40)
@given(PROMISES, PROMISES)
async def test_both_ways_see_the_same_errors_and_order(run_both, first, second):
    native, portable = await run_both(f"{first};\n{second};\nfor (const _ of 'abcdef') await agent('wait')")
    assert seen(portable) == seen(native)


@pytest.mark.parametrize(
    "loop",
    [
        "for (;;) try { Math.abs(1) } catch {}",
        "while (true) await 0",
        "await new Promise(() => { for (;;) Math.abs(1) })",
        "/(a+)+$/.test('a'.repeat(60) + 'b')",
        "await parallel([async () => { await 0; for (;;) Math.abs(1) }])",
    ],
)
async def test_a_runaway_keeps_its_line_without_the_engines_hooks(loop, monkeypatch):
    # The engine counts processor time, which passes slowly on a busy machine.
    monkeypatch.setattr("mcp_workflows.sandbox.sandbox.LAST_WORDS_SECONDS", 60)
    async with sandbox_with("portable") as sandbox:
        sandbox.compute_seconds = 0.3
        with pytest.raises(SandboxFailure, match=r"more than 0\.3 s.*last seen on line 2") as raised:
            await run(sandbox, "javascript", f"log(await agent('a'));\n{loop}")
    assert raised.value.line == 2


@pytest.mark.needs("linux")
def test_the_engines_hooks_are_used_only_with_the_layout_that_was_checked(monkeypatch):
    assert hooks.usable(_quickjs.Context())

    class Shifted(hooks.ctypes.Structure):
        _fields_ = (*hooks._ContextFields._fields_[-1:], *hooks._ContextFields._fields_[:-1])

    with monkeypatch.context() as patch:
        patch.setattr(hooks, "_ContextFields", Shifted)
        assert not hooks.usable(_quickjs.Context())
    monkeypatch.setattr(hooks, "_CHECKED_ENGINES", (b"0.1.",))
    assert not hooks.usable(_quickjs.Context())


@pytest.mark.parametrize(
    "body",
    [
        "const jobs = []\nconst f = async x => { return agent(x) }\n['a'].forEach(x => jobs.push(f(x)))\n"
        "return await Promise.all(jobs)",
        "const f = async () => { return 1 }\n(async () => { log('x') })()\nreturn await f()",
        "for (const x of 'a') await agent(x) // in turn\nconst xs = [1]\n"
        "xs.forEach(async x => x.no.such) // lost\nreturn await agent('b')",
    ],
)
async def test_a_script_without_semicolons_means_the_same(run_both, body):
    native, portable = await run_both(body)
    assert seen(portable) == seen(native)
