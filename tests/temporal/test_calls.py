"""What works for a local call works for a remote one."""

import base64
import random
import subprocess
import threading
from dataclasses import replace

import pytest

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.steering import Steering
from mcp_workflows.reports.views import view_text
from tests.support.client import Place, connect
from tests.support.model_server import Answer, Call, in_turn
from tests.support.repository import git, write_files
from tests.temporal.cluster import eventually
from tests.temporal.conftest import obey

pytestmark = [pytest.mark.temporal, pytest.mark.anyio]


def merge(run):
    [line] = [line.partition("to merge: ")[2] for line in run.report.splitlines() if "to merge: " in line]
    git(run.state.started.settings.project, "config", "user.name", "Test")
    git(run.state.started.settings.project, "config", "user.email", "test@example.com")
    subprocess.run(line, shell=True, check=True, capture_output=True)


def causes(run):
    return [call.cause for call in run.state.calls]


async def test_an_edit_comes_back_as_a_branch_that_merges(remote, cluster, steady):
    before = set(cluster.refs())
    run = await remote.run(
        """return await agent('$ cat b.txt > a.txt',
             {isolation: 'worktree', label: 'Copy it', gate: 'grep -q two a.txt'})""",
        access="write",
    )
    assert run.status == "completed", run
    [worktree] = run.json["worktrees"]
    assert (worktree["changed_files"], worktree["gate"]) == (("a.txt",), "passed")
    assert "made on steady" in run.report
    assert "on steady" in view_text(run.run, "agents")
    subjects = git(remote.project, "log", "--format=%s", worktree["branch"]).splitlines()
    assert subjects == ["Copy it: $ cat b.txt > a.txt", "Start"]
    assert (remote.project / "a.txt").read_text() == "one\n"
    merge(run)
    assert (remote.project / "a.txt").read_text() == "two\n"
    assert set(cluster.refs()) == before
    await eventually(lambda: not list(steady.home.glob("worker/*/runs/*")))


async def test_an_edit_without_a_worktree_comes_back_to_the_users_folder(remote):
    write_files(remote.project, {"b.txt": "mine\n", "draft.txt": "draft\n"})
    run = await remote.run(
        "await agent('$ cat b.txt draft.txt > a.txt; rm draft.txt', {gate: 'grep -q mine a.txt'})",
        access="write",
    )
    assert run.status == "completed", run
    assert (remote.project / "a.txt").read_text() == "mine\ndraft\n"
    assert git(remote.project, "status", "--short").split() == ["M", "a.txt", "M", "b.txt"]


async def test_edits_that_no_longer_fit_the_users_file_fail_the_call_and_are_kept(remote, server):
    def respond(request):
        write_files(remote.project, {"a.txt": "typed meanwhile\n"})
        return obey(request)

    server.respond = respond
    run = await remote.run("await agent('$ echo theirs > a.txt')", access="write")
    assert causes(run) == ["worktree"]
    assert (remote.project / "a.txt").read_text() == "typed meanwhile\n"
    branch = run.state.calls[0].message.split()[-1].rstrip(".")
    assert git(remote.project, "show", f"{branch}:a.txt") == "theirs"


async def test_a_reader_sees_uncommitted_changes_as_such_and_as_they_are_by_then(remote):
    write_files(remote.project, {"secret.env": "KEY=1\n"})
    run = await remote.run(
        """await shell('echo edited > a.txt')
           return await agent('$ git diff; ls; touch new || echo refused', {access: 'read'})""",
        access="write",
    )
    assert "+edited" in run.result
    assert "refused" in run.result
    assert "secret.env" not in run.result


async def test_a_failed_gate_is_told_to_the_agent_that_resumes_even_in_a_later_run(remote, server):
    script = """
        const options = {gate: 'cat a.txt; grep -q fixed a.txt'}
        await agent('$ echo broken > a.txt; echo kept > c.txt',
          {isolation: 'worktree', label: 'fix', ...options})
        await agent('$ echo fixed > a.txt', {resume: 'fix', ...options})"""
    first = await remote.run(script, access="write")
    assert [call.status for call in first.state.calls] == ["recovered", "succeeded"]
    assert "rejected the work" in server.requests[-1].last_prompt
    later = await remote.run(
        f"{script}\nreturn await agent('$ cat a.txt c.txt', {{resume: 'fix'}})", resume=first.id
    )
    assert [call.replayed for call in later.state.calls] == [True, True, False]
    assert "fixed\nkept" in later.result


