"""A gate tests the dependencies that its commit names, and package managers work in a worktree."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mcp_workflows.domain.checks import Revision
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.worktrees.hooks import run_pre_commit_hook
from mcp_workflows.workspace.worktrees.making import open_worktree, plan_worktree, settle_worktree
from mcp_workflows.workspace.worktrees.scopes import enter_worktree
from tests.support.repository import git, make_repository, write_files
from tests.support.trials import commit_beside
from tests.toolchains.registries import publish_for_node, publish_for_python

pytestmark = [pytest.mark.anyio, pytest.mark.toolchains, pytest.mark.timeout(600)]
mounted = pytest.mark.parametrize("way", ["mounts"], indirect=True)

NODE_VERSION = "node -p \"require('tiny')\""
PYTHON_VERSION = "python -c 'import tiny; print(tiny.VERSION)'"


def as_user(folder, command):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def committed(project, command):
    as_user(project, command)
    git(project, "add", "--all")
    git(project, "commit", "--message", "Install")
    return project


def changed_elsewhere(project, command, *, other_stores=False):
    """The commit that `command` gives in a clone. What it downloads is then in the user's stores."""
    clone = project.parent / "clone"
    git(project, "clone", "--quiet", project, clone)
    committed(
        clone,
        f"export HOME=$PWD/../other XDG_CACHE_HOME= XDG_DATA_HOME=; {command}" if other_stores else command,
    )
    git(project, "fetch", "--quiet", clone)
    shutil.rmtree(clone)
    return git(project, "rev-parse", "FETCH_HEAD")


def users_files(project):
    folders = (project / "node_modules", project / ".venv", *Path.home().glob(".[cln]*"))
    files = (file for folder in folders for file in folder.rglob("*") if "mcp-workflows" not in str(file))
    return {file: file.lstat().st_mtime_ns for file in files}


async def in_worktree(bench, project, command):
    worktree = await open_worktree(await plan_worktree(project, bench.parent, "run/fix"))
    result = await run_command(command, await enter_worktree(worktree, bench.scope(project)))
    assert (result.code, result.denials) == (0, ()), result.stdout + result.stderr
    return result.stdout, await settle_worktree(worktree, "Fix")


@pytest.fixture
def node(tmp_path, index, monkeypatch):
    # Root's would lie outside the home folder.
    monkeypatch.setenv("YARN_CACHE_FOLDER", str(Path.home() / ".cache/yarn"))
    publish_for_node(index, "tiny", "1.0.0", "2.0.0")
    write_files(Path.home(), {".npmrc": f"registry={index.url}/\nupdate-notifier=false\naudit=false\n"})

    def make(manager):
        root = {"name": "root", "private": True, "workspaces": ["packages/*"]}
        app = {"name": "app", "version": "1.0.0", "dependencies": {"tiny": "1.0.0"}}
        files = {
            ".gitignore": "node_modules\n.turbo\n",
            "package.json": json.dumps(root),
            "packages/app/package.json": json.dumps({**app, "scripts": {"test": NODE_VERSION}}),
            **({"pnpm-workspace.yaml": "packages: ['packages/*']\n"} if manager == "pnpm" else {}),
            **({".yarnrc": f'registry "{index.url}/"\n'} if manager == "yarn" else {}),
        }
        return committed(make_repository(tmp_path / "shop", files), f"{manager} install")

    return make


@pytest.fixture
def python(tmp_path, index, monkeypatch):
    publish_for_python(index, "tiny", "1.0", "2.0")
    publish_for_python(index, "inner", "1.0")
    publish_for_python(index, "outer", "1.0", requires="inner")
    publish_for_python(index, "tool", "1.0")
    publish_for_python(index, "unused", "1.0")
    for name in ("UV_DEFAULT_INDEX", "PIP_INDEX_URL"):
        monkeypatch.setenv(name, f"{index.url}/simple")

    def make(manager):
        project, files = tmp_path / "shop", {".gitignore": ".venv\n"}
        if manager == "uv":
            files["pyproject.toml"] = (
                '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.11"\n'
                'dependencies = ["outer"]\n'
                '[project.optional-dependencies]\ntest = ["tiny==1.0"]\ndocs = ["tool"]\n'
                '[dependency-groups]\ndev = ["unused"]\nother = ["unused; os_name != \'x\'"]\n'
            )
            return committed(
                make_repository(project, files), "uv sync --no-dev --extra test && uv pip install tool"
            )
        place = ".venv" if manager == "pip" else tmp_path / "outside"
        make_repository(project, {**files, "requirements.txt": "outer\ntiny==1.0  # Pinned\n"})
        as_user(
            project, f"{sys.executable} -m venv {place} && {place}/bin/pip install -r requirements.txt tool"
        )
        monkeypatch.setenv("PATH", f"{project / place}/bin{os.pathsep}{os.environ['PATH']}")
        return project

    return make


