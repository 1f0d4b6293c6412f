"""Dry runs."""

import pytest

from tests.support.model_server import Answer, ModelServer
from tests.support.repository import make_repository

pytestmark = pytest.mark.anyio

SCRIPT = """
export const meta = { name: 'hunt' }
const LIST = { type: 'object', properties: { bugs: { type: 'array', items: { type: 'string' } } } }
const { bugs } = await agent('Find bugs', { schema: LIST, phase: 'Find' })
await parallel(bugs.map(bug => () => agent(`Verify ${bug}`, { phase: 'Verify', tier: 'fast' })))
"""
PRICES = """
tiers.fast = "openai-chat:small"
prices."openai-chat:small" = { input = 1000, output = 0 }
prices."openai-chat:gpt-5.2" = { input = 10000, output = 0 }
"""


async def test_a_forecast_tells_growth_by_phase_and_model_and_learns_costs_from_earlier_runs(workflows):
    workflows.configure(PRICES)
    with ModelServer(lambda request: Answer(value={"bugs": ["a"]}) if request.schema else "real") as server:
        workflows.use(server)
        unseen = await workflows.run(SCRIPT, dry_run=True)
        assert (server.requests, workflows.app.store.run_ids()) == ([], [unseen.id])
        await workflows.run(SCRIPT)
        seen = await workflows.run(SCRIPT, dry_run=True)
    assert (
        "1 / 3 / 6 / 11 agent calls, if the lists that agents return have 0 / 2 / 5 / 10 items"
        in unseen.report
    )
    assert "Find on openai-chat:gpt-5.2: 1\n" in unseen.report
    assert "Verify on openai-chat:small: 0 / 2 / 5 / 10" in unseen.report
    assert "Cost: at least $0.0" in unseen.report
    assert "lower bound" in unseen.report
    assert "Cost: about $1.00 to $2.00, going by what each phase's calls cost in 1 earlier run" in seen.report


async def test_a_dry_run_needs_no_key_and_runs_no_command_gate_worktree_or_question(workflows):
    script = """
        await shell('touch ran')
        await agent('a', { gate: 'touch ran; false', isolation: 'worktree' })
        return await ask('Ship?', { choices: ['yes', 'no'] })"""
    outcome = await workflows.run(script, dry_run=True, access="write", model="anthropic:claude-haiku-4-5")
    assert (outcome.status, outcome.result, list(workflows.project.iterdir())) == ("completed", "yes", [])


async def test_a_dry_run_finds_errors_that_only_some_answers_cause(workflows):
    outcome = await workflows.run(SCRIPT + "return bugs[0].length", dry_run=True)
    assert "With lists of 0 items the script hit an error: TypeError" in outcome.report
    broken = await workflows.run(SCRIPT + "return bugs.no.such", dry_run=True)
    assert (broken.status, broken.json["error"]["line"]) == ("failed", 6)


@pytest.mark.needs("bash", "confinement")
@pytest.mark.parametrize("items", ["shell('ls')", "git(['ls-files'])"])
async def test_a_forecast_counts_the_items_that_a_command_lists(workflows, items):
    make_repository(workflows.project, {f"f{number}": "" for number in range(12)})
    script = f"await pipeline((await {items}).stdout.trim().split('\\n'), f => agent(f), x => agent(x))"
    outcome = await workflows.run(script, dry_run=True, access="write")
    assert {scenario.calls for scenario in outcome.state.forecast.scenarios} == {24}
    assert outcome.json["warnings"] == []


@pytest.mark.needs("bash", "confinement")
async def test_a_forecast_says_what_its_commands_lacked(workflows, monkeypatch):
    make_repository(workflows.project, {"a": ""})
    monkeypatch.setenv("ITEMS", "a,b")
    workflows.configure('pass_env = ["ITEMS"]')
    script = "await worktree('w', {base: 'other'}); await shell('echo $ITEMS', {worktree: 'w'})"
    report = (await workflows.run(script, dry_run=True, access="write")).report
    assert "not on the base other" in report and "run without ITEMS" in report


@pytest.mark.needs("bash", "confinement")
@pytest.mark.parametrize("call", ["shell('touch made && echo x')", "shell('sleep 60', {timeoutMs: 200})"])
async def test_a_command_that_cannot_be_tried_gives_an_empty_answer_and_a_caveat(workflows, call):
    outcome = await workflows.run(f"return await {call}", dry_run=True, access="full", from_user=True)
    assert outcome.result == {"code": 0, "stdout": "", "stderr": "", "truncated": False}
    assert "The forecast rests on an empty answer" in outcome.report
    assert not (workflows.project / "made").exists()
