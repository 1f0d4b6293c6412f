"""The wheel holds all that a user needs: it is built, installed, and used far from the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.client import Place, connect
from tests.support.repository import git, make_repository

pytestmark = pytest.mark.anyio

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=CHECKOUT, check=True
    )
    (wheel,) = folder.glob("*.whl")
    venv.create(environment := folder / "environment", symlinks=True)
    uv = [sys.executable, "-m", "uv", "pip", "install", "--no-config", "--no-deps", "--offline"]
    subprocess.run([*uv, "--python", environment, wheel], cwd=folder, check=True)
    # A folder that is named here lends its packages, but not its link to the checkout.
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return environment


@pytest.mark.needs("bash", "confinement")
def test_the_demo_of_an_installed_wheel_gives_a_branch_that_passes_in_a_fresh_clone(
    tmp_path, environment, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    said = subprocess.check_output([environment / "bin/mcp-workflows", "demo"], cwd=tmp_path, text=True)
    assert "its model is SCRIPTED" in said
    [example] = tmp_path.glob("*/example")
    git(tmp_path, "clone", "--branch=green", example, "clone")
    tests = [sys.executable, "-m", "unittest"]
    assert subprocess.run(tests, cwd=example, capture_output=True).returncode == 1
    assert subprocess.run(tests, cwd=tmp_path / "clone", capture_output=True).returncode == 0


async def test_an_installed_wheel_runs_built_ins_of_both_languages_and_serves_the_guide(
    tmp_path, environment
):
    command, place = str(environment / "bin/mcp-workflows"), Place(tmp_path, MCP_WORKFLOWS_MODEL="mock")
    make_repository(place.project, {"a.py": "a = 1\n", "b.py": "b = 2\n"})
    async with connect(place, "auto", command=command) as assistant:
        audit = await assistant.run(name="fan-out-audit")
        assert audit.status == "completed"
        assert "Audit: 2/2 succeeded" in audit
        assert (await assistant.run(name="compose")).status == "completed"
        assert (await assistant.read("workflow://guide")).startswith("# Writing a workflow")
    listed = subprocess.check_output([command, "list", "--json"], cwd=place.project, env=place.environment)
    paths = [Path(entry["path"]) for entry in json.loads(listed)]
    assert {path.name for path in paths} == {
        path.name for path in CHECKOUT.glob("saved-workflows/*.[jp][sy]")
    }
    assert all(path.is_relative_to(environment.resolve()) for path in paths)
