"""The shell tool. The kernel confines the command; this module words what came of it."""

from mcp_workflows.agents.tools.tool import PAGE_CHARS, Context, Parameter, Tool
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import head_and_tail, printable
from mcp_workflows.workspace.commands import CommandResult, run_command

_LIMITS = {
    Access.READ: " It has no network and can write only to $TMPDIR, which lasts one call.",
    Access.WRITE: " It has no network and can write only to the workspace and $TMPDIR, which lasts one call.",
    Access.FULL: "",
}


async def _shell(context: Context, command: str, timeout: int = 0) -> str:
    if not command.strip():
        raise Refusal("The command is empty.")
    most = context.scope.command_timeout
    seconds = min(timeout, most) if timeout > 0 else most
    result = await run_command(command, context.scope, timeout=seconds)
    for denial in result.denials:
        context.denied(denial)
    return outcome(result, seconds, "pipe it through grep, head or sed -n")


def outcome(result: CommandResult, seconds: float, narrow_it: str) -> str:
    """A command's output and how it ended. `narrow_it` says how to get at output that is cut."""
    stdout, stderr = (printable(stream).rstrip() for stream in (result.stdout, result.stderr))
    # Each stream gets what the other leaves, and at least half, so a flood hides no error message.
    out = head_and_tail(stdout, max(PAGE_CHARS - len(stderr), PAGE_CHARS // 2))
    errors = head_and_tail(stderr, max(PAGE_CHARS - len(stdout), PAGE_CHARS // 2))
    parts = [out, errors and f"[stderr]\n{errors}"]
    if (out, errors) != (stdout, stderr):
        parts.append(f"[The output was cut. To see the rest, {narrow_it}.]")
    parts += (f"[Not allowed in this run: {denial.action}]" for denial in result.denials)
    if result.timed_out:
        parts.append(f"[Killed after {seconds:g} s.]")
    elif result.code:
        parts.append(f"[Exit code {result.code}]")
    return "\n".join(filter(None, parts)) or "[No output.]"


def shell_tool(access: Access) -> Tool:
    return Tool(
        "shell",
        "Run a shell command, such as git, in the working directory. Each call starts afresh, with no input."
        + _LIMITS[access],
        {"command": Parameter(str, required=True), "timeout": Parameter(int, "Seconds")},
        _shell,
    )
