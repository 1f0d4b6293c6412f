"""The manual's examples run, its links lead somewhere, and it names every setting."""

import re
from pathlib import Path

import pytest

from mcp_workflows.config.loading import parse_config
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Cause
from mcp_workflows.server.surface import TOOLS
from tests.support.manual import BLOCKS, PAGES, ROOT, Run, bash, examples
from tests.support.repository import make_repository, write_files

TOOL_EXAMPLE = pytest.param(re.search(r"(?s)export const meta.*?\n\n", TOOLS[0].description)[0], id="tool")


def test_every_block_in_the_manual_is_run_by_some_test():
    assert [f"{block.page}:{block.line}" for block in BLOCKS if block.run is None] == []


@pytest.mark.anyio
@pytest.mark.parametrize("script", [*examples(Run.SCRIPT), TOOL_EXAMPLE])
async def test_a_script_in_the_manual_completes(workflows, script):
    make_repository(workflows.project, {"README.md": "Hello"})
    outcome = await workflows.run(script, model="mock", access="write", args={"files": ["README.md"]})
    assert outcome.status == "completed", outcome
    assert outcome.json["agents"]["total"] > 0


@pytest.mark.needs("bash")
@pytest.mark.parametrize("commands", examples(Run.COMMANDS))
def test_commands_in_the_manual_succeed(project, commands):
    make_repository(project, {"README.md": "Hello"})
    done = bash(commands, project, {"MCP_WORKFLOWS_MODEL": "mock"})
    assert done.returncode == 0, done


@pytest.mark.parametrize("text", examples(Run.CONFIG))
def test_a_config_in_the_manual_is_valid(text):
    assert parse_config(text, Path("config.toml")) != Config()


@pytest.mark.anyio
@pytest.mark.parametrize("text", examples(Run.ANSWERS))
async def test_the_manuals_answers_reach_a_dry_run(workflows, text):
    script = """
        const { files } = await agent('Plan', { label: 'plan', schema: { type: 'object' } })
        return await pipeline(files, file => agent(`Fix ${file}`, { label: `fix:${file}` }))"""
    outcome = await workflows.run(script, dry_run=True, answers=text)
    assert outcome.result == ["Done.", None]


@pytest.mark.anyio
@pytest.mark.parametrize("text", examples(Run.AGENT_TYPE))
async def test_the_manuals_agent_type_is_used_whole(workflows, text):
    write_files(workflows.project, {".agents/agents/reviewer.md": text})
    outcome = await workflows.run("return await agent('Review', { agentType: 'reviewer' })", model="mock")
    assert outcome.status == "completed"
    assert [warning for warning in outcome.json["warnings"] if "reviewer" in warning] == []


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("[ACS]*.md")], ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_every_setting_is_in_the_manual():
    page = (ROOT / "docs/reference/configuration.md").read_text("utf-8")
    assert [key for key in Config.model_fields if not re.search(rf"[`\[]{key}\b", page)] == []


def test_every_cause_is_in_the_manual():
    page = (ROOT / "docs/reference/runs.md").read_text("utf-8")
    assert [cause for cause in Cause if f"`{cause}`" not in page] == []