async def test_remote_work_is_merged_by_its_labels_and_a_changed_gate_costs_no_turn(remote, server):
    script = """
        await parallel(['x', 'y'].map(name => () =>
          agent(`$ touch ${name}`, {isolation: 'worktree', label: name, gate: `${args} ${name}`})))
        return await merge(['x', 'y'], {into: 'out'})"""
    first = await remote.run(script, args="test -d", access="write")
    sent = len(server.requests)
    second = await remote.run(resume=first.id, args="test -f")
    assert (first.result["merged"], second.result["merged"], len(server.requests)) == ([], ["x", "y"], sent)
    assert {"x", "y"} <= set(git(remote.project, "ls-tree", "--name-only", "out").split())


async def test_an_answer_is_repaired_and_only_then_gated(remote, server):
    server.respond = in_turn(Answer(value={"n": "many"}), Answer(value={"n": 3}))
    run = await remote.run(
        """return await agent('Count', {gate: 'echo checked',
             schema: {type: 'object', properties: {n: {type: 'integer'}}, required: ['n']}})"""
    )
    assert run.result == {"n": 3}
    assert view_text(run.run, "agent", 1).count("exited with code 0") == 1
    assert run.json["usage"]["output_tokens"] == 40


async def test_operators_and_forks_keep_their_conversations(remote):
    run = await remote.run(
        """await agent('A', {operator: 'o'})
           await agent('B', {operator: 'o', label: 'b'})
           return await parallel(['C', 'D'].map(p => () => agent(p, {fork: 'b'})))"""
    )
    assert run.result == ["Heard: A | B | C", "Heard: A | B | D"]


@pytest.mark.parametrize(
    ("limit", "cause"), [("budget_tokens = 40", "budget"), ("max_turns = 2", "turn_limit")]
)
async def test_no_request_goes_out_past_a_limit(remote, cluster, server, limit, cause):
    remote.configure(cluster.config("main", more=limit))
    server.respond = lambda request: Answer(calls=[Call("read", {"path": "a.txt"})])
    run = await remote.run("return await agent('Go on for ever')")
    assert causes(run) == [cause]
    assert len(server.requests) == run.state.calls[0].tool_calls == 2
    assert run.json["usage"]["output_tokens"] == 40


async def test_a_backoff_ends_though_more_calls_run_than_the_workers_have_slots(remote, server):
    server.respond = lambda request: (
        Answer(error="throttled", retry_after=0.1) if request.number == 1 else "ok"
    )
    run = await remote.run("return await parallel([...Array(12).keys()].map(n => () => agent(`${n}`)))")
    assert run.result == ["ok"] * 12
    assert len(server.requests) == 13


async def test_a_stall_is_tried_again_without_repeating_a_finished_turn(remote, server):
    read = Answer(calls=[Call("read", {"path": "a.txt"})])
    server.respond = in_turn(read, Answer("late", hold=threading.Event()), "prompt")
    run = await remote.run("return await agent('Read it', {stallMs: 1000})")
    assert run.result == "prompt"
    assert server.requests[2].after_tool


async def test_messages_too_large_for_temporal_travel_by_git(remote, cluster, server):
    large = base64.b64encode(random.Random(0).randbytes(1_700_000)).decode()
    server.respond = lambda request: large
    before = set(cluster.refs())
    run = await remote.run("return await agent('x '.repeat(250_000))")
    assert run.result == large
    assert server.requests[0].last_prompt.count("x") == 250_000
    assert set(cluster.refs()) == before


@pytest.mark.parametrize("steering", [Steering("stop"), Steering("skip", 1)], ids=["stop", "skip"])
async def test_steering_reaches_the_worker_and_keeps_the_cost_and_the_work(remote, server, steering):
    server.respond = lambda request: Answer(hold=threading.Event()) if request.after_tool else obey(request)
    live = await remote.start("await agent('$ echo half > a.txt', {isolation: 'worktree'})", access="write")
    await server.until(2)
    assert live.state().calls[0].host == "steady"
    await live.steer(steering)
    run = await remote.finish(live)
    await server.until(lambda requests: requests[1].abandoned)
    assert run.state.calls[0].status == {"stop": "stopped", "skip": "skipped"}[steering.action]
    assert run.json["usage"]["output_tokens"] == 20
    assert git(remote.project, "show", f"{run.json['worktrees'][0]['branch']}:a.txt") == "half"


