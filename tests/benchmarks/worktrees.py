"""How long worktrees take to be ready, and how much room."""

import asyncio
import functools
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.tasks import all_of
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.worktrees.making import open_worktree, plan_worktree
from mcp_workflows.workspace.worktrees.scopes import enter_worktree
from tests.benchmarks.figures import Figure, duration, quick, small
from tests.support.repository import make_repository, write_files


def ready():
    """16 worktrees of a project with 30,000 dependency files, until each has read one."""
    with tempfile.TemporaryDirectory() as folder:
        tracked = {f"src/{number}.js": "" for number in range(200)}
        project = make_repository(
            Path(folder).resolve() / "project", {".gitignore": "node_modules\n", **tracked}
        )
        write_files(
            project, {f"node_modules/{number // 30}/{number}.js": "x" * 2000 for number in range(30_000)}
        )
        seconds, mounted = asyncio.run(_make(project, "mounts", 16))
        if mounted:
            yield quick("16 worktrees ready, with mounts", seconds, 5000)
            yield small(
                "Their room on disk", _room(project.parent / "mounts", project / ".git/worktrees"), 50
            )
        with mock.patch.dict(os.environ, MCP_WORKFLOWS_NAMESPACES="0"):
            yield Figure(
                "One worktree ready, with copies", duration(asyncio.run(_make(project, "copies", 1))[0])
            )


async def _make(project, way, count):
    async def one(number):
        worktree = await open_worktree(await plan_worktree(project, project.parent, f"{way}/{number}"))
        scope = await enter_worktree(worktree, Scope(project, (project,), Access.WRITE))
        assert (await run_command("cat node_modules/999/29999.js", scope)).stdout == "x" * 2000
        return bool(scope.mounts)

    started = time.perf_counter()
    mounted = await all_of(*(functools.partial(one, number) for number in range(count)))
    return time.perf_counter() - started, all(mounted)


def _room(*folders):
    return sum(path.lstat().st_blocks * 512 for folder in folders for path in folder.rglob("*"))
