"""The shell that runs a command given as text. Models write for bash, so that is preferred everywhere."""

import os
import sys
from functools import cache
from pathlib import Path

from mcp_workflows.workspace.programs import find_program


@cache
def shell_name() -> str:
    """As a model should be told it."""
    if sys.platform == "win32":
        return "Git Bash on Windows" if _git_bash() else "cmd.exe"
    return "bash" if find_program("bash") else "sh"


def shell_command(text: str) -> tuple[list[str] | str, dict[str, str]]:
    """What to start, and variables that it needs."""
    if sys.platform != "win32":
        return [find_program("bash") or "/bin/sh", "-c", "--", text], {}
    if bash := _git_bash():
        # Git Bash splits its command line by rules of its own, which lose backslashes and expand patterns.
        return [bash, "-c", 'eval "$MCP_WORKFLOWS_COMMAND"'], {"MCP_WORKFLOWS_COMMAND": text}
    cmd = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "cmd.exe")
    return f'"{cmd}" /d /s /c "{text}"', {}


def _git_bash() -> str | None:
    """Finds Git Bash beside git, as the `bash` on PATH is usually WSL's, which runs on another system."""
    git = find_program("git")
    # Git is in `cmd`, `bin` or `mingw64/bin`. This bash puts the usual small tools on PATH.
    candidates = [above / "bin" / "bash.exe" for above in Path(git).parents[1:3]] if git else []
    return next((str(candidate) for candidate in candidates if candidate.is_file()), None)
