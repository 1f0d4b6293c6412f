"""The host's processor time for one line to the sandbox and back: our protocol, and anyio's streams.

Run: .venv/bin/python -m tests.benchmarks.sandbox_pipe
"""

import sys
import time

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from mcp_workflows.sandbox.process import MAX_REPLY_BYTES, SandboxProcess
from mcp_workflows.sandbox.sandbox import TICK_SECONDS

ECHO = [sys.executable, "-c", "import os\nwhile line := os.read(0, 4096): os.write(1, line)"]
LINE = b"x" * 200 + b"\n"
TRIPS = 5000


async def by_protocol():
    process = await SandboxProcess.spawn(ECHO)
    start = time.process_time()
    for _ in range(TRIPS):
        process.write(LINE)
        while not await process.wait(TICK_SECONDS):
            pass
        process.take_line()
    spent = time.process_time() - start
    await process.kill()
    return spent


async def by_streams():
    async with await anyio.open_process(ECHO) as process:
        lines = BufferedByteReceiveStream(process.stdout)
        start = time.process_time()
        for _ in range(TRIPS):
            await process.stdin.send(LINE)
            line = None
            while line is None:
                with anyio.move_on_after(TICK_SECONDS):
                    line = await lines.receive_until(b"\n", MAX_REPLY_BYTES)
        return time.process_time() - start


if __name__ == "__main__":
    for way in (by_protocol, by_streams):
        print(f"{way.__name__}: {min(anyio.run(way) for _ in range(3)) / TRIPS * 1e6:.0f} µs a trip")
