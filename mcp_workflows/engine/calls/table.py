"""The kind of call behind each script function."""

from mcp_workflows.engine.calls.agent import AgentWork
from mcp_workflows.engine.calls.ask import AskWork
from mcp_workflows.engine.calls.change import ChangeWork
from mcp_workflows.engine.calls.check import CheckWork
from mcp_workflows.engine.calls.command import GitWork, ShellWork
from mcp_workflows.engine.calls.merge import MergeWork
from mcp_workflows.engine.calls.read import ReadWork
from mcp_workflows.engine.calls.work import Work
from mcp_workflows.engine.calls.worktree import WorktreeWork

KINDS: dict[str, type[Work]] = {
    kind.function: kind
    for kind in (
        AgentWork,
        ShellWork,
        CheckWork,
        GitWork,
        ReadWork,
        AskWork,
        WorktreeWork,
        MergeWork,
        ChangeWork,
    )
}
