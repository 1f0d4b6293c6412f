"""A model that its maker has retired is named before it fails, and the manual recommends none."""

import re

import pytest

from mcp_workflows.agents.models import API_NAMES, api_named
from mcp_workflows.agents.providers import locate
from mcp_workflows.agents.requests.retirement import look_up_retirement
from mcp_workflows.cli.doctor.models import check_models
from mcp_workflows.config.settings import Config
from tests.support.manual import PAGES, ROOT

RETIRED = "claude-sonnet-4-5"
MAKERS = {"claude": "anthropic", "gpt": "openai", "gemini": "google"}


@pytest.mark.anyio
async def test_a_run_warns_of_a_retired_model(workflows, server):
    workflows.use(server, "anthropic")
    outcome = await workflows.run("return await agent('a')", model=f"anthropic:{RETIRED}")
    assert (
        f"anthropic:{RETIRED} was retired on 2026-11-30. Use anthropic:claude-sonnet-5-5." in outcome.report
    )


@pytest.mark.anyio
async def test_a_current_model_gets_no_warning(rig, server):
    await rig.run()
    assert rig.link.warnings == []


@pytest.mark.parametrize(
    ("base_url", "model", "status"),
    [(None, RETIRED, "broken"), ("http://127.0.0.1:1", RETIRED, "warning"), (None, "claude-haiku-4-5", "ok")],
)
def test_doctor_finds_a_retired_model(base_url, model, status):
    entry = {"api_key": "made-up", "base_url": base_url}
    config = Config(model="mock", tiers={"deep": f"anthropic:{model}"}, providers={"anthropic": entry})
    (finding,) = [each for each in check_models(config, []) if model in each.message]
    assert finding.status == status


def test_a_cloud_retires_models_on_a_schedule_of_its_own():
    config = Config(providers={"vertex": {"project": "acme"}})
    assert look_up_retirement(locate(f"vertex:{RETIRED}", config)) is None


def test_no_model_that_we_name_is_retired_or_about_to_be():
    files = [*PAGES, *ROOT.glob("mcp_workflows/cli/**/*.py"), *ROOT.glob("saved-workflows/*.*")]
    text = "\n".join(
        [*(file.read_text("utf-8") for file in files), *(api_named(n).example_model for n in API_NAMES)]
    )
    specs = {f"{MAKERS[name[1]]}:{name[0]}" for name in re.finditer(r"\b(claude|gpt|gemini)-[\w.-]*\w", text)}
    assert "anthropic:claude-haiku-4-5" in specs
    assert [found.news for spec in specs if (found := look_up_retirement(locate(spec, Config())))] == []
