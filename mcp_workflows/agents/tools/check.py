"""The tool with which a gated agent tries its gate."""

from mcp_workflows.agents.tools.tool import Context, Tool
from mcp_workflows.domain.backend import AgentTask
from mcp_workflows.domain.checks import Judgement
from mcp_workflows.domain.text import counted

# The description names no command, so that siblings with different gates still share a cached prefix.
_DESCRIPTION = (
    "Run the gate that your work must pass, on your work as it is now. It shows only what you must mend. "
    "Use it in place of running the whole check in the shell: a pass here counts, and is not run again."
)


def check_tools(task: AgentTask) -> list[Tool]:
    """The `check` tool, or no tool for an agent that has no gate to try."""
    if (try_gate := task.try_gate) is None:
        return []

    async def run(_: Context) -> str:
        return _in_words(await try_gate())

    return [Tool("check", _DESCRIPTION, {}, run, effect="command", has_deadline=True)]


def _in_words(judgement: Judgement) -> str:
    if judgement.outcome == "failed":
        return judgement.message
    if judgement.outcome == "unjudged":
        return f"There is no verdict, and your work is not blamed for that. {judgement.message}"
    result, said = judgement.result, "Your work passes the gate."
    if result and result.passed is not None:
        said += f" {counted(result.passed, 'test')} passed."
    if result and result.failures:
        said += f" It tolerates {counted(len(result.failures), 'failure')} that you did not cause."
    return said
