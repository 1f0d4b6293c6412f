"""Runs one command within a scope. Below `full` access it is confined by the kernel or does not run.

However it ends, by itself, by timeout, by cancellation or with this process, nothing of it lives on.
"""

import asyncio
import logging
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from mcp_workflows.domain.access import Access, Denial, Scope
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.workspace import packed_refs, protected
from mcp_workflows.workspace.command_grants import grants_of, untracked_around
from mcp_workflows.workspace.denials import denials_in
from mcp_workflows.workspace.environment import UNATTENDED, furnish, users_git_settings
from mcp_workflows.workspace.git import inherited_environment
from mcp_workflows.workspace.paths import real
from mcp_workflows.workspace.supervised import Ending, run_supervised

_MAX_NAMED_FILES = 10
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CommandResult:
    # 128 + N after signal N, and 124 after a timeout.
    code: int
    stdout: str
    stderr: str
    timed_out: bool = False
    denials: tuple[Denial, ...] = ()
    # It connected through a grant, or could have used the machine's loopback.
    reached_host: bool = False


def commands_confined() -> bool:
    """Can this system confine commands at `read` and `write` access?"""
    if sys.platform == "linux":
        from sandbox_worker.confinement.command.linux import can_confine
    else:
        from sandbox_worker.confinement.command.macos import can_confine
    return can_confine()


async def run_command(
    command: str | Sequence[str],
    scope: Scope,
    *,
    timeout: float | None = None,
    stdin: str | None = None,
    env: Mapping[str, str] | None = None,
) -> CommandResult:
    """A string goes to the shell. A non-zero code or a timeout is a result, not an error."""
    program = _program(command)
    seconds = scope.command_timeout if timeout is None else timeout
    if scope.access is Access.FULL:
        environment = {**inherited_environment(), **UNATTENDED}
        return _result(await run_supervised(program, scope.directory, environment, seconds))
    if not commands_confined():
        raise CallFailure(
            Cause.COMMAND,
            f'This system cannot confine a command to "{scope.access}" access, so commands run only at '
            '"full". Confinement needs macOS, or Linux 5.13 or later with Landlock enabled.',
        )
    if scope.access is Access.READ:
        return await _run_confined(program, scope, seconds)
    before = await asyncio.to_thread(protected.snapshot, scope)
    try:
        result = await _run_confined(program, scope, seconds)
    except asyncio.CancelledError:
        if complaint := await to_the_end(asyncio.to_thread(_complaint, before, scope)):
            _logger.warning(complaint)
        raise
    except CallFailure:
        # A command can pretend that it never started.
        await _check_protected(before, scope)
        raise
    await _check_protected(before, scope)
    return result


def _program(command: str | Sequence[str]) -> str | list[str]:
    if not isinstance(command, str):
        if not command:
            raise CallFailure(Cause.COMMAND, "The command is empty.")
        return list(map(str, command))
    if sys.platform == "win32":
        return command
    # Models write for bash.
    return [shutil.which("bash") or "/bin/sh", "-c", "--", command]


async def _run_confined(program: str | list[str], scope: Scope, seconds: float) -> CommandResult:
    git_settings = await users_git_settings(scope.directory)
    untracked = await untracked_around(scope)
    try:
        folder = tempfile.TemporaryDirectory(prefix="mcp-workflows-", ignore_cleanup_errors=True)
        try:
            scratch = real(folder.name)
            environment = await to_the_end(asyncio.to_thread(furnish, scratch, git_settings))
            reach = await asyncio.to_thread(grants_of, scope, scratch, untracked)
            kinds = {"list": reach.listable, "read": reach.readable, "write": reach.writable}
            grants = {kind: list(map(str, paths)) for kind, paths in kinds.items()}
            ending = await run_supervised(program, scope.directory, environment, seconds, grants, scratch)
        finally:
            await to_the_end(asyncio.to_thread(folder.cleanup))
            packed_refs.clear_finished_picks(scope)
    except OSError as error:
        raise CallFailure(
            Cause.COMMAND, f"The command's scratch folder could not be made: {error}"
        ) from error
    # What a successful command prints is its answer, and may merely quote an error.
    has_errors = ending.code != 0 or "2>&1" in program[-1]
    output = f"{ending.stderr}\n{ending.stdout}" if has_errors else ending.stderr
    if scope.command_write_paths and packed_refs.LOCK_NAME in output:
        ending = replace(ending, stderr=ending.stderr + packed_refs.EXPLANATION)
        output = "\n".join(line for line in output.splitlines() if packed_refs.LOCK_NAME not in line)
    return _result(
        ending, await asyncio.to_thread(denials_in, output, ending.code, scope, reach) if output else ()
    )


def _result(ending: Ending, denials: tuple[Denial, ...] = ()) -> CommandResult:
    return CommandResult(ending.code, ending.stdout, ending.stderr, ending.timed_out, denials)


async def _check_protected(before: protected.Snapshot, scope: Scope) -> None:
    if complaint := await asyncio.to_thread(_complaint, before, scope):
        raise CallFailure(Cause.PROTECTED, complaint)


def _complaint(before: protected.Snapshot, scope: Scope) -> str | None:
    changed = protected.changed_since(before, scope)
    if not changed:
        return None
    names = ", ".join(map(str, changed[:_MAX_NAMED_FILES]))
    more = f" and {len(changed) - _MAX_NAMED_FILES} more" if len(changed) > _MAX_NAMED_FILES else ""
    return (
        f"Protected files changed while a command ran: {names}{more}. They can make git or an assistant run "
        'code, and the change was not undone, so check them. Only access "full" may change them.'
    )
