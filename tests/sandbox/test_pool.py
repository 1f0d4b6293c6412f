import asyncio

import anyio
import psutil
import pytest

from mcp_workflows.config.settings import Config
from mcp_workflows.sandbox.pool import SandboxPool
from tests.sandbox.host import LIMITS, fresh_worker, run

pytestmark = pytest.mark.anyio

CONFIG = Config(script_memory_mb=64, script_compute_seconds=5)


def workers():
    return [
        child for child in psutil.Process().children() if "sandbox_worker.main" in " ".join(child.cmdline())
    ]


@pytest.fixture
async def pool():
    pool = SandboxPool()
    async with anyio.create_task_group() as pool.tasks:
        yield pool
        await pool.close()
    assert workers() == []


async def warmed(pool, memory_mb):
    pool.warm(Config(script_memory_mb=memory_mb), pool.tasks)
    await pool._starting.wait()
    return pool._spare


async def test_the_spare_is_taken_and_not_replaced(pool):
    spare = await warmed(pool, 64)
    pool.warm(CONFIG, pool.tasks)
    worker = await pool.take(CONFIG)
    assert worker is spare
    assert [process.pid for process in workers()] == [worker.pid]
    assert (await run(worker, "javascript", "return 1")).result == 1
    await worker.close()


@pytest.mark.parametrize("spoilt", ["another size", "dead"])
async def test_a_spare_that_does_not_fit_is_replaced(pool, spoilt):
    spare = await warmed(pool, 64 if spoilt == "dead" else 32)
    if spoilt == "dead":
        await spare.close()
    worker = await pool.take(CONFIG)
    assert [process.pid for process in workers()] == [worker.pid] != [spare.pid]
    await worker.close()


@pytest.mark.parametrize("turns", [0, 1, 2, 5, 20])
async def test_a_launch_cancelled_at_any_point_leaves_no_process(pool, turns):
    pool.warm(CONFIG, pool.tasks)
    taking = asyncio.create_task(pool.take(CONFIG))
    for _ in range(turns):
        await asyncio.sleep(0)
    taking.cancel()
    await asyncio.wait([taking])
    if not taking.cancelled():
        await taking.result().close()
    await pool.close()
    assert workers() == []


async def test_a_spinning_worker_can_be_closed_after_its_call_is_cancelled():
    async with fresh_worker() as worker:
        await worker.load(0, "javascript", "for (;;) {}")
        spinning = asyncio.create_task(worker.start(0, None, LIMITS))
        await asyncio.sleep(0)
        spinning.cancel()
        await worker.close()
        assert not psutil.pid_exists(worker.pid)