@pytest.mark.parametrize("manager", ["npm", "pnpm", "yarn"])
async def test_a_raised_node_pin_comes_from_the_users_store(bench, node, index, manager):
    project = node(manager)
    raised = changed_elsewhere(
        project, f'sed -i \'/tiny/s/y": "1/y": "2/\' packages/app/package.json; {manager} install'
    )
    shutil.rmtree(index.folder)
    before, check = users_files(project), f"cd packages/app; {NODE_VERSION}"
    found = [await bench.output(project, check, commit) for commit in (raised, raised, "main")]
    assert found == ["2.0.0", "2.0.0", "1.0.0"]
    assert sum(f"`{manager} install" in note for note in bench.link.texts("note")) == 1
    assert bench.way == "full" or users_files(project) == before


@mounted
@pytest.mark.parametrize("manager", ["npm", "pnpm"])
async def test_what_no_store_has_needs_an_allowed_host(bench, node, index, manager):
    project = node(manager)
    raised = changed_elsewhere(
        project, f"cd packages/app; {manager} add tiny@2.0.0 --registry {index.url}", other_stores=True
    )
    with pytest.raises(CallFailure, match="allowed_hosts") as failure:
        await bench.output(project, "true", raised)
    assert failure.value.cause is Cause.UNJUDGED
    bench.hosts = (index.url.removeprefix("http://"),)
    assert await bench.output(project, f"cd packages/app; {NODE_VERSION}", raised) == "2.0.0"


@mounted
@pytest.mark.parametrize("manager", ["npm", "pnpm", "uv"])
async def test_a_lock_file_that_was_not_updated_is_the_works_fault(bench, node, python, manager):
    project = python("uv") if manager == "uv" else node(manager)
    manifest = "pyproject.toml" if manager == "uv" else "packages/app/package.json"
    stale = changed_elsewhere(project, f"sed -i -E 's/(tiny[=\": ]+)1/\\12/' {manifest}")
    with pytest.raises(CallFailure, match="did not: update it") as failure:
        await bench.output(project, "true", stale)
    assert failure.value.cause is Cause.SETUP


@mounted
@pytest.mark.parametrize("manager", ["pnpm", "uv"])
async def test_a_checkout_that_lags_behind_its_lock_file_is_not_trusted(bench, node, python, manager):
    project = python("uv") if manager == "uv" else node(manager)
    raising = "uv add --optional test tiny==2.0" if manager == "uv" else "pnpm add --filter app tiny@2.0.0"
    git(project, "merge", changed_elsewhere(project, raising))
    check = f"uv run --locked {PYTHON_VERSION}" if manager == "uv" else f"cd packages/app; {NODE_VERSION}"
    assert (await bench.output(project, check)).startswith("2.0")


@mounted
@pytest.mark.parametrize("manager", ["pnpm", "yarn"])
async def test_a_package_of_the_project_that_was_copied_is_copied_again(bench, node, manager):
    project = node(manager)
    write_files(project, {"own/package.json": '{"name": "own", "version": "1.0.0"}', "own/index.js": ""})
    committed(project, f"npm pkg set dependencies.own=file:own && {manager} install")
    edited = commit_beside(project, {"own/index.js": "console.log('edited')"})
    assert await bench.output(project, "node -e \"require('own')\"", edited) == "edited"


