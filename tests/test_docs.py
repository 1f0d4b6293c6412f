"""The manual's examples run, its links lead somewhere, and it names every setting."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from mcp_workflows.config.loading import parse_config
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Cause
from mcp_workflows.server.surface import TOOLS
from tests.support.repository import make_repository

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "mcp_workflows/server/guide.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(languages, but=()):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        if page.stem not in but
        for number, text in enumerate(
            re.findall(rf"(?ms)^```(?:{languages})\n(.*?)^```", page.read_text()), 1
        )
    ]


TOOL_EXAMPLE = pytest.param(re.search(r"(?s)export const meta.*?\n\n", TOOLS[0].description)[0], id="tool")


@pytest.mark.anyio
@pytest.mark.parametrize(
    "script", [*blocks("js|python", but=["saved-workflows", "python", "write-a-script"]), TOOL_EXAMPLE]
)
async def test_a_script_in_the_manual_completes(workflows, script):
    make_repository(workflows.project, {"README.md": "Hello"})
    # The mock model calls no tool, so the server that an example names is never started.
    workflows.configure('[mcp_servers.tracker]\ncommand = "never-started"')
    outcome = await workflows.run(script, model="mock", access="write", args={"files": ["README.md"]})
    assert outcome.status == "completed", outcome
    assert outcome.json["agents"]["total"] > 0


@pytest.mark.parametrize("text", blocks("toml", but=["clients"]))
def test_a_config_in_the_manual_is_valid(text):
    assert parse_config(text, Path("config.toml")) != Config()


def test_the_first_command_of_the_readme_completes(project):
    (project / "README.md").write_text("Hello")
    command = re.search(r"(?m)^bin/mcp-workflows (.*)", PAGES[0].read_text())[1]
    done = subprocess.run(
        [sys.executable, "-m", "mcp_workflows", *shlex.split(command)],
        cwd=project,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.split()[0]) == (0, "completed")
    assert "placeholders" in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_every_setting_and_cause_is_in_the_manual():
    settings, runs = (
        (ROOT / "docs/reference/configuration.md").read_text(),
        (ROOT / "docs/reference/runs.md").read_text(),
    )
    assert [key for key in Config.model_fields if not re.search(rf"[`\[]{key}\b", settings)] == []
    assert [cause for cause in Cause if f"`{cause}`" not in runs] == []
