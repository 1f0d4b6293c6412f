"""For a run that did not finish its work: what happened, what is kept, how to go on."""

from dataclasses import dataclass

from mcp_workflows.domain.errors import Cause
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.status import CallStatus, RunStatus
from mcp_workflows.domain.text import counted, one_line
from mcp_workflows.reports.changes.fates import landing_tally
from mcp_workflows.reports.wording import agent_calls

_GO_ON = "To go on from here, resume it:"


@dataclass(frozen=True)
class Ending:
    happened: str
    kept: str
    advice: str
    command: str


def ending(state: RunState) -> Ending | None:
    """None for a run that is live or completed, and for a dry run, whose resume would be the real thing."""
    if state.status.live or state.status is RunStatus.COMPLETED or state.started.settings.dry_run:
        return None
    if state.status is RunStatus.COMPLETED_WITH_ERRORS and not _has_work_to_retry(state):
        return None
    return Ending(_happened(state), _kept(state), _advice(state), _command(state))


def out_of_contact(state: RunState) -> Ending:
    """For a page to show if this is the last that it hears of a live run."""
    return Ending(
        "Contact with the server is lost. If its process has ended, so has the run, unless it was detached.",
        _kept(state),
        "Restart the server in your client and resume the run, or do so in a terminal:",
        _command(state),
    )


def _has_work_to_retry(state: RunState) -> bool:
    """A resume repeats any verdict that was reached, so it would not help rejected work."""
    failed = (call for call in state.calls if call.status in (CallStatus.FAILED, CallStatus.SKIPPED))
    return any(not call.parent or call.serves for call in failed) or any(
        error.cause is Cause.UNJUDGED for error in state.errors
    )


def _happened(state: RunState) -> str:
    why = one_line(state.error.message.partition("\n")[0], 300) if state.error else ""
    if state.status is RunStatus.INTERRUPTED:
        lost = sum(call.status is CallStatus.UNCERTAIN for call in state.calls)
        at_work = f", with {counted(lost, 'call')} at work" if lost else ""
        return f"The process that ran it ended before the run did{at_work}."
    if state.status is RunStatus.STOPPED:
        return why or "The run was stopped before its end."
    if state.status is RunStatus.FAILED:
        return f"The run failed: {why.rstrip('.')}." if why else "The run failed."
    return "The script reached its end, but part of the work is missing or in doubt."


def _kept(state: RunState) -> str:
    agents = agent_calls(state.calls)
    answers = sum(call.status is CallStatus.SUCCEEDED for call in agents)
    begun = sum(
        call.status in (CallStatus.STOPPED, CallStatus.UNCERTAIN) and call.usage.total > 0 for call in agents
    )
    trees = (tree for tree in state.worktrees.values() if not tree.is_target)
    kept = {
        "landed change": landing_tally(state)["landed"],
        "finished answer": answers,
        "partly done call": begun,
        "worktree": sum(bool(tree.kept and tree.changed_files) for tree in trees),
    }
    if listed := ", ".join(counted(count, noun) for noun, count in kept.items() if count):
        return f"Kept, and not paid for again: {listed}."
    return "No agent had answered, so there is nothing to reuse."


def _advice(state: RunState) -> str:
    error = state.error
    if state.status is RunStatus.COMPLETED_WITH_ERRORS:
        return "To try again the calls that did not succeed, resume it:"
    if error and error.cause is Cause.BUDGET:
        return "A resume gets the same budget anew:"
    if state.status is RunStatus.FAILED and error and error.line and not error.cause:
        return f"Mend that, in line {error.line} of the script or in what it works on, and then resume it:"
    return "Mend that, and then resume it:" if state.status is RunStatus.FAILED else _GO_ON


def _command(state: RunState) -> str:
    return f"mcp-workflows run --resume {state.run_id}"
