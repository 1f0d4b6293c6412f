"""No file of a project stands in for a program that the host starts."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mcp_workflows.workspace.programs import find_program, with_safe_search
from tests.platforms.jobs import check_that_reviews_work, run_script

ROOT = Path(__file__).parents[2]
STARTERS = {
    *(
        "Popen",
        "subprocess.run",
        "subprocess.call",
        "check_call",
        "check_output",
        "open_process",
        "run_process",
    ),
    *("create_subprocess_exec", "subprocess_exec", "StdioServerParameters", "execv", "execve", "posix_spawn"),
}
SEARCHERS = {"which", "os.system", "os.popen", "create_subprocess_shell", "subprocess_shell", "getoutput"}
FULL_PATHS = ("find_program(", "sys.executable", "bare_python(")
# These start what another module has found.
GIVEN_A_PATH = {
    "agents/coding/supervisor.py": "agents/coding/__init__.py",
    "agents/coding/billing.py": "agents/coding/__init__.py",
    "agents/coding/acp/read_only.py": "agents/coding/__init__.py",
    "server/handshake.py": "cli/clients/entry.py",
}


def plant(folder, name):
    """A program that leaves a file named `ran` beside itself."""
    folder.mkdir(exist_ok=True)
    if sys.platform == "win32":
        (folder / f"{name}.cmd").write_text('@echo %0 >"%~dp0ran"\n')
        return folder / f"{name}.cmd"
    (folder / name).write_text(f'#!/bin/sh\necho "$0" >"{folder}/ran"\n')
    (folder / name).chmod(0o755)
    return folder / name


def test_only_absolute_folders_of_path_are_searched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plant(tmp_path, "tool")
    nearby, installed = plant(tmp_path / "bin", "tool"), plant(tmp_path / "installed", "tool")
    relative = os.pathsep.join(["", ".", "bin"])

    assert find_program("tool", {"PATH": relative}) is None
    assert find_program("tool", {"PATH": f"{relative}{os.pathsep}{installed.parent}"}) == str(installed)
    assert find_program("bin/tool", {"PATH": ""}) == str(nearby)
    assert find_program("installed", {"PATH": str(tmp_path)}) is None


@pytest.mark.needs("no-wine")  # Its cmd.exe always searches the current folder.
@pytest.mark.parametrize("path", [".", f"{os.pathsep}absent"])
def test_a_launcher_does_not_search_the_current_folder_either(tmp_path, path):
    plant(tmp_path, "tool")
    environment = {**os.environ, "PATH": path}

    def runs(environment):
        subprocess.run("tool", shell=True, cwd=tmp_path, env=environment, capture_output=True)
        return (tmp_path / "ran").exists()

    assert not runs(with_safe_search(environment))
    assert runs(environment)


def test_a_repository_full_of_programs_is_reviewed_without_running_one(place, model):
    for name in ("git", "bash", "sh", "rg", "claude", "node", "python", "python3", "cmd"):
        plant(place.project, name)
    if sys.platform == "win32":
        # Taken for git, it would give no diff.
        shutil.copy(Path(os.environ["SYSTEMROOT"], "System32", "hostname.exe"), place.project / "git.exe")
    (place.project / ".git/info").mkdir(exist_ok=True)
    (place.project / ".git/info/exclude").write_text("*\n")
    place.environment["PATH"] = os.pathsep.join([".", "", place.environment["PATH"]])
    # Whatever this machine has under that name must stay out of the test.
    place.configure('aliases.coder = "claude-code"\n[providers.claude-code]\ncommand = ["planted-claude"]')
    plant(place.project, "planted-claude")

    check_that_reviews_work(place, model)
    run = run_script(place, "return agent('a', {model: 'coder'})")

    assert "'planted-claude' was not found" in run["error"]["message"]
    assert not (place.project / "ran").exists()


def calls_in(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Call):
            name = ast.unparse(node.func)
            yield node, {name, name.rpartition(".")[2]}


def starts_with_text(node):
    while isinstance(node, ast.Starred) or getattr(node, "elts", None):
        node = node.value if isinstance(node, ast.Starred) else node.elts[0]
    return isinstance(node, ast.Constant)


def test_every_program_is_started_by_its_full_path():
    package, faults = ROOT / "mcp_workflows", []
    for file in package.rglob("*.py"):
        name = file.relative_to(package).as_posix()
        finder = (package / GIVEN_A_PATH.get(name, name)).read_text(encoding="utf-8")
        for call, names in calls_in(file):
            by_name = any(map(starts_with_text, call.args[:1])) or "shell=" in ast.unparse(call)
            if names & SEARCHERS or (
                names & STARTERS and (by_name or not any(way in finder for way in FULL_PATHS))
            ):
                faults.append(f"{name}:{call.lineno}")
    assert faults == []