async def test_pnpm_and_turborepo_work_in_a_worktree(bench, node, index):
    project = node("pnpm")
    committed(
        project, """echo '{"tasks": {"test": {}}}' > turbo.json; npm pkg set packageManager=pnpm@$(pnpm -v)"""
    )
    changed_elsewhere(project, "pnpm add --filter app tiny@2.0.0")
    before = users_files(project)
    said, settled = await in_worktree(
        bench, project, "pnpm install && pnpm add --filter app tiny@2.0.0 && turbo test"
    )
    assert "app:test: 2.0.0" in said
    assert settled.changed_files == ("packages/app/package.json", "pnpm-lock.yaml")
    assert not (project / ".turbo").exists()
    assert bench.way == "full" or users_files(project) == before
    assert "app:test: 2.0.0" in await bench.output(project, "turbo test", settled.commit)


@mounted
async def test_a_version_that_uv_lock_lacks_is_the_works_fault(bench, python):
    project = python("uv")
    with pytest.raises(CallFailure, match="did not: update it"):
        await bench.output(project, "true", changed_elsewhere(project, "uv version --frozen 2"))


async def test_uv_follows_a_raised_pin_and_a_removed_package(bench, python, index):
    project = python("uv")
    changed = changed_elsewhere(project, "uv add --optional test tiny==2.0 && uv remove outer")
    shutil.rmtree(index.folder)
    before = users_files(project)
    check = f"uv run --locked {PYTHON_VERSION}; ls .venv/lib/*/site-packages | grep '^[a-z]*.py$'"
    assert (await bench.output(project, check, changed)).split() == ["2.0", "tiny.py", "tool.py"]
    assert (await bench.output(project, check)).split()[:3] == ["1.0", "inner.py", "outer.py"]
    assert bench.way == "full" or users_files(project) == before


@pytest.mark.parametrize("manager", ["pip", "pip outside the project"])
async def test_so_does_pip(bench, python, index, manager):
    project = python(manager)
    bench.hosts = (index.url.removeprefix("http://"),)
    changed = commit_beside(project, {"requirements.txt": "tiny==2.0\n"})
    check = f"{PYTHON_VERSION}; for m in inner outer tool; do python -c \"import $m; print('$m')\"; done"
    assert (await bench.output(project, check, changed)).split() == ["2.0", "tool"]
    assert (await bench.output(project, check)).split() == ["1.0", "inner", "outer", "tool"]


async def test_pre_commit_uses_the_hooks_that_the_user_has_installed(bench, tmp_path):
    hook = "- {id: shout, name: shout, entry: shout.sh, language: script, files: txt$}\n"
    hooks = make_repository(tmp_path / "hooks", {".pre-commit-hooks.yaml": hook})
    write_files(hooks, {"shout.sh": '#!/bin/sh\nsed -i s/quiet/LOUD/ "$@"\n'})
    committed(hooks, "chmod +x shout.sh")
    config = f"repos: [{{repo: {hooks}, rev: {git(hooks, 'rev-parse', 'HEAD')}, hooks: [{{id: shout}}]}}]\n"
    project = make_repository(tmp_path / "shop", {".pre-commit-config.yaml": config, "a.txt": "a\n"})
    as_user(project, "pre-commit install --install-hooks")
    shutil.rmtree(hooks)
    said, _ = await in_worktree(bench, project, "pre-commit run --all-files")
    assert "Passed" in said
    revision = Revision(str(project), commit_beside(project, {"b.txt": "quiet\n"}))
    start = git(project, "rev-parse", "main")
    result = await run_pre_commit_hook(bench.trials, revision, start, bench.scope(project), bench.link)
    assert (result.passed, git(project, "show", f"{result.commit}:b.txt")) == (True, "LOUD")


@pytest.mark.parametrize("way", ["full"], indirect=True)
@pytest.mark.parametrize("named_in", ["variable", "config"])
async def test_a_shared_cargo_folder_passes_no_syntax_error(bench, tmp_path, monkeypatch, named_in):
    if named_in == "variable":
        monkeypatch.setenv("CARGO_TARGET_DIR", str(tmp_path / "shared"))
    else:
        write_files(Path.home(), {".cargo/config.toml": f'[build]\ntarget-dir = "{tmp_path}/shared"\n'})
    files = {"Cargo.toml": '[package]\nname = "app"\nedition = "2021"\n', "src/lib.rs": ""}
    project = make_repository(tmp_path / "shop", files)
    async with bench.checkout(project, commit_beside(project, {"src/lib.rs": "fn ("})) as broken:
        await bench.output(project, "cargo check")
        assert "unclosed delimiter" in (await run_command("cargo check", broken.scope)).stderr
