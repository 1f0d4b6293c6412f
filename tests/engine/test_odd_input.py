"""What scripts and models send by accident: too much, too long or too deep."""

import json

import pytest

from mcp_workflows.domain import limits
from mcp_workflows.domain.backend import Reply

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("text", "says"),
    [("[1e999]", "1e999 is no JSON number"), ("[" * 900 + "]" * 900, "nested too deeply")],
    ids=["huge", "deep"],
)
async def test_a_value_that_no_script_could_take_is_repaired(workflows, world, text, says):
    async def answer(task, link):
        return Reply("[1]" if says in task.prompt else text)

    world.run = answer
    assert (await workflows.run("return await agent('a', {schema: {type: 'array'}})")).result == [1]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("{workingDir: 'x'.repeat(5000)}", "not a usable path"),
        ("Object.fromEntries(Array.from({length: 5000}, (_, i) => ['k' + i, 1]))", "5,000 keys"),
        ("{schema: {description: 'x'.repeat(2e6)}}", "over the limit of 1 MiB"),
        ("{inputs: Array.from({length: 5000}, (_, i) => `${i}`)}", "at most 4096 items"),
    ],
)
async def test_outsize_options_are_refused_by_name(workflows, options, says):
    outcome = await workflows.run(f"await agent('a', {options})", model="mock")
    assert says in outcome.error
    assert len(outcome.error) < 1000


async def test_long_names_are_cut_and_still_work_as_handles(workflows, world):
    script = """
        const name = 'x'.repeat(1e5)
        await agent('a', {label: name, phase: name})
        await agent('b', {resume: name, inputs: [name, name], phase: name})"""
    outcome = await workflows.run(script)
    assert (outcome.status, world.started[1].count("<input ")) == ("completed", 1)
    assert len(json.dumps(outcome.json)) < 2000


async def test_prompts_that_wait_are_limited_and_finished_ones_do_not_count(workflows, world, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_PROMPT_BYTES", 3 * limits.MIB)
    script = "await parallel([1, 2, 3, 4].map(i => () => agent(i + 'x'.repeat(1e6))), {concurrency: args})"
    assert (await workflows.run(script, args=2)).status == "completed"
    (problem,) = (await workflows.run(script, args=4)).state.errors
    assert "over the limit of 3 MiB" in problem.message


async def test_calls_with_the_same_options_keep_their_own_labels_and_answers(workflows, world):
    async def answer(task, link):
        return Reply(task.prompt)

    world.run = answer
    labels = ["a", "b", None, "", 7, 7, "c", None]
    script = "return await parallel(args.map(([label, n]) => () => agent(`p${n}`, {label, phase: 'P'})))"
    calls = [[label, n] for n, label in enumerate(labels)]
    first = await workflows.run(script, args=calls)
    assert [call.title for call in first.state.calls] == ["a", "b", "p2", "p3", "7", "7", "c", "p7"]
    assert first.result == [f"p{n}" for n in range(len(labels))]
    again = await workflows.run(resume=first.id, args=calls[::-1])
    assert (again.result, "8 calls reused" in again.report) == (first.result[::-1], True)
