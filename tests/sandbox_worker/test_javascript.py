import json
from pathlib import Path

import pytest

from mcp_workflows.sandbox.sandbox import SandboxFailure
from tests.sandbox.host import fresh_worker, run, run_alone

pytestmark = pytest.mark.anyio

# Expressions, and what Node.js gives for each.
AS_IN_NODE = json.loads((Path(__file__).parent / "as_in_node.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("expression", AS_IN_NODE, ids=range(len(AS_IN_NODE)))
async def test_what_the_engine_lacks_works_as_in_node(run_shared, expression):
    assert (await run_shared("javascript", f"return {expression}")).result == AS_IN_NODE[expression]


async def test_no_other_way_leads_to_a_compiler_or_the_clock():
    outcome = await run_alone(
        "javascript",
        """
        const makers = [function () {}, async () => {}, function* () {}, async function* () {}]
        const tries = [
          ...makers.map(made => () => made.constructor('return 1')), () => new Function('return 1'),
          () => Date(), () => new (new Date(0).constructor)(), () => new (class extends Date {})(),
          () => performance.now(), () => crypto.randomUUID(),
        ]
        return tries.map(attempt => { try { return attempt() } catch (error) { return error.message } })
        """,
    )
    assert ["as code" in message for message in outcome.result] == [True] * 5 + [False] * 5
    assert all("in `args`" in message for message in outcome.result[5:])


async def test_the_runtime_leaves_nothing_of_its_own_in_sight():
    body = """
        const names = Object.getOwnPropertyNames(globalThis)
        return names.filter(name => /^(\\$|set[TI]|WeakRef|Atomics|process|require|fetch|std|os$)/.test(name))
    """
    assert (await run_alone("javascript", body)).result == []


async def test_a_script_that_replaces_built_ins_can_still_call():
    body = "JSON.stringify = JSON.parse = Promise = Map = Error = null; return agent('a', {label: 'x'})"
    assert (await run_alone("javascript", body)).result == "<a>"


async def test_log_shows_any_value():
    body = (
        "log('%s of %d', 'a', 2, {m: new Map([[1, 2n]])}, new TypeError('x'), undefined, null, Symbol('s'))"
    )
    [said] = (await run_alone("javascript", body)).of("log")
    assert said.text == 'a of 2 {"m":[[1,"2n"]]} TypeError: x undefined null Symbol(s)'


async def test_a_result_that_json_empties_is_doubted():
    outcome = await run_alone("javascript", "return [new Set([1]), Promise.resolve(1)]")
    assert outcome.result == [{}, {}]
    assert ["a Set" in doubt.text for doubt in outcome.of("doubt")] == [True, False]


@pytest.mark.parametrize(
    ("thrown", "message"),
    [("'text'", "text"), ("{a: 1}", '{"a":1}'), ("{message: 'm'}", "m")],
)
async def test_any_thrown_value_fails_the_script(thrown, message):
    assert (await run_alone("javascript", f"throw {thrown}")).error.message == f"Error: {message}"


async def test_recursion_through_parallel_is_reported_with_its_line():
    outcome = await run_alone("javascript", "\nconst again = () => parallel([again]); await again()")
    assert {(caught.message, caught.line) for caught in outcome.of("caught")} == {
        ("RangeError: Maximum call stack size exceeded", 2)
    }


async def test_a_full_heap_that_leaves_no_trace_still_names_the_memory_limit():
    async with fresh_worker(memory_mb=16) as worker:
        try:
            outcome = await run(
                worker, "javascript", "for (let m = new Map(), i = 0; ; i++) m.set(i, 'x' + i)"
            )
            message = outcome.error.message
        except SandboxFailure as failure:
            message = failure.message
    assert "script_memory_mb" in message
