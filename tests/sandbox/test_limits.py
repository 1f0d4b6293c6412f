"""No script outlasts its limits, and no worker its host."""

import asyncio
import sys

import psutil
import pytest

from mcp_workflows.sandbox.messages import Answer
from mcp_workflows.sandbox.sandbox import SandboxFailure
from tests.sandbox.host import LIMITS, fresh_worker, in_both_languages, run

pytestmark = pytest.mark.anyio


async def failure_of(language, body, **limits):
    async with fresh_worker(**limits) as worker:
        with pytest.raises(SandboxFailure) as raised:
            await run(worker, language, body)
        assert not psutil.pid_exists(worker.pid)
    return raised.value


@in_both_languages(
    {
        "a loop that catches all": (
            "\nfor (;;) try { Math.abs(1) } catch {}",
            "while True:\n try: all(iter(lambda: 1, 0))\n except BaseException: pass",
            2,
        ),
        "after an await": (
            "await agent('a')\nfor (;;) await 0",
            "await agent('a')\nwhile True: await parallel([])",
            2,
        ),
        "a regular expression": (
            "\n/(a+)+$/.test('a'.repeat(60) + 'b')",
            "import re\nre.match('(a+)+$', 'a' * 60 + 'b')",
            2,
        ),
        "deaf to signals": (None, "sum(range(10**15))", None),
    }
)
async def test_endless_computing_is_stopped(language, body, expected):
    failure = await failure_of(language, body, compute_seconds=0.3)
    assert "0.3 s" in failure.message
    assert "script_compute_seconds" in failure.message
    assert failure.line == expected


@in_both_languages(
    {
        "at once": ("new Uint8Array(2 ** 30)", "bytearray(2**30)", None),
        "in large pieces": (
            "const all = []; for (;;) all.push(new Float64Array(1e5))",
            "all = []\nwhile True: all.append('x' * 10**6 + str(len(all)))",
            None,
        ),
        "in a thunk": (
            "await parallel([() => { for (let a; ; ) a = {a} }])",
            "await parallel([lambda: [[x] for x in range(10**9)]])",
            None,
        ),
        "between jobs": ("for (let a; ; await 0) a = {a}", None, None),
    }
)
async def test_a_memory_bomb_is_stopped(language, body, expected):
    failure = await failure_of(language, body, memory_mb=16)
    assert "16 MiB" in failure.message
    assert "script_memory_mb" in failure.message


@in_both_languages(
    {
        "lines": ("for (;;) log('x')", "while True: log('x')", "logged more than"),
        "bytes": ("for (;;) log('x'.repeat(1e6))", "while True: log('x' * 10**6)", "logged more than"),
        "calls": ("for (;;) agent('x')", "while True: agent('x')", "100,000 calls"),
        "prompts": (None, "while True: agent('x' * 10**7)", "oversized message"),
    }
)
async def test_a_flood_is_stopped(language, body, expected):
    failure = await failure_of(language, body)
    assert expected in failure.message
    assert failure.line == 1


async def test_the_clock_starts_again_for_each_answer_of_a_batch():
    body = "await parallel([agent(str(n)) for n in range(400)] + [work(n) for n in range(400)])"
    body = f"async def work(n):\n    await agent('x')\n    sum(range(200_000))\n{body}"
    async with fresh_worker(compute_seconds=0.8) as worker:
        assert (await run(worker, "python", body)).result is None


async def test_a_worker_that_is_killed_is_reported_dead():
    async with fresh_worker() as worker:
        await worker.load(0, "python", "await agent('a')")
        [request] = await worker.start(0, None, LIMITS)
        psutil.Process(worker.pid).kill()
        with pytest.raises(SandboxFailure, match=r"died \((signal 9|exit code 15)\)"):
            await worker.deliver([Answer(request.id)])


async def test_a_worker_inherits_no_environment(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    async with fresh_worker() as worker:
        assert set(psutil.Process(worker.pid).environ()) <= {"PYTHONHASHSEED", "TZ"}


SPINNING_HOST = """
import asyncio
from mcp_workflows.sandbox.messages import ScriptLimits
from mcp_workflows.sandbox.sandbox import Sandbox

async def main():
    worker = await Sandbox.spawn(64)
    await worker.load(0, "javascript", "for (;;) {}")
    spinning = asyncio.create_task(worker.start(0, None, ScriptLimits(1, 1, None)))
    await asyncio.sleep(0)
    print(worker.pid, flush=True)
    await spinning

asyncio.run(main())
"""


async def test_a_spinning_worker_dies_with_its_host():
    host = await asyncio.create_subprocess_exec(
        sys.executable, "-c", SPINNING_HOST, stdout=asyncio.subprocess.PIPE
    )
    worker = psutil.Process(int(await host.stdout.readline()))
    host.kill()
    await host.wait()
    # An orphan gives no event to wait on, and stays a zombie where nothing reaps it.
    try:
        async with asyncio.timeout(10):
            while worker.status() != psutil.STATUS_ZOMBIE:
                await asyncio.sleep(0.01)
    except psutil.NoSuchProcess:
        pass
    except TimeoutError:
        worker.kill()
        raise
