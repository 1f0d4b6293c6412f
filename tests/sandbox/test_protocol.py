import asyncio
import contextlib
import json
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_workflows.sandbox.messages import Answer
from mcp_workflows.sandbox.replies import Stepped, read_reply
from mcp_workflows.sandbox.sandbox import Sandbox, SandboxFailure
from tests.sandbox.host import LIMITS, echo, fresh_worker, run

pytestmark = pytest.mark.anyio

LANGUAGES = ["javascript", "python"]
# No low surrogates, which would join a high one that comes before them.
TEXT = st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("\0\n\ud800\u2028"), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e15, 1e15) | TEXT,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(TEXT | st.just("__proto__"), inner, max_size=3)
    ),
    max_leaves=8,
)
REQUEST = {
    "type": "request",
    "script": 0,
    "id": 1,
    "function": "agent",
    "subject": "",
    "options": None,
    "line": 1,
}


def reply(*happenings):
    return json.dumps({"steps": [happenings], "needs_host": False})


@pytest.mark.parametrize("language", LANGUAGES)
@settings(max_examples=5)
@given(values=st.lists(VALUES, min_size=20, max_size=20))
def test_any_json_value_makes_the_whole_round(language, values):
    async def check():
        async with fresh_worker() as worker:
            outcome = await run(
                worker,
                language,
                "return [args, await agent('x', args)]",
                values,
                answer=lambda request: Answer(request.id, request.options),
            )
        assert outcome.result == [values, values]

    asyncio.run(check())


RACES = {
    "javascript": "const seen = []\n"
    "await pipeline([...'abcd'], x => agent(x), r => agent(`${r} ${seen.push(r)} ${budget.spent()}`))\n"
    "return seen",
    "python": "seen = set()\n"
    "await pipeline({(x, None) for x in 'abcd'}, lambda x: agent(x[0]),\n"
    "    lambda r: agent(f'{seen.add((r, None))} {seen} {budget.spent()}'))\n"
    "return seen",
}


@pytest.mark.parametrize("language", LANGUAGES)
@settings(max_examples=5)
@given(random=st.randoms(use_true_random=False))
def test_the_same_order_of_answers_gives_the_same_run_however_it_is_batched(language, random):
    order = []

    def some(waiting):
        batch = random.sample(waiting, random.randint(1, len(waiting)))
        order.extend(request.id for request in batch)
        return batch

    def one(waiting):
        wanted = order.pop(0)
        return [request for request in waiting if request.id == wanted]

    async def happenings(pick):
        async with fresh_worker() as worker:
            return (await run(worker, language, RACES[language], pick=pick)).happenings

    first = asyncio.run(happenings(some))
    assert first[-1].type == "returned"
    assert asyncio.run(happenings(one)) == first


@given(st.binary() | VALUES.map(lambda value: json.dumps(value).encode()))
def test_noise_is_never_taken_for_a_reply(line):
    with pytest.raises(ValueError):
        read_reply(line)


@given(field=st.sampled_from(sorted(REQUEST)), value=VALUES)
def test_a_damaged_request_is_refused_or_has_the_right_types(field, value):
    with contextlib.suppress(ValueError):
        read = read_reply(reply(REQUEST | {field: value}).encode())
        assert isinstance(read, Stepped)
        [[request]] = read.steps
        assert (type(request.script), type(request.id), request.function) == (int, int, "agent")
        assert request.line is None or type(request.line) is int


@pytest.mark.parametrize(
    ("sent", "complaint"),
    [
        ("'not json'", "malformed"),
        ("'[' * 100_000", "nested too deeply"),
        (repr(reply(REQUEST | {"options": float("nan")})), "not a JSON number"),
        (repr(reply(REQUEST | {"function": "spawn"})), "function"),
        (repr(reply(REQUEST, REQUEST)), "repeats"),
        (repr(reply(REQUEST | {"script": 7})), "not running"),
        (repr(reply({"type": "returned", "script": 0, "result": "{"})), "malformed"),
        (repr(reply(REQUEST)), "before it was started"),
        (repr('{"steps": [], "needs_host": false}'), "does not answer"),
        ("'x' * (70 << 20)", "oversized"),
    ],
    ids=range(10),
)
async def test_a_worker_that_speaks_nonsense_is_killed(sent, complaint):
    program = f"print('{{\"layers\": []}}'); input(); print({sent}); input()"
    worker = await Sandbox.spawn(256, [sys.executable, "-S", "-u", "-c", program])
    with pytest.raises(SandboxFailure, match=complaint):
        await worker.load(0, "python", "")
    assert not psutil.pid_exists(worker.pid)


async def test_a_worker_that_cannot_start_says_why():
    with pytest.raises(SandboxFailure, match=r"exit code 1.*No module named 'absent'"):
        await Sandbox.spawn(256, [sys.executable, "-S", "-c", "import absent"])


@pytest.mark.parametrize(("outer", "inner"), [LANGUAGES, LANGUAGES[::-1]])
async def test_a_batch_pauses_for_a_nested_workflow(outer, inner):
    parent = (
        "a = agent('a'); b = agent('b'); await a\nreturn [await workflow('w', 1), await b, budget.spent()]"
    )
    async with fresh_worker() as worker:
        await worker.load(0, outer, parent)
        a, b = await worker.start(0, None, LIMITS)
        [[nested]] = await worker.deliver([echo(a), echo(b)])
        assert await worker.load(1, inner, "left = agent('left')\nreturn [args, await agent('c')]") is None
        left, c = await worker.start(1, nested.options, LIMITS)
        [[returned]] = await worker.deliver([echo(c), echo(b)])
        assert (returned.script, len({a.id, b.id, nested.id, left.id, c.id})) == (1, 5)
        *quiet, [end] = await worker.deliver(
            [echo(left), echo(b), Answer(nested.id, json.loads(returned.result))]
        )
    assert quiet == [[], []]
    assert json.loads(end.result) == [[1, "<c>"], "<b>", 40]


@pytest.mark.parametrize(
    ("language", "body"),
    [
        ("javascript", "globalThis.big = new Uint8Array(20e6).fill(1); return agent('a')"),
        ("python", "big = b'x' * 20_000_000\nkeep = lambda: (big, keep)\nreturn agent('a')"),
    ],
)
async def test_finished_nested_scripts_give_their_memory_back(language, body):
    async with fresh_worker(memory_mb=32) as worker:
        for script in range(1, 11):
            assert (await run(worker, language, body, script=script)).result == "<a>"
