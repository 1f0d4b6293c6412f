"""The skill's patterns run, and the manifests describe this very package."""

import json
import re
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from hatchling.builders.wheel import WheelBuilder

from tests.support.repository import make_repository

ROOT = Path(__file__).parent.parent
SKILL = (ROOT / "skills/workflows/SKILL.md").read_text(encoding="utf-8")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
CLAUDE_MANIFEST = "claude-plugin/.claude-plugin/plugin.json"
PATTERNS = dict(re.findall(r"(?ms)^## ([^\n]+)\n(?:(?!^## ).)*?^```js\n(.*?)^```", SKILL))


def manifest(name):
    return json.loads((ROOT / name).read_text(encoding="utf-8"))


def test_the_skill_is_within_the_limits_of_its_format():
    about = yaml.safe_load(SKILL.split("---\n")[1])
    assert about["name"] == "workflows" and len(about["description"]) <= 1024
    assert SKILL.count("\n") < 500
    assert list(PATTERNS) == [
        "Verify adversarially",
        "Loop until dry",
        "Panel",
        "Changes that need each other",
    ]


@pytest.mark.anyio
@pytest.mark.parametrize("title", PATTERNS)
async def test_a_pattern_of_the_skill_completes(workflows, title):
    make_repository(workflows.project, {"a.txt": "a", "b.txt": "b"})
    args = {"files": ["a.txt"], "topic": "x", "paths": ".", "task": "x", "check": "exit 0", "into": "ported"}
    outcome = await workflows.run(PATTERNS[title], model="mock", access="write", args=args)
    # The mock makes up new places for ever, so that search is rightly incomplete.
    assert outcome.status == ("completed_with_errors" if title == "Loop until dry" else "completed"), outcome
    assert outcome.json["agents"]["total"] > 1
    assert not any(outcome.result.get(key) for key in ("unchecked", "missing", "failed", "rejected"))


def test_every_manifest_has_the_packages_version_and_starts_its_own_copy():
    for name in ("plugin.json", CLAUDE_MANIFEST, "gemini-extension.json"):
        assert (manifest(name)["name"], manifest(name)["version"]) == (PROJECT["name"], PROJECT["version"])
    listing = manifest("server.json")
    assert listing["version"] == listing["packages"][0]["version"] == PROJECT["version"]
    for name, folder in {
        "mcp.json": "${PLUGIN_ROOT}",
        CLAUDE_MANIFEST: "${CLAUDE_PLUGIN_ROOT}",
        "gemini-extension.json": "${extensionPath}",
    }.items():
        server = manifest(name)["mcpServers"]["workflows"]
        source = f"{folder}[{','.join(PROJECT['optional-dependencies'])}]"
        assert [server["command"], *server["args"]] == ["uvx", "--from", source, *PROJECT["scripts"]]


@pytest.mark.skipif(sys.platform == "win32", reason="git makes no links there by default")
def test_the_plugin_of_claude_code_has_no_bin_and_builds_the_whole_package():
    [plugin] = manifest(".claude-plugin/marketplace.json")["plugins"]
    folder = ROOT / plugin["source"]
    assert not (folder / "bin").exists()
    assert (folder / "skills/workflows/SKILL.md").is_file()
    own, whole = (
        {file.distribution_path for file in WheelBuilder(str(top)).recurse_included_files()}
        for top in (folder, ROOT)
    )
    assert own == whole
