"""A check in a dry run, whose results decide how many calls the forecast counts."""

from collections.abc import Sequence

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.checks import CheckResult
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.quiet_link import quiet_link
from mcp_workflows.workspace.checks.commands import run_commands
from mcp_workflows.workspace.checks.results import Results
from mcp_workflows.workspace.commands.sessions import call_session


async def rehearse(commands: Sequence[str], scope: Scope, seconds: float) -> CheckResult | None:
    """Gives None if the check may have failed only for lack of time or access."""
    try:
        async with call_session(scope) as entered:
            link = quiet_link(lambda _: None)
            results = Results(await run_commands(commands, entered, link, [seconds] * len(commands)))
    except CallFailure:
        return None
    is_unread = any(found.kind == "exit" for command in results.commands for found in command.findings)
    return None if results.was_cut_short or is_unread else results.summary()
