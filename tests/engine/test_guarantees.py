"""Promises of the manual that a one-line change could break with every other test still green."""

import asyncio
import threading

import pytest

from mcp_workflows.domain.events import CallFinished
from mcp_workflows.sandbox.sandbox import Sandbox
from mcp_workflows.store.journal import Journal
from mcp_workflows.store.reading import JournalReader
from tests.support.model_server import Answer, Call
from tests.support.repository import make_repository, write_files
from tests.support.runs import count, until

pytestmark = pytest.mark.anyio


def read_the_note(request):
    if request.last_prompt != "Read it.":
        return "done"
    return request.tool_results[0] if request.after_tool else Answer(calls=[Call("read", {"path": "note"})])


@pytest.mark.parametrize("writer", ["shell(args)", "agent('Look.', {access: 'read', gate: args})"])
async def test_a_command_or_gate_above_read_outdates_what_follows_it(workflows, model, writer):
    model.respond = read_the_note
    script = f"await {writer}; return await agent('Read it.', {{access: 'read'}})"
    first = await workflows.run(script, args="echo before > note", access="write")
    second = await workflows.run(resume=first.id, args="echo after > note")
    assert ("before" in first.result, "after" in second.result) == (True, True)
    assert second.state.calls[1].miss == "after_write"


@pytest.mark.parametrize("option", ["resume", "fork"])
async def test_a_continued_read_only_agent_cannot_gain_write_access(workflows, model, option):
    write = Answer(calls=[Call("write", {"path": "note", "content": "x"})])
    model.respond = lambda request: write if request.last_prompt == "b" and not request.after_tool else "done"
    script = f"""await agent('a', {{label: 'a', agentType: 'Explore'}})
                 await agent('b', {{{option}: 'a', ...args}})"""
    outcome = await workflows.run(script, args={"access": "write"}, access="write")
    assert (outcome.status, len(model.requests)) == ("completed", 3)
    assert "write" not in model.requests[1].tools
    assert not (workflows.project / "note").exists()


async def test_an_agent_types_instructions_are_in_the_key(workflows, model):
    def define(instructions):
        text = f"---\nname: judge\ndescription: Judges\n---\n{instructions}"
        write_files(workflows.project, {".claude/agents/judge.md": text})

    model.respond = lambda request: "harsh" if "Be harsh" in request.system else "kind"
    define("Be kind.")
    first = await workflows.run("return await agent('a', {agentType: 'judge'})")
    assert (await workflows.run(resume=first.id)).json["agents"]["replayed"] == 1
    define("Be harsh.")
    assert (first.result, (await workflows.run(resume=first.id)).result) == ("kind", "harsh")


@pytest.mark.parametrize("error", ["quota", "bad_key"])
async def test_key_and_quota_failures_run_again_without_retry_failed(workflows, model, error):
    model.respond = lambda _: Answer(error=error)
    first = await workflows.run("return await agent('a')")
    model.respond = lambda _: "done"
    second = await workflows.run(resume=first.id, retry_failed=False)
    assert (first.state.calls[0].status, second.status, second.result) == ("failed", "completed", "done")


async def test_an_answer_is_committed_before_the_script_sees_it(workflows, world, monkeypatch):
    deliver, seen, ahead = Sandbox.deliver, [], []

    async def checking(sandbox, answers):
        seen.extend(answers)
        stored = list(JournalReader(run.folder.journal).events([CallFinished]))
        ahead.append(len(seen) - len(stored))
        return await deliver(sandbox, answers)

    # A slow disk.
    commit, loop = Journal.commit, asyncio.get_running_loop()
    monkeypatch.setattr(Journal, "commit", lambda journal: loop.call_later(0.02, commit, journal))
    monkeypatch.setattr(Sandbox, "deliver", checking)
    run = await workflows.start("for (const prompt of 'abcdef') await agent(prompt); await ask('?')")
    await until(run, lambda _: len(seen) == 6)
    monkeypatch.setattr(Journal, "commit", commit)
    assert ahead == [0] * 6


@pytest.mark.needs("bash", "confinement")
async def test_a_passed_gate_does_not_cover_later_edits(workflows):
    make_repository(workflows.project, {"f": "start\n"})
    script = """await worktree('w')
        await shell('echo good > f', {worktree: 'w'})
        await agent('a', {worktree: 'w', gate: 'grep good f'})
        await shell(args, {worktree: 'w'})"""
    for later, gate in [("cat f", "passed"), ("echo bad > f", None)]:
        outcome = await workflows.run(script, args=later, access="write", model="mock")
        assert outcome.json["worktrees"][0]["gate"] == gate


@pytest.mark.needs("bash", "confinement")
async def test_a_call_with_write_paths_outdates_later_calls_outside_its_worktree(workflows, tmp_path):
    make_repository(workflows.project, {"f": ""})
    (outside := tmp_path / "outside").mkdir()
    workflows.configure(f'write_paths = ["{outside}"]')
    script = f"""await worktree('a'); await worktree('b')
        await shell(`echo ${{args}} > {outside}/note`, {{worktree: 'a'}})
        return (await shell('cat {outside}/note', {{worktree: 'b'}})).stdout"""
    first = await workflows.run(script, args="before", access="write", model="mock")
    assert first.result == "before\n"
    assert (await workflows.run(resume=first.id, args="after")).result == "after\n"


async def test_a_request_in_flight_gets_its_time_once_the_budget_is_spent(workflows, model):
    sent, release = threading.Event(), threading.Event()

    def respond(request):
        if request.last_prompt == "slow":
            sent.set()
            return Answer("done", hold=release)
        return Answer("done", output_tokens=200_000, hold=sent)

    model.respond = respond
    script = "const slow = agent('slow'); await agent('costly'); await agent('too late'); await slow"
    run = await workflows.start(script, budget_tokens=200_000)
    await until(run, lambda state: count(state, "failed"))
    # Longer than the moment that requests get when a key or a quota gives out.
    await run.wait(3)
    release.set()
    outcome = await workflows.finish(run)
    assert outcome.json["error"]["cause"] == "budget"
    assert outcome.state.calls[0].status == "succeeded"
