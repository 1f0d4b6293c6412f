"""A command's life: its result, its output and its end."""

import asyncio
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.workspace.commands import running as commands
from mcp_workflows.workspace.commands.output import MAX_OUTPUT_BYTES
from mcp_workflows.workspace.commands.running import CommandResult, run_command

pytestmark = [pytest.mark.anyio, pytest.mark.needs("linux", "confinement")]

# One child stays in the group and ignores SIGTERM, and one leaves the group.
FAMILY = "(trap '' TERM; exec sleep 300) & a=$!; setsid sleep 300 & echo $$ $a $! $TMPDIR > started"


@pytest.fixture(params=[Access.WRITE, Access.FULL])
def scope(request, tmp_path):
    return Scope(tmp_path, (tmp_path,), request.param)


async def started(folder):
    """The processes of FAMILY, once they run."""
    words = (await asyncio.to_thread((folder / "started").read_text)).split()
    return [int(word) for word in words[:3]], [Path(word) for word in words[3:]]


async def test_code_and_both_streams_come_back(scope):
    result = await run_command("echo é→😀; printf 'bad \\377' >&2; cat; exit 3", scope)
    assert result == CommandResult(3, "é→😀\n", "bad \ufffd")


async def test_arguments_are_not_read_by_a_shell(scope):
    assert (await run_command(["echo", "$HOME; `x`"], scope)).stdout == "$HOME; `x`\n"


async def test_signals_act_as_in_a_shell(scope):
    assert await run_command("yes | head -1; kill -9 $$", scope) == CommandResult(137, "y\n", "")


@pytest.mark.parametrize(
    ("command", "cause"),
    [(["no-such-program"], "no-such-program"), ([], "empty"), ("a\0b", "null"), ("x" * 300_000, "too long")],
    ids=["absent", "empty", "NUL", "huge"],
)
async def test_a_command_that_cannot_start_says_why(tmp_path, command, cause):
    with pytest.raises(CallFailure, match=cause) as failure:
        await run_command(command, Scope(tmp_path, (tmp_path,)))
    assert failure.value.cause is Cause.COMMAND


async def test_a_missing_folder_is_named(scope):
    with pytest.raises(CallFailure, match="gone"):
        await run_command("true", replace(scope, directory=scope.directory / "gone"))


async def test_a_flood_keeps_its_head_and_tail(scope):
    result = await run_command(f"echo first; head -c {MAX_OUTPUT_BYTES + 1000} /dev/zero; echo last", scope)
    assert result.stdout.startswith("first\n")
    assert result.stdout.endswith("last\n")
    assert "1,011 bytes cut" in result.stdout


async def test_background_children_neither_hang_the_call_nor_outlive_it(scope):
    assert (await run_command(f"{FAMILY}; echo done", scope)).stdout == "done\n"
    pids, _ = await started(scope.directory)
    assert not any(map(psutil.pid_exists, pids))


async def test_a_timeout_keeps_the_output_and_ends_everything(tmp_path):
    scope = Scope(tmp_path, (tmp_path,), Access.WRITE, command_timeout=3)
    result = await run_command(f"echo so far; {FAMILY}; wait", scope)
    assert (result.timed_out, result.code, result.stdout) == (True, 124, "so far\n")
    pids, _ = await started(tmp_path)
    assert not any(map(psutil.pid_exists, pids))


async def test_cancelling_ends_everything(scope):
    os.mkfifo(scope.directory / "started")
    call = asyncio.create_task(run_command(f"{FAMILY}; wait", scope))
    pids, scratch = await started(scope.directory)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert not any(map(psutil.pid_exists, pids))
    assert not any(map(Path.exists, scratch))


async def test_killing_the_server_ends_everything(scope):
    os.mkfifo(scope.directory / "started")
    server = f"""
import asyncio, pathlib
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.workspace.commands.running import run_command
here = pathlib.Path({str(scope.directory)!r})
asyncio.run(run_command({FAMILY + "; wait"!r}, Scope(here, (here,), Access({scope.access.value!r}))))
"""
    with subprocess.Popen([sys.executable, "-c", server]) as process:
        pids, scratch = await started(scope.directory)
        supervisor = os.pidfd_open(psutil.Process(pids[0]).ppid())
        process.kill()
    ended = asyncio.Event()
    asyncio.get_running_loop().add_reader(supervisor, ended.set)
    await asyncio.wait_for(ended.wait(), 30)
    asyncio.get_running_loop().remove_reader(supervisor)
    os.close(supervisor)
    assert not any(map(psutil.pid_exists, pids))
    assert not any(map(Path.exists, scratch))


async def test_where_commands_cannot_be_confined_they_run_only_at_full(tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "commands_confined", lambda: False)
    with pytest.raises(CallFailure, match='only at "full"'):
        await run_command("touch ran", Scope(tmp_path, (tmp_path,), Access.WRITE))
    assert not (tmp_path / "ran").exists()
    assert (await run_command("true", Scope(tmp_path, (tmp_path,), Access.FULL))).code == 0


async def test_input_and_variables_reach_the_command(scope):
    text = "é\n" * 100_000
    result = await run_command('echo "$NOTE"; cat /dev/stdin', scope, stdin=text, env={"NOTE": "a $b"})
    assert result.stdout == f"a $b\n{text}"
    assert (await run_command("true", scope, stdin=text)).code == 0


async def test_a_variable_does_not_act_on_the_unconfined_supervisor(scope):
    result = await run_command(["true"], scope, env={"LD_DEBUG": "files"})
    assert "libc.so" in result.stderr
    assert "python" not in result.stderr


async def test_a_scopes_own_path_goes_before_the_usual_one(scope):
    own = replace(scope, variables=(("PATH", "/first"), ("MARK", "yes")))
    path, mark = (await run_command("echo $PATH; echo $MARK", own)).stdout.split()
    assert (path.startswith("/first:"), path.endswith(os.environ["PATH"]), mark) == (True, True, "yes")


def test_a_low_limit_on_open_files_is_raised():
    code = """
import resource
from mcp_workflows.workspace.commands.open_files import raise_open_files_limit
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1000))
raise_open_files_limit()
print(resource.getrlimit(resource.RLIMIT_NOFILE))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(1000, 1000)\n"
