"""The git tool, for agents without a shell. It is safe even where commands cannot be confined."""

import anyio

from mcp_workflows.agents.tools.shell import outcome
from mcp_workflows.agents.tools.tool import OTHER_TYPE, Context, Parameter, Tool
from mcp_workflows.domain.access import Denial
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.access.layers import commands_confined
from mcp_workflows.workspace.access.paths import NEEDS_FULL
from mcp_workflows.workspace.commands.git_queries import GIT_COMMANDS, GitRefusal, query_git, repository_top


async def _git(context: Context, args: list[str]) -> str:
    if await anyio.to_thread.run_sync(repository_top, context.scope.directory) is None:
        raise Refusal("The working directory is not in a git repository.")
    try:
        result = await query_git(args[1:] if args[:1] == ["git"] else args, context.scope)
    except GitRefusal as refusal:
        context.denied(Denial(refusal.action, OTHER_TYPE if commands_confined() else NEEDS_FULL))
        raise
    return outcome(result, context.scope.command_timeout, "name fewer commits or paths")


GIT = Tool(
    "git",
    f"Run a git command that only reads: {', '.join(GIT_COMMANDS)}.",
    {"args": Parameter(list, 'Such as ["diff", "--stat", "main...HEAD"]', required=True)},
    _git,
    effect="git",
    kind="read",
    has_deadline=True,
)
