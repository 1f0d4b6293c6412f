"""No finished turn is paid for twice, counted at the model server."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from mcp_workflows.domain.backend import Reply
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.steering import Steering
from tests.support.model_server import Answer, Call
from tests.support.repository import git, make_repository, write_files
from tests.support.runs import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

ONE = "return await agent('a', args)"


def worker(turns, trouble=None, **usage):
    """An agent that writes a file in each turn but its last. `trouble` replaces the answers of some turns."""

    def respond(request):
        turn = len(request.tool_results)
        if turn in (trouble or {}):
            return trouble[turn]
        if turn == turns - 1:
            return Answer("done", **usage)
        return Answer(calls=[Call("write", {"path": f"f{turn}", "content": "work"})], **usage)

    return respond


def turns_sent(model):
    return [len(request.tool_results) for request in model.requests]


async def test_a_job_over_its_budget_finishes_with_one_resume_and_repeats_no_turn(workflows, model):
    # 16 agents of 23 turns at $0.106 are $39, against the default budget of $25.
    workflows.configure('[prices."openai-chat:gpt-5.2"]\ninput = 10\noutput = 100')

    def respond(request):
        turn, usage = len(request.tool_results), {"input_tokens": 10_000, "output_tokens": 60}
        return (
            Answer("done", **usage)
            if turn == 22
            else Answer(calls=[Call("read", {"path": f"f{turn}"})], **usage)
        )

    write_files(workflows.project, {f"f{turn}": f"text {turn}" for turn in range(22)})
    model.respond = respond
    first = await workflows.run("return await Promise.all(Array.from({length: 16}, (_, i) => agent(`${i}`)))")
    assert (first.status, first.json["error"]["cause"]) == ("failed", "budget")
    assert first.json["usage"]["cost_usd"] < 25.25
    second = await workflows.run(resume=first.id)
    assert (second.status, second.result, len(model.requests)) == ("completed", ["done"] * 16, 16 * 23)
    assert first.json["usage"]["cost_usd"] + second.json["usage"]["cost_usd"] == pytest.approx(39, abs=0.1)


@pytest.mark.parametrize("cut", ["stop", "interrupt", "quota", "outage", "turns", "timeout"])
async def test_a_call_that_was_cut_off_goes_on_in_its_worktree(workflows, model, cut):
    repository = make_repository(workflows.project, {"a": ""})
    trouble = {"quota": Answer(error="quota"), "outage": Answer(error="overloaded", retry_after=86_400)}
    model.respond = worker(5, {2: trouble.get(cut, Answer(hold=threading.Event()))})
    options = {"isolation": "worktree", "maxTurns": 2 if cut == "turns" else 9}
    run = await workflows.start(ONE, args=options, access="write")
    if cut in ("stop", "interrupt", "timeout"):
        await model.until(3)
    if cut == "timeout":
        await run.steer(Steering("stop"))
        run = await workflows.start(resume=run.folder.run_id, args={**options, "timeoutMs": 1})
    elif cut in ("stop", "interrupt"):
        await (run.interrupt() if cut == "interrupt" else run.steer(Steering("stop")))
    first = await workflows.finish(run)
    model.requests.clear()
    model.respond = worker(5)
    second = await workflows.run(resume=first.id, args={"isolation": "worktree"})
    assert (second.status, second.result, turns_sent(model)) == ("completed", "done", [2, 3, 4])
    (worktree,) = second.json["worktrees"]
    assert worktree["path"] == first.json["worktrees"][0]["path"]
    assert git(repository, "ls-tree", "--name-only", worktree["branch"]).split() == [
        "a",
        "f0",
        "f1",
        "f2",
        "f3",
    ]
    (call,) = second.state.calls
    transcript = second.run.reader.detail(call.record).transcript
    assert (call.continued, sum(entry.role == "tool_call" for entry in transcript)) == (True, 4)


@pytest.mark.needs("posix", "confinement")
async def test_after_a_kill_the_agent_is_told_which_command_was_in_flight(workflows, model):
    os.mkfifo(pipe := workflows.project / "pipe")
    command = Call("shell", {"command": "echo ran >> log; echo started > pipe; sleep 60"})
    model.respond = lambda request: "done" if request.tool_results else Answer(calls=[command])
    write_files(workflows.project, {"flow.js": "return await agent('a')"})
    arguments = [sys.executable, "-m", "mcp_workflows", "run", "flow.js", "--access", "write"]
    with subprocess.Popen(
        arguments, cwd=workflows.project, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as owner:
        run_id = owner.stderr.readline().split()[1].decode().rstrip(".")
        assert pipe.read_text() == "started\n"
        owner.kill()
    pipe.unlink()
    resumed = await workflows.run(resume=run_id)
    assert (resumed.result, turns_sent(model)) == ("done", [0, 1])
    assert "cut off during this call" in model.requests[1].tool_results[0]
    assert (workflows.project / "log").read_text() == "ran\n"


@pytest.mark.parametrize(
    "script",
    [
        "await shell(args); await agent('a', {maxTurns: 2})",
        "await agent('a', {maxTurns: 2}); await shell(args)",
    ],
)
async def test_a_cut_off_call_that_a_write_outdated_starts_afresh_and_is_told_of_its_edits(
    workflows, model, script
):
    model.respond = worker(4)
    first = await workflows.run(script, args="echo 1 > x", access="write")
    model.requests.clear()
    second = await workflows.run(script.replace("2", "9"), resume=first.id, args="echo 2 > x")
    assert (second.status, turns_sent(model)) == ("completed", [0, 1, 2, 3])
    assert "earlier attempt at this task may have left edits" in model.requests[0].first_prompt


async def test_a_call_whose_uncommitted_edits_were_removed_starts_afresh(workflows, model):
    repository = make_repository(workflows.project, {"a": ""})
    model.respond = worker(4, {2: Answer(hold=threading.Event())})
    run = await workflows.start(ONE, args={"isolation": "worktree"}, access="write")
    await model.until(3)
    await run.interrupt()
    git(repository, "worktree", "remove", "--force", *run.state().worktrees)
    model.respond = worker(4)
    outcome = await workflows.run(resume=run.folder.run_id)
    assert outcome.json["worktrees"][0]["changed_files"] == ("f0", "f1", "f2")
    assert any("starts afresh" in warning for warning in outcome.json["warnings"])


async def test_a_later_command_in_the_workspace_does_not_cost_a_worktree_agent_its_turns(workflows, model):
    make_repository(workflows.project, {"a": ""})
    model.respond = lambda request: "done" if "lifted" in request.last_prompt else worker(9)(request)
    script = """const answer = await agent('a', {isolation: 'worktree', maxTurns: 2})
                await shell('true'); return answer"""
    second = await workflows.run(resume=(await workflows.run(script, access="write")).id)
    assert (second.result, second.json["warnings"], turns_sent(model)) == ("done", [], [0, 1, 2])


async def test_a_call_goes_on_with_another_model_when_the_first_ones_quota_is_spent(workflows, model):
    model.respond = worker(3, {1: Answer(error="quota")})
    first = await workflows.run(ONE, access="write")
    workflows.use(model, "anthropic")
    model.respond = worker(3)
    assert (await workflows.run(resume=first.id)).result == "done"
    assert (turns_sent(model), model.requests[-1].api) == ([0, 1, 1, 2], "anthropic")


async def test_a_dry_run_between_two_runs_loses_no_turn(workflows, model):
    model.respond = worker(3, {1: Answer(error="quota")})
    first = await workflows.run(ONE, access="write")
    model.respond = worker(3)
    await workflows.run(resume=(await workflows.run(resume=first.id, dry_run=True)).id)
    assert turns_sent(model) == [0, 1, 1, 2]


@pytest.mark.parametrize("limit", ["maxTurns", "budget"])
async def test_an_agent_near_a_limit_is_told_to_wrap_up_and_the_report_says_so(workflows, model, limit):
    model.respond = lambda request: "half done" if "Wrap up" in request.last_prompt else worker(99)(request)
    limits = {"args": {"maxTurns": 4}} if limit == "maxTurns" else {"budget_tokens": 100}
    first = await workflows.run(ONE, access="write", **limits)
    assert (first.result, len(model.requests)) == ("half done", 4)
    for outcome in (first, await workflows.run(resume=first.id, retry_failed=False)):
        assert outcome.status == "completed_with_errors"
        assert "was told to wrap up" in outcome.report


async def test_a_message_reaches_the_agent_before_its_next_turn_even_across_a_resume(workflows, model):
    model.respond = worker(3, {1: Answer(hold=threading.Event())})
    run = await workflows.start(ONE, access="write")
    await model.until(2)
    await workflows.app.store.find(run.folder.run_id).steer(Steering("message", 1, message="Use tabs."))
    await run.interrupt()
    model.respond = worker(3)
    await workflows.run(resume=run.folder.run_id)
    assert [sum("Use tabs." in text for text in each.user_texts) for each in model.requests] == [0, 0, 1, 1]


async def test_an_operators_lost_call_is_run_again_or_the_report_says_why_not(workflows, model):
    script = "for (const x of 'abc') await agent(x, {operator: 'o', timeoutMs: x === 'b' ? args : 60000})"
    model.respond = lambda request: Answer(
        "done", hold=threading.Event() if request.last_prompt == "b" else None
    )
    first = await workflows.run(script, args=300)
    second = await workflows.run(resume=first.id)
    assert second.json["failures"] == {"timeout": 1}
    assert any("later calls continued its conversation" in warning for warning in second.json["warnings"])

    model.respond = lambda request: (
        Answer(error="overloaded", retry_after=9999) if request.last_prompt == "b" else "ok"
    )
    lost = await workflows.run(script, args=60000)
    model.respond = lambda _: "ok"
    assert (lost.status, (await workflows.run(resume=lost.id)).status) == ("failed", "completed")
    assert model.requests[-1].user_texts == ["a", "b", "c"]


def disk_bytes(folder):
    return sum(
        {
            path.stat().st_ino: path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()
        }.values()
    )


def noise(size):
    """Text that hardly compresses."""
    return os.urandom(size * 3 // 4).hex()[:size]


async def test_an_operators_journal_grows_with_its_text(workflows, model):
    model.respond = lambda _: noise(5000)
    prompts = [noise(5000) for _ in range(100)]
    outcome = await workflows.run("for (const x of args) await agent(x, {operator: 'o'})", args=prompts[:100])
    assert (outcome.status, len(model.requests[-1].user_texts) > 1) == ("completed", True)
    assert disk_bytes(outcome.run.folder.path) < 3_000_000


async def test_so_does_one_of_gated_answers_made_of_short_strings(workflows, model):
    model.respond = lambda _: Answer(value={"items": [noise(100) for _ in range(100)]})
    options = "{operator: 'o', gate: 'true', schema: {type: 'object'}}"
    outcome = await workflows.run(f"for (let i = 0; i < 40; i++) await agent(`${{i}}`, {options})")
    assert outcome.status == "completed"
    assert disk_bytes(outcome.run.folder.path) < 3 * 40 * 100 * 100


async def test_forks_and_resumes_share_one_copy_of_a_conversation(workflows, world):
    async def echo(task, link):
        link.checkpoint("\n".join([task.conversation or "head", json.dumps(task.prompt)]))
        return Reply("done")

    world.run = echo
    script = """await agent(args, {label: 'a'})
                await parallel(Array.from({length: 200}, (_, i) => () => agent(`${i}`, {fork: 'a'})))"""
    text = noise(500_000)
    outcome = await workflows.run(script, args=text)
    for _ in range(10):
        outcome = await workflows.run(resume=outcome.id)
    assert outcome.json["agents"]["replayed"] == 201
    journals = {path.stat().st_ino: path.stat().st_size for path in workflows.app.home.runs.rglob("*.sqlite")}
    assert sum(journals.values()) < 2_500_000
    assert outcome.run.reader.conversation(201) == f'head\n"{text}"\n"199"'


async def test_a_second_resume_that_can_write_is_refused_while_one_is_live(workflows, model):
    first = await workflows.run("await agent('a')", access="write")
    second = await workflows.start("await ask('Go on?')", resume=first.id)
    await until(second, lambda state: state.questions)
    with pytest.raises(Refusal, match=f"{second.folder.run_id}, is still live"):
        await workflows.start(resume=first.id)
    assert (await workflows.run(resume=first.id, access="read")).status == "completed"
    await second.interrupt()
    assert (await workflows.run(resume=first.id)).status == "completed"


async def test_verified_notices_changed_project_instructions(workflows, model):
    model.respond = lambda request: "tabs" if "tabs" in request.system else "spaces"
    write_files(workflows.project, {"AGENTS.md": "Use spaces."})
    first = await workflows.run(ONE)
    assert (await workflows.run(resume=first.id, reuse="verified")).json["agents"]["replayed"] == 1
    write_files(workflows.project, {"AGENTS.md": "Use tabs."})
    second = await workflows.run(resume=first.id, reuse="verified")
    assert (second.result, second.json["misses"]) == ("tabs", {"changed": 1})


async def test_another_clone_reuses_answers_with_cwd_but_not_edits(workflows, model, tmp_path):
    original = make_repository(workflows.project, {"sub/note": "text"})
    git(tmp_path, "clone", "--quiet", str(original), "clone")
    model.respond = lambda request: (
        "ok" if request.after_tool else Answer(calls=[Call("read", {"path": "note"})])
    )
    script = "await agent('a', {workingDir: 'sub', access: 'read'}); await shell('touch made')"
    first = await workflows.run(script, access="write")
    workflows.project = clone = (tmp_path / "clone").resolve()
    in_place = await workflows.run(resume=first.id, from_user=True)
    assert any(f"works in {original}" in warning for warning in in_place.json["warnings"])
    for reuse in ("finished", "verified"):
        moved = await workflows.run(resume=first.id, from_user=True, cwd=".", reuse=reuse)
        assert [call.replayed for call in moved.state.calls] == [True, False]
    assert (len(model.requests), (clone / "made").exists()) == (2, True)
