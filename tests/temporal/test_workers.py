"""Workers that come late, die or leave, and owners that die."""

import json
import subprocess
import sys
import threading

import pytest
from anyio import to_thread

from mcp_workflows.agents.remote.version import own_version
from mcp_workflows.cli.doctor.workers import check_workers
from mcp_workflows.config.settings import Temporal
from mcp_workflows.reports.sections import sections
from mcp_workflows.reports.views import view_text
from tests.support.model_server import Answer, Call
from tests.support.repository import git, write_files
from tests.temporal.cluster import COMMAND, eventually
from tests.temporal.conftest import obey

pytestmark = [pytest.mark.temporal, pytest.mark.anyio]


def running_on(run, host):
    return [call for call in run.state().calls if call.host == host and call.status == "running"]


async def test_sixty_agents_are_right_though_a_worker_is_killed_midway(remote, cluster, server):
    doomed = cluster.worker("doomed", "main", 4).wait_for("serves")
    remote.configure(cluster.config("main", silence=5))
    write_files(remote.project, {f"new/{n}.txt": f"<{n * n}>" for n in range(60)})
    killed = threading.Event()

    def respond(request):
        if not request.after_tool:
            return Answer(calls=[Call("read", {"path": request.last_prompt})])
        return Answer(request.tool_results[0].split()[-1], hold=killed if request.number > 30 else None)

    server.respond = respond
    live = await remote.start(
        "return await parallel([...Array(60).keys()].map(n => () => agent(`new/${n}.txt`)))"
    )
    # Every slot of both workers holds an agent that has paid for its first turn.
    await server.until(lambda requests: sum(r.after_tool and r.number > 30 for r in requests) == 8)
    await eventually(lambda: len(running_on(live, "doomed")) == 4)
    victims = running_on(live, "doomed")
    doomed.kill()
    killed.set()
    run = await remote.finish(live)
    assert run.result == [f"<{n * n}>" for n in range(60)]
    assert run.status == "completed"
    assert run.json["agents"]["total"] == run.json["agents"]["succeeded"] == 60
    assert [(call.host, call.usage.output) for call in victims] == [("steady", 40)] * 4
    assert run.json["usage"]["output_tokens"] == 60 * 2 * 20


async def test_a_call_waits_for_a_worker_and_moves_on_with_its_work_when_that_one_leaves(
    remote, cluster, server
):
    remote.configure(cluster.config("late"))
    server.respond = lambda request: Answer(hold=threading.Event()) if request.number == 2 else obey(request)
    live = await remote.start(
        "return await agent('$ echo once >> a.txt', {isolation: 'worktree', stallMs: 20000})", access="write"
    )
    await eventually(lambda: live.state().notice)
    assert "No worker polls the task queue late" in sections(live.state(), 5)[0].lines[0]
    assert "waiting for a worker" in view_text(live, "agents")

    leaving = cluster.worker("leaving", "late", 1)
    await server.until(2)
    await eventually(lambda: not live.state().notice)
    leaving.process.terminate()
    await eventually(lambda: leaving.process.poll() == 0)
    successor = cluster.worker("leaving", "late", 1)
    run = await remote.finish(live)
    successor.kill()
    assert run.status == "completed"
    assert len(server.requests) == 3
    assert git(remote.project, "show", f"{run.json['worktrees'][0]['branch']}:a.txt") == "one\nonce"


async def test_waiting_for_a_slot_is_no_stall(remote, server):
    server.respond = lambda request: Answer("ok", delay=0.4)
    run = await remote.run(
        "return await parallel([...Array(16).keys()].map(n => () => agent(`${n}`, {stallMs: 1200})))"
    )
    assert run.result == ["ok"] * 16
    assert len(server.requests) == 16


async def test_a_worker_spends_no_more_for_an_owner_that_was_killed(remote, cluster, steady, server):
    remote.configure(cluster.config("main", silence=3))
    write_files(remote.project, {"loop.js": "await agent('Go on for ever')"})
    killed = threading.Event()
    server.respond = lambda request: Answer(calls=[Call("read", {"path": "a.txt"})], hold=killed)
    handed_back = steady.log.count("handed back")
    with subprocess.Popen((*COMMAND, "run", "loop.js"), cwd=remote.project) as owner:
        try:
            await server.until(1)
        finally:
            owner.kill()
    killed.set()
    await eventually(lambda: steady.log.count("handed back") > handed_back)
    assert len(server.requests) == 1


async def test_a_run_deletes_the_refs_that_a_long_dead_owner_left(remote, cluster):
    old, users = "refs/mcp-workflows/1000000000-dead/a", "refs/heads/main"
    git(remote.project, "push", str(cluster.remote), f"HEAD:{old}", f"HEAD:{users}")
    before = set(cluster.refs())
    await remote.run("return await agent('Hello')")
    assert set(cluster.refs()) == before - {old}


async def test_a_killed_worker_costs_only_its_turn_in_flight(remote, cluster, server):
    remote.configure(cluster.config("pair", silence=5))
    doomed = cluster.worker("first", "pair", 1)

    def respond(request):
        if request.number == 2:
            return Answer(hold=threading.Event())
        command = "echo once >> a.txt" if request.number == 1 else "cat a.txt"
        return (
            request.tool_results[-1]
            if request.number == 4
            else Answer(calls=[Call("shell", {"command": command})])
        )

    server.respond = respond
    live = await remote.start("return await agent('Edit', {isolation: 'worktree'})", access="write")
    await server.until(2, timeout=90)
    doomed.kill()
    successor = cluster.worker("second", "pair", 1)
    run = await remote.finish(live)
    successor.kill()
    assert (run.status, run.result.split()) == ("completed", ["one", "once"])
    assert "echo once" in json.dumps(server.requests[2].body)
    assert git(remote.project, "show", f"{run.json['worktrees'][0]['branch']}:a.txt") == "one\nonce"


async def test_another_version_is_named_by_a_call_and_by_doctor(remote, cluster, server):
    remote.configure(cluster.config("mixed"))
    patched = (
        "from mcp_workflows.agents.remote import version; version.own_version = lambda: '0.0.9'\n"
        "from mcp_workflows.cli import main; main()"
    )
    older = cluster.worker("older", "mixed", 1, command=(sys.executable, "-c", patched))
    run = await remote.run("return await agent('Hello')")
    said = {finding.check: finding for finding in await to_thread.run_sync(diagnoses, cluster, "mixed")}
    older.kill()
    named = f"It runs 0.0.9 of mcp-workflows, and the run's owner runs {own_version()}."
    assert f"the worker older. {named}" in run.state.calls[0].message
    assert said["workers"].status == "broken"
    assert said["workers"].message == f"older (process {older.process.pid}): {named}"
    assert server.requests == []


def diagnoses(cluster, queue, **changed):
    return list(check_workers(Temporal(**cluster.settings(queue) | changed)))


async def test_doctor_checks_the_server_the_remote_and_the_workers(remote, cluster):
    before = cluster.refs()
    done = subprocess.run((*COMMAND, "doctor", "--json"), cwd=remote.project, capture_output=True)
    said = {finding["check"]: finding for finding in json.loads(done.stdout)["findings"]}
    assert [said[check]["status"] for check in ("temporal", "git remote", "workers")] == ["ok"] * 3
    assert "steady" in said["workers"]["message"]
    assert cluster.refs() == before
    absent = str(cluster.folder / "absent.git")
    wrong = await to_thread.run_sync(lambda: diagnoses(cluster, "empty", git_remote=absent))
    assert [finding.status for finding in wrong] == ["broken", "ok", "warning"]
