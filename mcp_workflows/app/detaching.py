"""A run in a process of its own, which outlives whoever launched it.

`python -m mcp_workflows.app.detaching` reads one launch, answers with the run's id or a refusal, and
then owns the run to its end.
"""

import asyncio
import faulthandler
import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict, replace

import anyio
from pydantic import TypeAdapter

from mcp_workflows.app.application import App
from mcp_workflows.app.signals import exit_now, exit_requested
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Launch
from mcp_workflows.domain.tasks import first_of


async def launch_detached(launch: Launch) -> str:
    """The run's id. Raises `Refusal`."""
    # Its questions can be answered from any process.
    order = json.dumps(asdict(replace(launch, attended=True)), default=str).encode()
    reply = json.loads(await anyio.to_thread.run_sync(_start_owner, order, abandon_on_cancel=True) or "{}")
    if "run_id" not in reply:
        silent = "The run's process ended at once. Try without detach to see why."
        raise Refusal(reply.get("refusal", silent), reply.get("line"))
    return str(reply["run_id"])


def _start_owner(order: bytes) -> bytes:
    """Its reply. Not through asyncio, which kills a child that still runs, as the owner does on Windows."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __spec__.name],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
    )
    assert process.stdin and process.stdout
    with suppress(OSError), process.stdin:
        process.stdin.write(order)
    # One line only: on Windows a virtual environment's launcher keeps the pipe open until the run ends.
    with process.stdout:
        reply = process.stdout.readline()
    if hasattr(os, "fork"):
        process.wait()
    return reply


def _reply(**reply: object) -> None:
    print(json.dumps(reply), flush=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


async def _own(launch: Launch) -> None:
    signalled = exit_requested()
    async with App() as app:
        try:
            run = await app.launch(launch)
        except Refusal as refusal:
            _reply(refusal=str(refusal), line=refusal.line)
        else:
            _reply(run_id=run.folder.run_id)
            # Nobody reads this process's errors, and a crash of the interpreter would leave no trace.
            faulthandler.enable(run.folder.log.open("a", encoding="utf-8"))
            await first_of(run.closed, signalled.wait)
    exit_now(0)


if __name__ == "__main__":
    # Some clients kill all of a server's descendants, so the owner must not be one.
    if hasattr(os, "fork") and os.fork():
        os._exit(0)
    asyncio.run(_own(TypeAdapter(Launch).validate_python(json.loads(sys.stdin.buffer.read()))))
