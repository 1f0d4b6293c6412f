"""The work of `shell()` and `git()`."""

from dataclasses import asdict
from typing import Any

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.options import ShellOptions
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.worktree import WORKING_TREE
from mcp_workflows.engine.call import Call
from mcp_workflows.workspace.commands.git_queries import query_git
from mcp_workflows.workspace.local_place import DryPlace, LocalPlace


class CommandTimeout(CallFailure):
    """A failure, so that it is never replayed, whose output the script gets all the same."""

    def __init__(self, message: str, value: dict[str, Any]) -> None:
        super().__init__(Cause.TIMEOUT, message)
        self.value = value


async def command_value(call: Call, scope: Scope, link: Link) -> dict[str, Any]:
    options, seconds = call.options, scope.command_timeout
    base = call.worktree.base if call.worktree and isinstance(call.place, DryPlace) else None
    if isinstance(base, str) and base not in ("HEAD", WORKING_TREE):
        link.warn(
            f"The forecast rests on commands run in the workspace, not on the base {one_line(base, 80)}."
        )
    if type(options) is ShellOptions:
        assert isinstance(call.place, LocalPlace)
        seconds = options.timeout_ms / 1000 if options.timeout_ms else seconds
        await link.before_tool("command")
        result = await call.place.run_command(call.prompt, scope, link, seconds, options.stdin, options.env)
    else:
        await link.before_tool("git")
        try:
            result = await query_git(call.arguments, scope)
        except Refusal as refusal:
            raise CallFailure(Cause.COMMAND, str(refusal)) from None
    value: dict[str, Any] = {"code": result.code, "stdout": result.stdout, "stderr": result.stderr}
    if result.denials:
        value["denied"] = [asdict(denial) for denial in result.denials]
    if result.timed_out:
        setting = "timeoutMs" if call.function == "shell" else "command_timeout_seconds"
        message = f"The command timed out after {seconds:g} s and was killed. Allow more with {setting}."
        raise CommandTimeout(message, {**value, "stderr": f"{result.stderr}\n{message}".lstrip()})
    return value
