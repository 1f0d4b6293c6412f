"""A worktree is ready to test, and its tests run its own code."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.worktrees.dependencies import offer_of
from mcp_workflows.workspace.worktrees.making import (
    has_setup,
    note_setup,
    open_worktree,
    plan_worktree,
    settle_worktree,
)
from mcp_workflows.workspace.worktrees.scopes import describe_worktree, enter_worktree
from tests.support.projects import make_environment, node_project, python_project
from tests.support.repository import git, make_repository, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "symlinks", "confinement")]

PRICES = {
    "src/shop/prices.py": "PRICE = 'main'\n",
    "test_prices.py": "import unittest, shop.prices\nclass Test(unittest.TestCase):\n def test(self): pass\n",
}
SHOW_PRICE = "-c 'import shop.prices; print(shop.prices.PRICE)'"


async def enter(project, way, *read_paths):
    # The space is as in the data folder of macOS.
    worktree = await open_worktree(await plan_worktree(project, project.parent / "our data", "run/fix"))
    scope = Scope(project, (project,), Access.FULL if way == "full" else Access.WRITE, read_paths=read_paths)
    scope = await enter_worktree(worktree, scope)
    assert way is None or bool(scope.mounts) == (way == "mounts")
    return worktree, Path(worktree.path), scope


async def output(command, scope):
    result = await run_command(command, scope)
    assert result.code == 0, result.stderr
    return result.stdout.strip()


async def test_an_editable_install_runs_the_worktrees_code(tmp_path, way):
    project = python_project(tmp_path / "project", PRICES)
    worktree, top, scope = await enter(project, way)
    write_files(top, {"src/shop/prices.py": "PRICE = 'mine'\n"})
    for python in (".venv/bin/python", ".venv/bin/python -I", f"{project}/.venv/bin/python"):
        assert await output(f"{python} {SHOW_PRICE}", scope) == "mine"
    await output(".venv/bin/runner", scope)
    write_files(top, {"src/shop/prices.py": "this is not python("})
    assert "SyntaxError" in (await run_command(".venv/bin/runner", scope)).stderr
    settled = await settle_worktree(worktree, "Fix")
    assert (settled.changed_files, settled.note) == (("src/shop/prices.py",), "")


@pytest.mark.parametrize("kind", ["editable", "copy", "namespace copy", "import hook"])
async def test_so_does_an_environment_outside_the_project(tmp_path, way, kind):
    project = python_project(tmp_path / "project", PRICES, tmp_path / "outside", editable="copy" not in kind)
    if kind == "namespace copy":
        next((tmp_path / "outside").glob("lib/*/site-packages/shop/__init__.py")).unlink()
    if kind == "import hook":
        # As setuptools does for a project that has no src folder.
        hook = f"""import sys, importlib.util
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "shop":
            return importlib.util.spec_from_file_location(name, "{project}/src/shop/__init__.py")
