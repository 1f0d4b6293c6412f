"""Checks what runs need from this machine: confinement, git, a folder, and workflows that parse."""

import asyncio
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mcp_workflows.app import App
from mcp_workflows.cli.doctor.diagnosis import Diagnosis, broken, fine, warning
from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.text import counted
from mcp_workflows.sandbox.sandbox import SandboxFailure
from mcp_workflows.scripts.errors import explain
from mcp_workflows.scripts.saved import Saved
from mcp_workflows.workspace.commands import commands_confined
from mcp_workflows.workspace.layers import worker_layers

# The layers that keep a script from files, the network or other programs, and how to get them.
_ISOLATION = {
    "linux": (
        ("landlock", "seccomp"),
        "Use Linux 5.13 or later, on x86-64 or Arm64, with landlock listed in /sys/kernel/security/lsm.",
    ),
    "darwin": (("seatbelt",), "Start mcp-workflows outside any other sandbox."),
}
_ELSEWHERE = (("isolation from files and the network",), "Use Linux or macOS; on Windows, use WSL 2.")


def check_worker() -> Diagnosis:
    layers = asyncio.run(worker_layers())
    expected, fix = _ISOLATION.get(sys.platform, _ELSEWHERE)
    active = f"Active layers: {', '.join(layers) or 'none'}"
    if missing := [layer for layer in expected if layer not in layers]:
        message = f"{active}. Missing: {', '.join(missing)}."
        return warning("worker", message, f"{fix} Until then, run only scripts that you trust.")
    return fine("worker", active)


def check_commands() -> Diagnosis:
    if commands_confined():
        return fine("commands", "Confined at read and write access")
    _, fix = _ISOLATION.get(sys.platform, _ELSEWHERE)
    return warning("commands", "They cannot be confined here, so they are offered only at full access.", fix)


def check_git() -> Diagnosis:
    try:
        version = subprocess.run(["git", "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return warning("git", "git does not start, and worktrees need it.", "Install git and put it on PATH.")
    return fine("git", version.strip())


def check_runs_folder(home: Home) -> Diagnosis:
    try:
        nearest = next(folder for folder in (home.runs, *home.runs.parents) if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        fix = "Make it a folder that you can write to, or set MCP_WORKFLOWS_HOME to one."
        return broken("runs", f"Cannot write to {home.runs}: {error.strerror}.", fix)
    return fine("runs", str(home.runs))


def check_saved_workflows(home: Home, config: Config) -> Iterator[Diagnosis]:
    app = App(home)
    saved = app.library(Path.cwd()).entries()
    errors = {workflow.path: asyncio.run(_first_error(workflow, app)) for workflow in saved}
    for path, error in errors.items():
        if error:
            yield broken("workflows", f"{path}: {error}", "Correct the file, or remove it.")
    sound = sum(not error for error in errors.values())
    yield fine("workflows", f"{counted(sound, 'saved workflow')} without errors")
    for folder in config.extra_dirs:
        if not folder.is_dir():
            yield warning("workflows", f"There is no folder {folder}.", "Correct extra_dirs in config.toml.")


async def _first_error(workflow: Saved, app: App) -> str | None:
    if workflow.script is None:
        return workflow.error
    try:
        errors = [found for found in await app.check(workflow.script) if found.severity == "error"]
    except SandboxFailure as failure:
        return str(failure)
    return explain(workflow.script, errors[0].message, errors[0].line, errors[0].column) if errors else None
