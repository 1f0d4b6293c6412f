"""Installs in a worker's checkout what the user has installed in theirs."""

import tempfile
from dataclasses import replace
from pathlib import Path, PurePosixPath

from mcp_workflows.agents.remote.messages import Environment, Site
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.workspace.commands.sessions import call_session
from mcp_workflows.workspace.programs import find_program
from mcp_workflows.workspace.worktrees.installing.install import Folders, Installer
from mcp_workflows.workspace.worktrees.installing.node import node_installs
from mcp_workflows.workspace.worktrees.installing.planning import vendorings
from mcp_workflows.workspace.worktrees.installing.python import PYTHON, installed_in
from mcp_workflows.workspace.worktrees.setup import run_setup
from mcp_workflows.workspace.worktrees.trials import INSTALLING


async def install(site: Site, scope: Scope, link: Link) -> None:
    """`scope` is at the checkout's top. Raises `CallFailure`, with a cause that blames no work."""
    top = scope.directory
    async with call_session(scope) as inside:
        try:
            await _as_the_user_did(site, Installer(inside, link))
        except CallFailure as failure:
            if not INSTALLING.search(site.setup):
                raise CallFailure(
                    Cause.UNJUDGED,
                    "The project's dependencies could not be installed. Check allowed_hosts and PATH on the "
                    f"worker, or give a `setup` that installs them. {failure.message}",
                ) from None
        if site.setup and (top / site.directory).is_dir():
            await _try_setup(site, inside, link)


async def _try_setup(site: Site, scope: Scope, link: Link) -> None:
    try:
        await run_setup(site.setup, replace(scope, directory=scope.directory / site.directory), link)
    except CallFailure as failure:
        # The work may be what makes the setup pass, and the setup runs again in each worktree.
        if failure.cause is not Cause.SETUP:
            raise


async def _as_the_user_did(site: Site, installer: Installer) -> None:
    top, installed = installer.scope.directory, frozenset(site.project.installed)
    for environment in site.project.environments:
        await _make_environment(environment, installer)
    if INSTALLING.search(site.setup):
        return
    # Compared with a folder that has no manifest, everything is new.
    with tempfile.TemporaryDirectory() as empty:
        wanted = list(vendorings(Path(empty), top, installed))
        if any(Path(name).name == "node_modules" for name in installed):
            wanted += node_installs(Path(empty), top, installed, "")
        for each in wanted:
            await each.run(installer)


async def _make_environment(environment: Environment, installer: Installer) -> None:
    top = installer.scope.directory
    folders, location = Folders(top, top, ""), top / environment.folder
    python, has_uv = (location / PYTHON).as_posix(), bool(find_program("uv"))
    if has_uv and environment.sync:
        beside = Folders(top, top, PurePosixPath(environment.folder).parent.as_posix())
        env = {"UV_PROJECT_ENVIRONMENT": str(location)}
        await installer.run(beside, environment.sync, offline=["--offline"], env=env)
    else:
        await installer.run(folders, [*(["uv"] if has_uv else ["python3", "-m"]), "venv", str(location)])
    there = installed_in(location)
    wanted = [pin for pin in environment.packages if pin.partition("==")[0] not in there.versions]
    wanted += [f"--editable=./{name}" for name in environment.sources if top / name not in there.sources()]
    if wanted and has_uv:
        command = ["uv", "pip", "install", f"--python={python}", "--no-deps", *wanted]
        await installer.run(folders, command, offline=["--offline"])
    elif wanted:
        await installer.run(folders, [python, "-m", "pip", "install", "--retries=1", "--no-deps", *wanted])
