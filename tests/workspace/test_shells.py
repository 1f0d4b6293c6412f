"""The shell on Windows."""

import os
import sys
from pathlib import Path

import pytest

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.access.paths import readable, writable
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.commands.shells import shell_command, shell_name

pytestmark = [pytest.mark.anyio, pytest.mark.needs("windows")]


@pytest.fixture
def scope(tmp_path):
    return Scope(tmp_path, (tmp_path,), Access.FULL)


@pytest.fixture
def without_git(monkeypatch):
    kept = [folder for folder in os.get_exec_path() if not Path(folder, "git.exe").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join(kept))


async def test_cmd_takes_quotes_input_and_variables(without_git, scope):
    assert shell_name.__wrapped__() == "cmd.exe"
    command = f'"{sys.executable}" -c "print(input(), 1)" && echo %NOTE%&& exit 3'
    result = await run_command(command, scope, stdin="é😀\n", env={"NOTE": "set"})
    assert (result.code, result.stdout.split()) == (3, ["é😀", "1", "set"])


async def test_cmds_own_output_keeps_its_accents(without_git, scope):
    assert (await run_command("echo é", scope)).stdout.strip() == "é"


async def test_a_timeout_ends_the_command(scope):
    result = await run_command([sys.executable, "-c", "import time; time.sleep(100)"], scope, timeout=1)
    assert (result.code, result.timed_out) == (124, True)


@pytest.mark.parametrize("folder", ["cmd", "bin", "mingw64/bin"])
def test_gits_own_bash_is_preferred_to_any_on_path(monkeypatch, tmp_path, folder):
    for file in (f"Git/{folder}/git.exe", "Git/bin/bash.exe", "System32/bash.exe"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    monkeypatch.setenv("PATH", f"{tmp_path / 'System32'};{tmp_path / 'Git' / folder}")
    program, variables = shell_command(r"echo '\\a*'")
    assert (program[0], shell_name.__wrapped__()) == (
        str(tmp_path / "Git/bin/bash.exe"),
        "Git Bash on Windows",
    )
    assert list(variables.values()) == [r"echo '\\a*'"]


@pytest.mark.parametrize("path", [".mcp.json::$DATA", ".mcp.json. ", r".CLAUDE\settings.json"])
def test_other_spellings_of_a_protected_file_are_refused(tmp_path, path):
    scope = Scope(tmp_path, (tmp_path,), Access.WRITE)
    with pytest.raises(Refusal):
        writable(scope, path)
    assert readable(scope, r"src\a.py") == tmp_path / "src/a.py"
