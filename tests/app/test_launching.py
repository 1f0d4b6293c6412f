"""What a launch may ask for, and who may ask for more."""

import pytest

from mcp_workflows.domain.errors import Refusal
from tests.support.model_server import ModelServer
from tests.support.repository import write_files

pytestmark = pytest.mark.anyio

LIMITS = "return [usage().limits.concurrency, budget.total]"


async def test_a_tool_call_cannot_raise_a_budget_or_the_slots_but_a_flag_can(workflows):
    workflows.configure('model = "mock"\nbudget_tokens = "1k"\nbudget_usd = 2\nconcurrency = 4')
    more = {"budget_tokens": 5000, "budget_usd": "off", "concurrency": 8}
    held = await workflows.run(LIMITS, **more)
    assert (held.result, held.state.started.settings.budget_usd, len(held.json["warnings"])) == (
        [4, 1000],
        2,
        3,
    )
    own = await workflows.run(LIMITS, from_user=True, **more)
    assert (own.result, own.state.started.settings.budget_usd) == ([8, 5000], None)
    assert (await workflows.run(resume=own.id)).result == [4, 1000]


@pytest.mark.parametrize(
    ("asked", "setting"), [({"access": "full"}, "max_access"), ({"web": True}, "allow_web")]
)
async def test_only_the_user_can_pass_a_ceiling_whatever_the_project_says(workflows, asked, setting):
    workflows.configure('model = "mock"\nallow_web = false')
    raised = 'max_access = "full"\nallow_web = true'
    write_files(workflows.project, dict.fromkeys(["config.toml", ".mcp-workflows/config.toml"], raised))
    with pytest.raises(Refusal, match=setting):
        await workflows.start("return 1", **asked)
    own = await workflows.run("return 1", from_user=True, **asked)
    with pytest.raises(Refusal, match=setting):
        await workflows.start(resume=own.id)


@pytest.mark.parametrize(
    ("meta", "says"),
    [("access: 'write'", "--access write"), ("web: true", "--web"), ("args: {required: ['files']}", "files")],
)
async def test_what_meta_needs_is_checked_before_anything_is_stored(workflows, meta, says):
    with pytest.raises(Refusal, match=says):
        await workflows.start(f"export const meta = {{{meta}}}\nawait agent('a')", args={}, model="mock")
    assert workflows.app.store.run_ids() == []


async def test_a_key_that_happens_to_be_there_is_not_spent(workflows, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    with pytest.raises(Refusal, match="mcp-workflows config set model"):
        await workflows.start("await agent('a')")


async def test_tiers_reach_the_provider_and_the_record_shows_both_names(workflows):
    workflows.configure('[tiers]\ndeep = { model = "anthropic:claude-opus-5-5", effort = "high" }')
    with ModelServer() as server:
        workflows.use(server, "anthropic")
        outcome = await workflows.run("await agent('a', {model: 'opus'})")
        on_mock = await workflows.run("await agent('a', {model: 'opus'})", model="mock")
    (request,) = server.requests
    assert (request.model, bool(request.effort)) == ("claude-opus-5-5", True)
    assert "opus → " in outcome.report
    assert "claude-opus-5-5" in outcome.state.calls[0].model
    assert on_mock.state.calls[0].model == "mock"


async def test_another_workspace_can_be_used_once_the_config_names_it(workflows, tmp_path):
    (other := tmp_path / "other").mkdir()
    with pytest.raises(Refusal, match="workspaces"):
        await workflows.start("return 1", model="mock", cwd=str(other))
    workflows.configure(f"workspaces = ['{other}']")
    outcome = await workflows.run("return (await shell('pwd')).stdout", model="mock", cwd=str(other))
    assert outcome.result == f"{other.resolve()}\n"


async def test_an_agent_cannot_start_a_workflow(workflows, monkeypatch):
    monkeypatch.setenv("MCP_WORKFLOWS_INSIDE_AGENT", "1")
    with pytest.raises(Refusal, match="cannot start workflows"):
        await workflows.start("return 1", model="mock")


async def test_what_a_tool_call_was_denied_is_not_granted_when_the_user_resumes_its_run(workflows):
    first = await workflows.run("return 1", model="mock", budget_usd="off", concurrency=999, budget_tokens=5)
    settings = (await workflows.run(resume=first.id, from_user=True)).state.started.settings
    assert (settings.budget_usd, settings.concurrency, settings.budget_tokens) == (25, 16, 5)
