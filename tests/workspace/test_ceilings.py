"""A command's processes have limits together. Each program here stops by itself."""

import os
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest

from mcp_workflows.domain.access import Access, Ceilings
from mcp_workflows.workspace.commands.running import run_command

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.needs("bash", "confinement"),
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]


def python(code):
    return f"python3 -c {shlex.quote('import os, tempfile, time; ' + code)}"


HOLD = python("data = b'x' * (40 << 20); time.sleep(60)")
FILL = "head -c 9000000 /dev/zero"


@pytest.fixture(params=[Access.WRITE, Access.FULL])
def tight(request, in_run, monkeypatch, tmp_path_factory):
    # At full access commands share the machine's temporary folder, where other tests write too.
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("temporary")))
    return replace(in_run, access=request.param, ceilings=Ceilings(memory_mb=100, processes=20, scratch_mb=8))


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        (f"for n in 1 2 3; do {HOLD} & done; wait", "command_memory_mb"),
        ("for n in $(seq 30); do (setsid sleep 60 &); done; sleep 60", "command_processes"),
        (f"{FILL} > $WORKFLOW_SCRATCH/log; sleep 60", "command_scratch_mb"),
        (f"{FILL} > big.log", "command_scratch_mb"),
        (
            python("f = tempfile.TemporaryFile(); f.write(b'x' * 9000000); time.sleep(60)"),
            "command_scratch_mb",
        ),
    ],
    ids=["memory", "processes", "scratch", "at once", "deleted file"],
)
async def test_a_limit_that_is_hit_is_named(tight, command, setting):
    result = await run_command(command, tight)
    assert setting in result.limit
    assert result.limit in result.stderr
    assert result.code == 137


async def test_shared_memory_and_pipes_and_old_files_do_not_count(tight):
    (tight.directory / "old.log").write_bytes(bytes(9_000_000))
    forks = python("data = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(0.4)")
    await run_command("sleep 0.05", tight)
    result = await run_command(f"{FILL} | wc -c; {forks}", tight)
    assert (result.code, result.limit) == (0, None)


async def test_a_command_yields_and_is_the_first_to_die(tight):
    result = await run_command("nice; cat /proc/self/oom_score_adj", tight)
    assert result.stdout.split() == [str(min(os.nice(0) + 5, 19)), "1000"]


@pytest.mark.skipif(not os.access("/bin/ps", os.X_OK), reason="needs ps")
def test_the_way_of_macos_finds_orphans_in_the_group():
    code = """
import os, subprocess
from sandbox_worker.confinement.command.macos_processes import ProcessTree
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "process_group": 0}
with subprocess.Popen(["bash", "-c", "(cat <&0 & echo $!); read"], **pipes) as shell:
    orphan = int(shell.stdout.readline())
    assert {shell.pid, orphan} <= ProcessTree(int).resident_bytes().keys() - {os.getpid()}
"""
    subprocess.run([sys.executable, "-c", code], check=True)
