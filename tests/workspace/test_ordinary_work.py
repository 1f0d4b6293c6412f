"""The tools that agents use every day really run under confinement."""

import os
import shutil
import sys
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.workspace.commands.running import run_command
from tests.support.repository import git, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("confinement")]

# Looked up before the environment is scrubbed, as CI installs them in folders of its own.
PROGRAMS = {name: shutil.which(name) for name in ("rg", "npm", "node")}


def require(monkeypatch, *names):
    for name in names:
        if PROGRAMS[name] is None:
            pytest.skip(f"{name} is not installed")
        monkeypatch.setenv("PATH", str(Path(PROGRAMS[name]).parent), prepend=os.pathsep)


async def output(command, scope):
    result = await run_command(command, scope)
    assert (result.code, result.stderr, result.denials) == (0, "", ()), result.stdout
    return result.stdout


@pytest.mark.parametrize("linked", [False, True], ids=["checkout", "linked worktree"])
@pytest.mark.parametrize("folder", [".", "src"])
async def test_git_reads_as_it_does_unconfined(tmp_path, project, linked, folder):
    top = tmp_path / "linked" if linked else project
    if linked:
        git(project, "worktree", "add", "--quiet", str(top))
    write_files(top, {"notes.txt": "edited\n", "src/app.py": "x = 2\n", "src/a.log": "", "new/file": ""})
    write_files(Path.home(), {".config/git/ignore": "*.swp\n"})
    (top / "src/app.swp").touch()
    scope = Scope(top / folder, (top / folder,), Access.READ)
    command = "git status --short && git diff && git log --stat && git show HEAD:notes.txt"
    confined = await output(command, scope)
    assert "+x = 2" in confined
    assert confined == await output(command, replace(scope, access=Access.FULL))


async def test_a_sub_folder_does_not_open_the_repositorys_untracked_files(project):
    write_files(project, {".env": "key", "debug.log": "key"})
    result = await run_command("cat ../.env ../debug.log", Scope(project / "src", (project / "src",)))
    assert (result.stdout, len(result.denials)) == ("", 2)


async def test_rg_searches(monkeypatch, reading):
    require(monkeypatch, "rg")
    assert await output("rg hello", reading) == "notes.txt:hello\n"


async def test_the_scratch_folder_takes_any_work_at_read(reading):
    command = """set -e; git clone -q . $TMPDIR/copy; cp -p notes.txt ~; cd $TMPDIR
        tar cf a.tar copy; tar xf a.tar
        echo 'echo ran' > script; chmod +x script; touch -d yesterday script; ./script > /dev/stdout"""
    assert await output(command, reading) == "ran\n"


async def test_pytest_runs_from_a_virtual_environment(project, writing):
    test = """
import asyncio, concurrent.futures, multiprocessing

def test_all(tmp_path):
    (tmp_path / "file").write_text("x")
    asyncio.run(asyncio.sleep(0))
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert pool.submit(abs, -1).result() == 1
"""
    write_files(project, {"test_all.py": test})
    assert "1 passed" in await output("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q", writing)


async def test_the_projects_own_virtual_environment_need_not_be_on_path(monkeypatch, project, reading):
    venv.create(project / ".venv", symlinks=True)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert (
        await output(".venv/bin/python -c 'import ssl, sys; print(sys.version)'", reading)
        == f"{sys.version}\n"
    )


async def test_a_tool_that_is_only_linked_onto_path_runs(monkeypatch, reading):
    home = Path.home()
    tool = home / ".local/share/uv/tools/lint"
    write_files(tool, {"pyvenv.cfg": "", "bin/lint": f"#!/bin/sh\ncat {tool}/lib/rules", "lib/rules": "ok"})
    (tool / "bin/lint").chmod(0o755)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/lint").symlink_to(tool / "bin/lint")
    monkeypatch.setenv("PATH", str(home / ".local/bin"), prepend=os.pathsep)
    assert await output("lint", reading) == "ok"


async def test_npm_test_runs(monkeypatch, project, writing):
    require(monkeypatch, "node", "npm")
    test = "require('node:test')('writes', () => require('fs').writeFileSync('made', 'yes'))"
    write_files(project, {"package.json": '{"scripts": {"test": "node --test"}}', "a.test.js": test})
    await output("npm test", writing)
    assert (project / "made").read_text() == "yes"


async def test_commits_carry_the_users_name_and_need_no_signing_key(project, writing):
    write_files(Path.home(), {".gitconfig": '[user]\nname = "Zoë \\"Z\\" #1"\nemail = z@example.com\n'})
    git(project, "config", "commit.gpgsign", "true")
    await output("git checkout -qb topic && git commit -q --allow-empty -m Work", writing)
    assert git(project, "log", "-1", "--format=%an") == 'Zoë "Z" #1'


async def test_a_new_repository_can_be_started(tmp_path):
    scope = Scope(tmp_path, (tmp_path,), Access.WRITE)
    await output(
        "git init -qb main && git config user.name Me && git commit -q --allow-empty -m Start", scope
    )
    assert git(tmp_path, "log", "--format=%an") == "Me"


async def test_plain_pytest_runs_at_read(project, reading):
    write_files(project, {"test_one.py": "def test_one(cache):\n    cache.set('a/b', 1)\n"})
    said = await output("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q -W error", reading)
    assert "1 passed in" in said


async def test_the_projects_own_programs_are_found_from_a_sub_folder(project, reading):
    for program in (".venv/bin/lint", "node_modules/.bin/bundle"):
        write_files(project, {program: f"#!/bin/sh\necho {program}"})
        (project / program).chmod(0o755)
    said = await output("lint; bundle", replace(reading, directory=project / "src"))
    assert said.split() == [".venv/bin/lint", "node_modules/.bin/bundle"]


@pytest.mark.needs("namespaces")
async def test_terminals_and_process_pools_work_at_read(reading):
    code = """
import multiprocessing, os, pty
pty.spawn(["tty"])
with multiprocessing.get_context("forkserver").Pool(1) as pool:
    print(pool.apply(abs, [-1]), sorted(os.listdir("/dev/pts")))
"""
    pair = os.openpty()
    try:
        assert (await output([sys.executable, "-c", code], reading)).split() == [
            "/dev/pts/0",
            "1",
            "['ptmx']",
        ]
    finally:
        for descriptor in pair:
            os.close(descriptor)