@pytest.mark.parametrize(
    ("launch", "named"),
    [
        ({"access": "full"}, "max_access"),
        ({"web": True}, "allow_web"),
        ({"model": "openai:other"}, "allowed_models"),
    ],
)
async def test_a_task_cannot_raise_a_workers_ceiling(remote, server, launch, named):
    script = "return await agent('Hello', {access: 'read', gate: 'true'})"
    run = await remote.run(script, from_user=True, **launch)
    assert causes(run) == ["worker"]
    assert named in run.state.calls[0].message
    assert server.requests == []


async def test_the_mcp_server_shows_the_host_and_its_stop_reaches_the_worker(
    remote, cluster, server, tmp_path
):
    place = Place(tmp_path)
    place.configure(cluster.config("main"))
    server.respond = lambda request: Answer(hold=threading.Event())
    async with connect(place, "auto") as assistant:
        launched = await assistant.call("workflow", script="await agent('Wait')")
        await server.until(1)
        assert "on steady" in await assistant.call("workflow_status", run_id=launched.id, wait_seconds=0)
        assert (await assistant.call("workflow_stop", run_id=launched.id)).status == "stopped"
        await server.until(lambda requests: requests[0].abandoned)


async def test_a_wrong_remote_or_namespace_is_refused_at_launch(remote, cluster):
    remote.configure(cluster.config("main").replace("remote.git", "absent.git"))
    with pytest.raises(Refusal, match="git_remote"):
        await remote.start("return 1")
    remote.configure(cluster.config("main") + 'namespace = "absent"')
    with pytest.raises(Refusal, match="namespace absent"):
        await remote.start("return 1")


async def test_an_agent_is_told_to_wrap_up_before_its_last_turn(remote, server):
    server.respond = lambda request: (
        "Half done."
        if "last turn" in request.last_prompt
        else Answer(calls=[Call("read", {"path": "a.txt"})])
    )
    run = await remote.run("return await agent('Go on for ever', {maxTurns: 3})")
    assert (run.result, run.status) == ("Half done.", "completed_with_errors")
    assert len(server.requests) == 3


@pytest.mark.parametrize("first", [Answer("Done."), Answer(calls=[Call("read", {"path": "a.txt"})])])
async def test_a_message_reaches_the_agent_before_its_next_turn_or_after_its_answer(remote, server, first):
    sent = threading.Event()
    server.respond = lambda request: replace(first, hold=sent) if request.number == 1 else obey(request)
    live = await remote.start("return await agent('Look')")
    await server.until(1)
    await live.steer(Steering("message", 1, message="Mind the gap"))
    sent.set()
    run = await remote.finish(live)
    assert run.result.count("Mind the gap") == 1
    assert (run.status, len(server.requests)) == ("completed", 2)


async def test_a_long_input_goes_with_the_agent_that_is_told_to_read_it(remote, server):
    def respond(request):
        if request.number == 1:
            return "filler\n" * 40_000 + "the middle\n" + "filler\n" * 40_000
        command = f"grep middle {request.last_prompt.split()[-1]}"
        return (
            request.tool_results[-1]
            if request.after_tool
            else Answer(calls=[Call("shell", {"command": command})])
        )

    server.respond = respond
    run = await remote.run("await agent('Talk', {label: 'a'}); return await agent('Read', {inputs: ['a']})")
    assert (run.result.strip(), run.status) == ("the middle", "completed")


async def test_an_agent_gets_the_mcp_servers_of_its_workers_config(remote, server):
    server.respond = lambda request: " ".join(request.tools)
    run = await remote.run(
        "return await parallel([['team'], [], ['absent']].map(mcpServers => () => agent('Hi', {mcpServers})))"
    )
    assert ["mcp__team__" in each for each in run.result[:2]] == [True, False]
    assert "no MCP server absent in the worker's config" in run.state.calls[2].message