sys.meta_path.insert(0, Finder)
"""
        (path_file,) = (tmp_path / "outside").glob("lib/*/site-packages/*.pth")
        write_files(path_file.parent, {path_file.name: "import shop_finder\n", "shop_finder.py": hook})
    _, top, scope = await enter(project, way, tmp_path / "outside")
    command = f"{tmp_path}/outside/bin/python {SHOW_PRICE}"
    write_files(top, {"src/shop/prices.py": "PRICE = 'mine'\n"})
    assert await output(command, scope) == "mine"
    shutil.rmtree(top / "src/shop")
    assert (await run_command(command, scope)).code == 1


async def test_an_environment_in_an_ignored_folder_is_there(tmp_path, way):
    project = python_project(tmp_path / "project", {**PRICES, ".gitignore": ".direnv\n"}, ".direnv/python")
    _, top, scope = await enter(project, way)
    write_files(top, {"src/shop/prices.py": "PRICE = 'mine'\n"})
    assert await output(f".direnv/python/bin/python {SHOW_PRICE}", scope) == "mine"


async def test_the_projects_own_sitecustomize_and_an_active_environment_still_work(
    tmp_path, way, monkeypatch
):
    project = python_project(tmp_path / "project", {**PRICES, "src/sitecustomize.py": "print('main')"})
    monkeypatch.setenv("PATH", f"{project}/.venv/bin{os.pathsep}{os.environ['PATH']}")
    _, top, scope = await enter(project, way)
    write_files(top, {"custom/sitecustomize.py": "print('mine')"})
    code = "import runner; open(runner.__file__, 'w').write('changed')"
    assert await output(f'PYTHONPATH=$PYTHONPATH:$PWD/custom python -c "{code}"', scope) == "mine"
    assert [file.read_bytes() for file in project.glob(".venv/lib/*/*/runner/__init__.py")] == [b""]


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")
async def test_workspace_links_lead_into_the_worktree(tmp_path, way):
    project = node_project(tmp_path / "project", {"packages/shop/index.js": "exports.price = 1"})
    (project / "node_modules/absolute").symlink_to(project / "packages/shop")
    worktree, top, scope = await enter(project, way)
    write_files(top, {"packages/shop/index.js": "exports.price = 4"})
    code = "require('double')(require('shop').price + require('absolute').price)"
    assert await output(f'node -p "{code}"', scope) == "16"
    assert "node_modules" in describe_worktree(worktree, scope)


async def test_writes_to_dependencies_last_and_never_reach_the_main_checkout(tmp_path, way):
    project = make_repository(
        tmp_path / "project", {".gitignore": "node_modules/\n/vendor\n", "web/a.js": ""}
    )
    installed = {f"web/node_modules/{name}": "old\n" for name in ("edited", "deleted", "remade/a", "same")}
    write_files(project, {**installed, "vendor/a": "old\n"})
    worktree, _, scope = await enter(project, way)
    await output(
        "echo new >> vendor/a; cd web/node_modules; echo new >> edited; rm -r deleted remade; "
        "mkdir remade; echo new > remade/b",
        scope,
    )
    # A gate at `full`, or a coding agent, may come next.
    for later in (scope, await enter_worktree(worktree, Scope(project, (project,), Access.FULL))):
        assert (await output("cd web/node_modules; grep -r . | sort", later)).split() == [
            "edited:new",
            "edited:old",
            "remade/b:new",
            "same:old",
        ]
    assert {(project / name).read_bytes() for name in (*installed, "vendor/a")} == {b"old\n"}
    assert not (await settle_worktree(worktree, "Fix")).kept
    assert list(Path(worktree.path).parent.iterdir()) == []


async def test_worktreeinclude_names_more_and_none_of_it_is_committed(tmp_path, way):
    rules = "# Local settings\r\n.env\r\n/data/\r\n*.local\r\n!private.local\r\n"
    ignored = ".env\ndata\n*.local\n*.log\n_version.py\n"
    project = make_repository(
        tmp_path / "project", {".worktreeinclude": rules, ".gitignore": ignored, "src/a": ""}
    )
    wanted = {".env": "1", "src/a [b].local": "2", "src/_version.py": "3", "data/big": "4" * (3 << 20)}
    write_files(
        project,
        {**wanted, "private.local": "", "run.log": "", "draft/node_modules/a": "", "src/target/new.py": ""},
    )
    worktree, top, scope = await enter(project, way)
    assert await output("cat .env src/*.local src/_version.py; head -c1 data/big", scope) == "1234"
    assert not any((top / name).exists() for name in ("private.local", "run.log", "draft", "src/target"))
    write_files(top, {".gitignore": "", ".env": "changed"})
    settled = await settle_worktree(worktree, "Fix")
    assert settled.changed_files == (".gitignore",)
    assert settled.edited_includes == (".env",)
    assert (project / ".env").read_bytes() == b"1"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
async def test_worktreeinclude_may_be_saved_in_any_unicode_encoding(tmp_path, encoding):
    project = make_repository(tmp_path / "project", {"a": ""})
    write_files(project, {"é.local": "1"})
    (project / ".worktreeinclude").write_bytes("é.local\r\n".encode(encoding))
    assert (await offer_of(project)).included == {"é.local"}


async def test_a_link_named_like_a_dependency_opens_nothing_else(tmp_path, way):
    project = make_repository(tmp_path / "project", {".gitignore": "node_modules\n.venv\n"})
    write_files(tmp_path, {"keys/secret": "top secret"})
    make_environment(tmp_path / "outside")
    (project / "node_modules").symlink_to(tmp_path / "keys")
    (project / ".venv").symlink_to(tmp_path / "outside")
    _, top, scope = await enter(project, way)
    assert not os.path.lexists(top / "node_modules")
    await output("touch .venv/new && .venv/bin/python -c 'import runner'", scope)
    assert not (tmp_path / "outside/new").exists()


async def test_a_link_in_place_of_a_layer_is_not_written_through(tmp_path):
    project = make_repository(tmp_path / "project", {".gitignore": "node_modules\n"})
    write_files(project, {"node_modules/a": ""})
    worktree = await open_worktree(await plan_worktree(project, tmp_path / "worktrees", "run/fix"))
    (tmp_path / "other").mkdir()
    Path(worktree.path, "node_modules").rmdir()
    Path(worktree.path, "node_modules").symlink_to(tmp_path / "other")
    await enter_worktree(worktree, Scope(project, (project,), Access.WRITE), own_shell=True)
    assert list((tmp_path / "other").iterdir()) == []


async def test_a_later_build_in_the_main_checkout_does_not_pass_for_the_worktrees(tmp_path, way):
    project = make_repository(tmp_path / "project", {".gitignore": "/target\n", "main.rs": ""})
    write_files(project, {"target/debug/deps/old": ""})
    worktree, top, _ = await enter(project, way)
    os.utime(top / "main.rs", (1, 1))
    write_files(project, {"target/debug/deps/newer": ""})
    scope = await enter_worktree(worktree, Scope(project, (project,), Access.WRITE))
    assert await output("find target -name newer -newer main.rs", scope) == ""


@pytest.mark.parametrize("way", ["copies"], indirect=True)
async def test_without_mounts_the_main_checkouts_code_cannot_be_run(project, way):
    _, _, scope = await enter(project, way)
    assert "Permission denied" in (await run_command(f"sh {project}/src/app.py", scope)).stderr


async def test_with_our_folder_inside_the_project_it_works_by_copies(tmp_path):
    project = python_project(tmp_path / "project", PRICES)
    worktree = await open_worktree(await plan_worktree(project, project / ".ours", "run/fix"))
    scope = await enter_worktree(worktree, Scope(project, (project,), Access.WRITE))
    write_files(Path(worktree.path), {"src/shop/prices.py": "PRICE = 'mine'\n"})
    assert await output(f".venv/bin/python {SHOW_PRICE}", scope) == "mine"


async def test_what_setup_made_is_no_work_and_is_lost_with_the_folder(project):
    worktree, top, scope = await enter(project, None)
    assert not has_setup(worktree)
    await output("touch built.log", scope)
    await output("true", replace(scope, access=Access.READ))
    note_setup(worktree)
    settled = await settle_worktree(worktree, "Fix", keep=True)
    assert (settled.kept, settled.note, has_setup(worktree)) == (True, "", True)
    assert not (await settle_worktree(worktree, "Fix")).kept
    await open_worktree(worktree)
    assert (has_setup(worktree), git(top, "status", "--short", "--ignored")) == (False, "")
