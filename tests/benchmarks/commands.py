"""What confinement adds to the start of a command."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import anyio

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.commands.sessions import call_session
from tests.benchmarks.figures import Figure, duration
from tests.support.repository import make_repository

SAMPLES = 21


def start():
    """`true` at write access, as a call's first command and as a later one, beside full access"""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        project = make_repository(folder / "project", {})
        scope = Scope(project, (project,), Access.WRITE, scratch=folder / "scratch", caches=folder / "caches")
        first, later, full = anyio.run(_medians, scope)
    yield Figure("A call's first command at `write`", f"{duration(first)}, at `full` {duration(full)}")
    yield Figure("A later command at `write`", duration(later))


async def _medians(scope):
    async def timed(scope):
        began = time.perf_counter()
        assert (await run_command("true", scope)).code == 0
        return time.perf_counter() - began

    async with call_session(scope) as in_call:
        scopes = (scope, in_call, replace(scope, access=Access.FULL))
        samples = [[await timed(each) for each in scopes] for _ in range(SAMPLES + 1)][1:]
    return map(median, zip(*samples, strict=True))
