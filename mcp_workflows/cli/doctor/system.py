"""Checks what runs need from this machine: git, a folder, and workflows that parse."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import anyio

from mcp_workflows.app import App
from mcp_workflows.cli.doctor.diagnosis import Diagnosis, broken, fine, warning
from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.text import counted
from mcp_workflows.sandbox.sandbox import SandboxFailure
from mcp_workflows.scripts.errors import explain
from mcp_workflows.scripts.saved import Saved
from mcp_workflows.workspace.git.running import GitError, git


def check_git() -> Diagnosis:
    try:
        version = anyio.run(git, Path(Path.cwd().anchor), "--version")
    except GitError:
        return warning(
            "git",
            "git does not start, and worktrees and code reviews need it.",
            "Install git and put it on PATH.",
        )
    return fine("git", version)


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
    errors = {workflow.path: anyio.run(_first_error, workflow, app) for workflow in saved}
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
