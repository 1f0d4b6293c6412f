"""What a resume pays for, counted at the model server."""

import shutil
import threading

import pytest

from mcp_workflows.domain.errors import Refusal
from tests.support.model_server import Answer, Call
from tests.support.repository import write_files

pytestmark = pytest.mark.anyio

BAD_REQUEST = Answer(status=400, body={"error": {"message": "No."}})


def failing(*prompts):
    return lambda request: BAD_REQUEST if request.last_prompt in prompts else f"done {request.last_prompt}"


async def live_prompts(model, launching):
    before = len(model.requests)
    outcome = await launching
    return outcome, [request.last_prompt for request in model.requests[before:] if not request.after_tool]


async def test_one_failure_in_the_first_of_five_batches_costs_one_call(workflows, model):
    script = "for (let b = 0; b < 5; b++) await parallel([0, 1, 2, 3].map(i => () => agent(`${b}.${i}`)))"
    model.respond = failing("0.2")
    first = await workflows.run(script)
    assert first.status == "completed_with_errors"
    model.respond = failing()
    second, live = await live_prompts(model, workflows.run(resume=first.id))
    assert (live, second.status) == (["0.2"], "completed")
    assert "19 calls reused" in second.report
    assert "1 ran live: did not succeed before" in second.report
    assert second.json["usage"]["output_tokens"] == 20


async def test_an_edited_fix_runs_the_tests_again_and_so_does_editing_it_back(workflows, model):
    def script(fix):
        return f"await agent('fix {fix}'); return await agent('run tests')"

    def fix(request):
        write = Call("write", {"path": request.first_prompt, "content": ""})
        return Answer(
            "done", calls=[write] if "fix" in request.first_prompt and not request.after_tool else []
        )

    model.respond = fix
    first = await workflows.run(script("A"), access="write")
    second, live = await live_prompts(model, workflows.run(script("B"), resume=first.id))
    assert live == ["fix B", "run tests"]
    assert second.json["misses"] == {"new": 1, "after_write": 1}
    _, live = await live_prompts(model, workflows.run(script("A"), resume=second.id))
    assert live == ["fix A", "run tests"]
    _, live = await live_prompts(model, workflows.run(script("C"), resume=first.id, reuse="all"))
    assert live == ["fix C"]


async def test_verified_reuse_pays_only_for_the_edited_files(workflows, model):
    files = [f"f{number}.txt" for number in range(100)]
    write_files(workflows.project, {name: f"text of {name}" for name in files})
    model.respond = lambda request: (
        request.tool_results[0]
        if request.after_tool
        else Answer(calls=[Call("read", {"path": request.last_prompt})])
    )
    first = await workflows.run("return await pipeline(args, file => agent(file))", args=files)
    write_files(workflows.project, dict.fromkeys(files[40:43], "edited"))
    second, live = await live_prompts(model, workflows.run(resume=first.id, reuse="verified"))
    assert sorted(set(live)) == files[40:43]
    assert [file for file, answer in zip(files, second.result, strict=True) if "edited" in answer] == files[
        40:43
    ]
    assert second.json["misses"] == {"changed": 3}
    unverified, live = await live_prompts(model, workflows.run(resume=first.id, reuse="finished"))
    assert live == []
    assert any("was edited" in warning for warning in unverified.json["warnings"])


async def test_verified_reuse_runs_writers_and_commands_again(workflows, model):
    first = await workflows.run("await agent('w'); await shell('true')", access="write")
    second = await workflows.run(resume=first.id, reuse="verified")
    assert second.json["misses"] == {"unverifiable": 2}


async def test_failures_replay_when_retry_failed_is_off(workflows, model):
    model.respond = failing("a")
    first = await workflows.run("return [await agent('a'), await agent('b')]", access="write")
    model.respond = failing()
    second, live = await live_prompts(model, workflows.run(resume=first.id, retry_failed=False))
    assert (live, second.result, second.status) == ([], [None, "done b"], "completed_with_errors")
    third = await workflows.run(resume=second.id)
    fourth, live = await live_prompts(model, workflows.run(resume=third.id, retry_failed=False))
    assert (live, fourth.result) == ([], ["done a", "done b"])


