import asyncio
import json
import os
import select
import signal
import subprocess
import sys
from contextlib import nullcontext

import anyio
import psutil
import pytest

from mcp_workflows.agents.coding.lent_tools import lend
from mcp_workflows.agents.coding.program import Program
from mcp_workflows.agents.tools.toolbox import Toolbox
from mcp_workflows.domain.access import Scope
from tests.agents.contract import RecordingLink

pytestmark = pytest.mark.anyio

# It reads nothing, ignores the polite signal and leaves an orphan in a session of its own.
STUBBORN = [
    "sh",
    "-c",
    """trap '' TERM; echo "{\\"pids\\": [$$, $PPID, $(setsid sleep 600 >/dev/null & echo $!)]}"; sleep 600""",
]
OWNER = """
import asyncio, json, pathlib, sys
from mcp_workflows.agents.coding.program import Program

async def main():
    scratch = pathlib.Path(sys.argv[1])
    async with Program.started(sys.argv[2:], {}, scratch.parent, scratch) as program:
        await program.send({"prompt": "x" * 1_000_000})
        print(json.dumps(await program.receive()), flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


def running(pids):
    return [
        each.pid
        for each in psutil.process_iter(["status"])
        if each.pid in pids and each.info["status"] != "zombie"
    ]


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


async def test_closing_leaves_no_process_even_if_cancelled_meanwhile(tmp_path, scratch):
    pids = []

    async def use():
        async with Program.started(STUBBORN, {}, tmp_path, scratch) as program:
            pids.extend((await program.receive())["pids"])
            assert len(running(pids)) == 3
            asyncio.get_running_loop().call_soon(using.cancel)

    using = asyncio.create_task(use())
    await asyncio.wait([using])
    assert using.cancelled()
    assert running(pids) == []


@pytest.mark.parametrize("spec", ["claude-code", "codex", "acp:other"])
async def test_a_cancelled_scope_leaves_no_process_and_no_task(stand_in, tmp_path, spec):
    os.mkfifo(pipe := tmp_path / "pids")
    stubborn = f"trap '' TERM; echo $$ $PPID $(setsid sleep 600 >/dev/null & echo $!) > {pipe}; sleep 600"
    before = asyncio.all_tasks()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stand_in.run, spec, ["read", stubborn])
        pids = list(map(int, (await anyio.Path(pipe).read_text()).split()))
        assert len(running(pids)) == 3
        tasks.cancel_scope.cancel()
    assert running(pids) == []
    assert asyncio.all_tasks() <= before
    assert stand_in.link.busy_depth == 0


def test_the_death_of_the_server_and_its_group_leaves_no_process_and_no_folder(scratch):
    command = [sys.executable, "-c", OWNER, scratch, *STUBBORN]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as owner:
        pids = json.loads(owner.stdout.readline())["pids"]
        keeper = os.pidfd_open(pids[1])
        os.killpg(owner.pid, signal.SIGKILL)
    assert select.select([keeper], [], [], 30)[0]
    os.close(keeper)
    assert running(pids) == []
    assert not scratch.exists()


async def test_a_program_knows_that_it_is_inside_an_agent(tmp_path, scratch):
    command = ["sh", "-c", 'echo "{\\"inside\\": $MCP_WORKFLOWS_INSIDE_AGENT}"']
    async with Program.started(command, {}, tmp_path, scratch) as program:
        assert await program.receive() == {"inside": 1}


async def test_lent_tools_answer_through_the_relay_and_only_with_the_secret(tmp_path, scratch):
    (tmp_path / "a.txt").write_text("The lighthouse is red.")
    toolbox = Toolbox(Scope(tmp_path, (tmp_path,)), frozenset({"read"}), RecordingLink())
    call = {"id": 1, "method": "tools/call", "params": {"name": "read", "arguments": {"path": "a.txt"}}}
    (tmp_path / "guess").write_text("0" * 64)
    async with lend(toolbox, scratch, lambda *_: nullcontext()) as lent:
        answers = []
        for arguments in (lent.arguments, [*lent.arguments[:-1], str(tmp_path / "guess")]):
            async with Program.started(
                [lent.command, *arguments], {}, tmp_path, tmp_path / "unused"
            ) as relay:
                await relay.send(call)
                answers.append(await relay.receive())
    assert "The lighthouse is red." in answers[0]["result"]["content"][0]["text"]
    assert answers[1] is None
