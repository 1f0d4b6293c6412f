"""The shell tool within a call: servers in the background, long output, and what the agent is told."""

import re
import socket
from dataclasses import replace

import anyio
import psutil
import pytest

from mcp_workflows.domain.access import Access, Grants, Scope
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import task_group
from mcp_workflows.workspace.commands.sessions import call_session
from tests.agents.tools.agent import Agent

pytestmark = [pytest.mark.anyio, pytest.mark.needs("linux", "confinement")]


@pytest.fixture
def scope(tmp_path, project):
    return Scope(project, (project,), Access.WRITE, scratch=tmp_path / "scratch")


@pytest.mark.parametrize("access", [Access.WRITE, Access.FULL])
async def test_a_background_command_lives_until_it_is_stopped_or_the_call_ends(scope, access):
    async with call_session(replace(scope, access=access)) as inside:
        agent = Agent(inside)
        await agent("shell", command="mkfifo one two")
        answer = await agent("shell", command="echo up >&2; echo $$ > one; exec sleep 300", background=True)
        await agent("shell", command="sleep 300 & echo $! > two", background=True)
        first, second = map(int, (await agent("shell", command="cat one two")).split())
        log = re.search(r"goes to (\S+)\. To end it, pass stop=1", answer)[1]
        assert "up" in await agent("read", path=log)
        assert await agent("shell", stop=1) == "up\n[Background command 1 was stopped.]"
        assert (psutil.pid_exists(first), psutil.pid_exists(second)) == (False, True)
        assert "No background command has the number 3" in await agent("shell", stop=3)
    assert not psutil.pid_exists(second)


async def test_a_background_command_ends_with_a_call_that_fails(scope):
    with pytest.raises(KeyError):
        async with call_session(scope) as inside:
            agent = Agent(inside)
            await agent("shell", command="mkfifo pid")
            await agent("shell", command="echo $$ > pid; exec sleep 300", background=True)
            pid = int(await agent("shell", command="cat pid"))
            raise KeyError
    assert not psutil.pid_exists(pid)
    assert not inside.session.folder.exists()


async def test_in_a_runs_task_group_a_cancelled_call_ends_its_own_commands(scope):
    async with task_group() as tasks:
        with anyio.CancelScope() as call:
            async with call_session(
                replace(scope, grants=Grants(allowed_hosts=("a.test",))), tasks
            ) as inside:
                agent = Agent(inside)
                await agent("shell", command="mkfifo pid")
                await agent("shell", command="echo $$ > pid; exec sleep 300", background=True)
                pid = int(await agent("shell", command="cat pid"))
                call.cancel()
                await anyio.sleep_forever()
        assert not psutil.pid_exists(pid)


async def test_a_server_that_cannot_start_says_why(scope):
    async with call_session(scope) as inside:
        agent = Agent(inside)
        answer = await agent("shell", command="echo no port >&2; exit 3", background=True)
        if "Running" in answer:  # On a busy machine.
            await inside.session.background[0].ended.wait()
            answer = await agent("shell", stop=1)
        assert answer.startswith("no port\n[Exit code 3]")


async def test_a_protected_file_made_in_the_background_fails_the_call(scope):
    with pytest.raises(CallFailure, match=r"In the background.*\.mcp\.json") as failure:
        async with call_session(scope) as inside:
            agent = Agent(inside)
            await agent("shell", command="mkfifo made")
            await agent("shell", command="echo {} > .mcp.json; echo > made; sleep 300", background=True)
            await Agent(replace(inside, access=Access.READ))("shell", command="cat made")
    assert failure.value.cause is Cause.PROTECTED


async def test_output_that_is_cut_is_saved_whole_and_masked(monkeypatch, scope):
    monkeypatch.setenv("TOKEN", "dummy-token")
    async with call_session(replace(scope, grants=Grants(pass_env=("TOKEN",)))) as inside:
        agent = Agent(inside)
        answer = await agent("shell", command="seq 200000; echo $TOKEN; seq 200001 400000")
        file = re.search(r"read or search (\S+)\.\]", answer)[1]
        assert "[masked TOKEN]" in await agent("search", pattern="TOKEN|token", path=file)
        assert await agent("shell", command=f"wc -l < {file}") == "400001"


async def test_the_file_tools_work_in_the_scratch_folder(scope):
    async with call_session(scope) as inside:
        agent = Agent(inside)
        await agent("write", path="$WORKFLOW_SCRATCH/plans/one.md", content="step one\n")
        assert "one.md" in await agent("list", path="$WORKFLOW_SCRATCH/plans")
        assert "step one" in await agent("search", pattern="step", path="$WORKFLOW_SCRATCH")
        assert await agent("shell", command="cat $WORKFLOW_SCRATCH/plans/one.md") == "step one"


async def test_the_agent_is_told_its_limits_and_the_setting(tmp_path, scope):
    agent = Agent(replace(scope, grants=Grants(allowed_hosts=("pypi.test",))))
    described = next(spec.description for spec in agent.toolbox.specs if spec.name == "shell")
    assert all(word in described for word in ("bash", "only pypi.test", "$WORKFLOW_SCRATCH"))
    answer = await agent("shell", command="touch ../cache")
    assert f"write {tmp_path}/cache. Only the user can allow it, with write_paths in config.toml" in answer


async def test_reaching_a_host_is_an_effect_outside(scope):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        agent = Agent(replace(scope, grants=Grants(allowed_hosts=(f"127.0.0.1:{port}",))))
        await agent("shell", command=f"exec 3<>/dev/tcp/127.0.0.1/{port}; read -t 1 <&3")
    assert agent.effects == ["command", "outside"]
