"""Resumes of resumes, and resumes into a workspace that the run itself has changed."""

import threading

import pytest

from mcp_workflows.domain.steering import Steering
from tests.support.model_server import Answer, Call
from tests.support.repository import make_repository, write_files
from tests.support.runs import count, until

pytestmark = pytest.mark.anyio


def read_the_note(request):
    return request.tool_results[0] if request.after_tool else Answer(calls=[Call("read", {"path": "note"})])


@pytest.mark.parametrize("call", ["agent('Read it.')", "shell('cat note')"])
async def test_an_answer_that_verifying_replaced_never_comes_back(workflows, model, call):
    model.respond = read_the_note
    write_files(workflows.project, {"note": "before"})
    first = await workflows.run(f"return await {call}")
    write_files(workflows.project, {"note": "after"})
    second = await workflows.run(resume=first.id, reuse="verified")
    assert "after" in str(second.result)
    for reuse in ("finished", "all"):
        third = await workflows.run(resume=second.id, reuse=reuse)
        assert (third.result, third.json["misses"]) == (second.result, {})


async def test_an_answer_found_outdated_stays_so_when_that_run_is_stopped(workflows, model):
    model.respond = read_the_note
    write_files(workflows.project, {"note": "before"})
    first = await workflows.run("return await agent('Read it.')")
    write_files(workflows.project, {"note": "after"})
    model.respond = lambda _: Answer(hold=threading.Event())
    second = await workflows.start(resume=first.id, reuse="verified")
    await model.until(3)
    await second.steer(Steering("stop"))
    model.respond = read_the_note
    assert "after" in (await workflows.run(resume=second.folder.run_id)).result


async def test_an_edit_is_warned_of_for_as_long_as_answers_from_before_it_are_unverified(workflows, model):
    first = await workflows.run("await agent('a')")
    write_files(workflows.project, {"note": "after"})
    for reuse, warnings in [("finished", 1), ("verified", 0)]:
        second = await workflows.run(resume=first.id, reuse=reuse)
        third = await workflows.run(resume=second.id, reuse="finished")
        assert sum("was edited" in warning for warning in third.json["warnings"]) == warnings


async def test_resuming_a_run_again_names_the_later_run_that_has_more_answers(workflows, world):
    first = await workflows.run("await agent('a')")
    await workflows.run(resume=first.id)
    second = await workflows.run("await agent('a'); await agent('b')", resume=first.id)
    assert second.json["warnings"] == []
    (warning,) = (await workflows.run(resume=first.id)).json["warnings"]
    assert f"already resumed as {second.id}" in warning


async def test_calls_in_a_folder_that_the_run_removed_are_replayed(workflows, world):
    script = """
        await shell('mkdir build')
        const answers = [await shell('pwd', {cwd: 'build'}), await agent('a', {workingDir: 'build'})]
        await shell('rmdir build')
        return answers"""
    first = await workflows.run(script, access="write")
    second = await workflows.run(resume=first.id)
    assert (second.status, second.result, second.json["misses"]) == ("completed", first.result, {})
    assert "not a folder" in (await workflows.run(script.replace("'a'", "'b'"), resume=first.id)).error


async def test_no_agent_is_paid_to_work_in_a_folder_that_is_gone(workflows, world):
    (workflows.project / "sub").mkdir()
    script = "await parallel([() => shell('rmdir sub'), () => agent('a', {workingDir: 'sub'})])"
    outcome = await workflows.run(script, access="write", concurrency=1)
    assert (outcome.json["failures"], world.started) == ({"command": 1}, [])


async def test_a_resume_reports_a_shared_worktree_as_its_last_user_left_it(workflows, model):
    make_repository(workflows.project, {"a": ""})
    slow = threading.Event()
    write = Answer(calls=[Call("write", {"path": "new", "content": "work"})], hold=slow)
    model.respond = lambda request: write if request.last_prompt == "x" and not request.after_tool else "done"
    run = await workflows.start(
        """await agent('read', {label: 'r', isolation: 'worktree'})
           await parallel(['x', 'y'].map(prompt => () => agent(prompt, {fork: 'r'})))""",
        access="write",
    )
    await until(run, lambda state: count(state, "succeeded") == 2)
    slow.set()
    first = await workflows.finish(run)
    assert first.json["worktrees"][0]["changed_files"] == ("new",)
    assert (await workflows.run(resume=first.id)).json["worktrees"] == first.json["worktrees"]


async def test_nested_workflows_that_use_one_label_each_continue_their_own_agent(workflows, model):
    child = "await agent(args, {label: 'a'}); await agent('wait'); await agent(`on ${args}`, {resume: 'a'})"
    write_files(workflows.project, {"child.js": child})
    both_asked = threading.Event()
    model.respond = lambda request: Answer("done", hold=both_asked if request.last_prompt == "wait" else None)
    run = await workflows.start("await parallel(['x', 'y'].map(a => workflow({scriptPath: 'child.js'}, a)))")
    await model.until(4)
    both_asked.set()
    await workflows.finish(run)
    assert sorted(request.user_texts for request in model.requests[4:]) == [["x", "on x"], ["y", "on y"]]