async def test_labels_phases_timeouts_language_and_the_default_model_leave_keys_alone(workflows, model):
    model.respond = lambda _: Answer(value="text")
    first = await workflows.run("return await agent('a', {label: 'x', schema: {type: 'string', title: 't'}})")
    schema = '{"title": "t", "type": "string"}'
    script = f'return await agent("a", label="y", phase="P", timeout_ms=9000, schema={schema})'
    second, live = await live_prompts(model, workflows.run(script, resume=first.id, model="openai:other"))
    assert (live, second.result) == ([], "text")
    _, live = await live_prompts(model, workflows.run("return await agent('a')", resume=first.id))
    assert live == ["a"]


async def test_a_budget_loop_replays_as_it_ran_and_costs_nothing(workflows, model):
    script = (
        "let n = 0; while (budget.remaining() > 30) await agent(`round ${n++}`); return [n, usage().output]"
    )
    first = await workflows.run(script, budget_tokens=100)
    second, live = await live_prompts(model, workflows.run(resume=first.id))
    assert first.result == second.result == [4, 80]
    assert (live, second.json["usage"]["output_tokens"], second.json["agents"]["replayed"]) == ([], 0, 4)


async def test_mock_answers_never_replay_into_a_real_run(workflows, model):
    for mocked in ({"model": "mock"}, {"dry_run": True}):
        first = await workflows.run("return await agent('a')", **mocked)
        second = await workflows.run(resume=first.id)
        assert (second.result, second.json["misses"]) == ("Answer to: a", {"mock_answer": 1})


async def test_a_dry_run_tells_what_would_be_reused_and_loses_none_of_it(workflows, model):
    first = await workflows.run("await agent('a'); await agent('b')", access="write")
    dry, live = await live_prompts(
        model, workflows.run("await agent('a'); await agent('c')", resume=first.id, dry_run=True)
    )
    assert live == []
    assert "1 call would be reused" in dry.report
    _, live = await live_prompts(model, workflows.run("await agent('a'); await agent('b')", resume=dry.id))
    assert live == []


async def test_a_nested_workflow_replays_too(workflows, model):
    child = 'meta = {"name": "child"}\nreturn await agent(f"child {args}")'
    write_files(workflows.project, {".agents/workflows/child.py": child})
    first = await workflows.run("return await pipeline([1, 2, 3], n => workflow('child', n), r => agent(r))")
    second, live = await live_prompts(model, workflows.run(resume=first.id))
    assert (live, second.result, second.json["agents"]["replayed"]) == ([], first.result, 6)


async def test_a_resume_keeps_the_old_args_and_settings_unless_new_ones_are_given(workflows):
    script = "return [args, usage().limits.concurrency]"
    first = await workflows.run(script, args={"a": 1}, concurrency=3, model="mock")
    assert (await workflows.run(resume=first.id[-6:])).result == [{"a": 1}, 3]
    assert (await workflows.run(resume=first.id, args=0, concurrency=2)).result == [0, 2]


async def test_a_live_or_unknown_run_is_refused(workflows, model):
    model.respond = lambda _: Answer(hold=threading.Event())
    run = await workflows.start("await agent('a')")
    with pytest.raises(Refusal, match="still live"):
        await workflows.start(resume=run.folder.run_id)
    with pytest.raises(Refusal, match="Unknown run"):
        await workflows.start(resume="wf_nothing")


async def test_a_resumed_run_outlives_the_one_that_it_came_from(workflows, model):
    first = await workflows.run("return await agent('a', {label: 'a'})")
    second = await workflows.run(resume=first.id)
    shutil.rmtree(first.run.folder.path)
    third = await workflows.run(
        "await agent('a', {label: 'a'}); await agent('b', {resume: 'a'})", resume=second.id
    )
    assert third.json["agents"]["replayed"] == 1
    assert model.requests[-1].user_texts == ["a", "b"]
