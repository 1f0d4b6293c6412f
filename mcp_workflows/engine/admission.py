"""Holds a request to the run's limits, and gives it its id and its key, before anything is spent."""

from functools import cache

from mcp_workflows.domain import limits
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.engine.call import Call
from mcp_workflows.engine.calls.work import Work
from mcp_workflows.engine.keys import call_key, key_ends
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.workspace.allowed_folders import check_folder


class Admission:
    def __init__(self, plan: Plan, recorder: Recorder) -> None:
        self._plan, self._state = plan, recorder.state
        self._in_keys = cache(plan.in_keys)
        self._recorded = {record.key for record in plan.history.records} if plan.history else set()

    def admit(self, work: Work, phase: str, waiting_bytes: int) -> Call:
        """Raises `Refusal` for a request that may not run. It changes nothing."""
        self._check_count(work)
        agent, request, state = work.agent, work.request, self._state
        end, work_end = key_ends(self._in_keys(work.scope.directory), work.options, agent, work.key_parts())
        key = call_key(work.function, work.key_subject(), end)
        # The launch checked the run's own folder. A recorded call's may have been removed by a later call.
        if work.folder_option and not (work.worktree or key in self._recorded):
            check_folder(work.scope.directory, work.folder_option)
        return Call(
            id=state.started.last_inherited_call + len(state.calls) + 1,
            script=request.script,
            line=request.line,
            function=work.function,
            prompt=work.prompt,
            label=work.label,
            phase=phase,
            scope=work.scope,
            worktree=work.worktree,
            key=key,
            work_key=call_key(work.function, work.key_subject(), work_end) if work_end else key,
            may_write=work.may_write,
            placeholder=self._plan.settings.dry_run or bool(agent and agent.backend.capabilities.placeholder),
            size=_checked_size(work, waiting_bytes),
            agent=agent,
        )

    def _check_count(self, work: Work) -> None:
        agents, most = self._state.agent_calls, self._plan.settings.max_agent_calls
        if work.agent and agents >= most:
            raise Refusal(
                f"The run is at its cap of {most:,} agent calls. "
                "Make fewer, or raise max_agent_calls in the config and resume."
            )
        if not work.agent and len(self._state.calls) - agents >= limits.MAX_OTHER_CALLS:
            raise Refusal(
                f"The run is at its cap of {limits.MAX_OTHER_CALLS:,} calls that are not agents. "
                "Look for a loop that never ends."
            )


def check_options_size(function: str, options: object) -> None:
    """Checks the options' size before they are read, as reading large ones takes long."""
    if len(repr(options)) > limits.MAX_OPTIONS_BYTES:
        raise Refusal(
            f"The options of {function}() are over the limit of "
            f"{limits.MAX_OPTIONS_BYTES // limits.MIB} MiB. Put data in the prompt instead."
        )


def _checked_size(work: Work, waiting_bytes: int) -> int:
    size = len(work.prompt) + len(repr(work.request.options))
    if waiting_bytes + size > limits.MAX_WAITING_PROMPT_BYTES:
        raise Refusal(
            "The prompts of the unfinished calls are over the limit of "
            f"{limits.MAX_WAITING_PROMPT_BYTES // limits.MIB} MiB. "
            "Pass paths in place of contents, or give `parallel` a `concurrency`."
        )
    return size
