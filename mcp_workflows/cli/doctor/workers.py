"""Checks what `[temporal]` names: the server, the git remote and the workers."""

import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import anyio

from mcp_workflows.agents.remote import require_temporal
from mcp_workflows.agents.remote.git_transport import GitTransport, failing_as
from mcp_workflows.agents.remote.messages import checks_queue
from mcp_workflows.agents.remote.version import mismatch, name_in, own_version, version_in
from mcp_workflows.cli.doctor.diagnosis import Diagnosis, broken, fine, warning
from mcp_workflows.config.settings import Temporal
from mcp_workflows.domain.errors import CallFailure, Refusal
from mcp_workflows.domain.text import counted, one_line
from mcp_workflows.workspace.git.running import git
from mcp_workflows.workspace.merging.combining import commit_tree

_FIX = "Correct that, or remove [temporal] from the config."


def check_workers(settings: Temporal) -> Iterator[Diagnosis]:
    yield anyio.run(_check_remote, settings)
    try:
        require_temporal()
        identities = anyio.run(_workers, settings)
    except Refusal as refusal:
        yield broken("temporal", str(refusal), _FIX)
        return
    yield fine("temporal", f"{settings.address}, namespace {settings.namespace}")
    alike = [name_in(each) for each in identities if version_in(each) == own_version()]
    for other in (each for each in identities if version_in(each) != own_version()):
        problem, _, fix = mismatch(version_in(other), own_version()).partition(". ")
        yield broken("workers", f"{one_line(name_in(other), 80)}: {problem}.", fix)
    if alike:
        names = one_line(", ".join(alike), 300)
        yield fine("workers", f"{counted(len(alike), 'worker')} of {own_version()}: {names}")
    elif not identities:
        yield warning(
            "workers",
            f"No worker polls the task queue {settings.task_queue}: none is running, or all are busy.",
            "Start one with: mcp-workflows worker",
        )


async def _workers(settings: Temporal) -> list[str]:
    from temporalio.service import RPCError

    from mcp_workflows.agents.remote.connection import connect, pollers

    client, queue = await connect(settings), settings.task_queue
    try:
        return sorted({*await pollers(client, queue), *await pollers(client, checks_queue(queue))})
    except RPCError as error:
        raise Refusal(f"Temporal at {settings.address} does not list its workers: {error}") from None


async def _check_remote(settings: Temporal) -> Diagnosis:
    """Only a push tells whether the remote is writable, so an empty commit goes there and is deleted."""
    try:
        transport = await GitTransport.reach(settings.git_remote, Path.cwd())
        with tempfile.TemporaryDirectory() as name, failing_as("git_remote takes no push, or no deletion"):
            await git(folder := Path(name), "init", "--quiet", "--template=")
            commit = await commit_tree(folder, await git(folder, "write-tree"), (), "A test by doctor")
            pushed = await transport.push(folder, commit, f"doctor-{uuid.uuid4().hex}")
            await transport.delete(folder, [pushed.ref])
    except (Refusal, CallFailure) as error:
        return broken("git remote", str(error), _FIX)
    return fine("git remote", "It takes pushes under refs/mcp-workflows/.")
