"""Which changes call for an install. tests/toolchains runs the package managers."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_workflows.workspace.worktrees.dependencies import Offer
from mcp_workflows.workspace.worktrees.installing.planning import installs_for
from mcp_workflows.workspace.worktrees.installing.python_manifests import MAIN, needs_of
from tests.support.repository import write_files

LENT = Offer(frozenset({".venv", "node_modules"}))
ROOT = {"workspaces": ["packages/*"], "dependencies": {"a": "1"}}
FILES = {
    "package.json": json.dumps(ROOT),
    "packages/app/package.json": '{"dependencies": {"b": "1"}}',
    "tests/fixture/package.json": '{"dependencies": {"c": "1"}}',
    "pyproject.toml": '[project]\ndependencies = ["a==1"]\n',
    "libs/core/pyproject.toml": '[project]\ndependencies = ["b==1"]\n',
    "requirements-dev.txt": "c==1\n",
}


@pytest.mark.needs("posix")
@pytest.mark.parametrize(
    ("file", "text", "installs"),
    [
        ("package.json", json.dumps({**ROOT, "scripts": {"test": "new"}}), 0),
        ("tests/fixture/package.json", "{}", 0),
        ("pyproject.toml", FILES["pyproject.toml"] + "[tool.ruff]\nfix = true\n", 0),
        ("requirements-dev.txt", "\ufeff# Tools\r\nc==1 \\\r\n  --hash=sha256:0\r\n", 0),
        ("packages/app/package.json", "{}", 1),
        ("package.json", "{", 1),
        ("package-lock.json", "{}", 1),
        ("libs/core/pyproject.toml", '[project]\ndependencies = ["b==2"]\n', 1),
        ("requirements-dev.txt", "c==2\n", 1),
        ("setup.py", "NEEDS = ['d']\nsetup(install_requires=NEEDS)", 1),
        ("setup.cfg", "[options]\ninstall_requires =\n  d\n", 1),
    ],
)
def test_only_a_change_of_dependencies_needs_one(tmp_path, project, file, text, installs):
    origin = json.dumps({"url": (project / "libs/core").as_uri(), "dir_info": {"editable": True}})
    record = ".venv/lib/python3.11/site-packages/core-1.dist-info/direct_url.json"
    write_files(project, {**FILES, ".venv/pyvenv.cfg": "", record: origin})
    write_files(trial := tmp_path.resolve() / "trial", {**FILES, file: text})
    assert len(installs_for(project, trial, LENT, project)) == installs


PIECES = ["[project]\n", "dependencies = ", "[tool]\n", "poetry = ", "[options]\n", "setup(extras_require="]


@given(st.lists(st.text(max_size=5) | st.sampled_from([*PIECES, "['a']", "{", "}", ")", "1", "\n"])))
def test_any_manifest_can_be_read(pieces):
    needs = needs_of(lambda _: "".join(pieces), ["requirements.txt"], [])
    assert not any(entry.startswith("-") for entry in needs.groups.get(MAIN, ()))
