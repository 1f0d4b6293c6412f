"""Runs the commands that make a checkout ready, and tells whose fault it is when one fails."""

import signal
from collections.abc import Mapping, Sequence
from functools import partial

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Entry, Link
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.text import head_and_tail
from mcp_workflows.workspace.commands.running import CommandResult, run_command

_OUTPUT_BYTES = 16 * 1024
_KILLED = 128 + getattr(signal, "SIGKILL", 9)


async def run_setup(command: str, scope: Scope, link: Link) -> None:
    """Raises `CallFailure` unless the setup passes."""
    result = await run_step(command, scope, link)
    link.record(Entry("note", f"The setup `{command}` exited with code {result.code}:\n{output_of(result)}"))
    if result.code:
        for denial in result.denials:
            link.denied(denial)
        raise failure_of(f"The setup `{command}`", result)


async def run_step(
    command: str | Sequence[str], scope: Scope, link: Link, env: Mapping[str, str] | None = None
) -> CommandResult:
    with link.busy():
        reaching = partial(link.before_tool, "outside")
        return await run_command(command, scope, env=env, before_reaching=reaching)


def failure_of(what: str, result: CommandResult) -> CallFailure:
    if trouble := machines_trouble(result):
        return CallFailure(Cause.UNJUDGED, f"{what} {trouble}:\n{output_of(result)}")
    return CallFailure(Cause.SETUP, f"{what} failed. It exited with code {result.code}:\n{output_of(result)}")


def machines_trouble(result: CommandResult) -> str | None:
    """Why a command failed, if that says nothing about the files that it ran on."""
    if result.limit:
        return result.limit
    if result.timed_out:
        return "timed out (the limit is command_timeout_seconds in config.toml)"
    if result.denials:
        return f"was not allowed to {result.denials[0].action} (that needs {result.denials[0].setting})"
    return "was killed" if result.code == _KILLED else None


def output_of(result: CommandResult) -> str:
    return head_and_tail(f"{result.stdout}\n{result.stderr}".strip(), _OUTPUT_BYTES)
