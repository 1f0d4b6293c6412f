"""Sends each call one of two ways: to a recorded answer, or to the live queue."""

from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.events import CallAsked, CallFinished, CallReplayed
from mcp_workflows.domain.options import AskOptions
from mcp_workflows.domain.run_state import TITLE_CHARS
from mcp_workflows.domain.status import Miss
from mcp_workflows.engine.call import Call
from mcp_workflows.engine.live import LiveCalls
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.replay import Replay
from mcp_workflows.store.history import Record


class Dispatch:
    def __init__(self, plan: Plan, backends: Backends, recorder: Recorder, live: LiveCalls) -> None:
        self.replay = Replay(plan.history.records if plan.history else [], plan.settings, backends)
        self._resumed = plan.history is not None
        self._recorder = recorder
        self._live = live
        self._held: list[Call] = []

    async def place(self, call: Call) -> Record | None:
        """The record that answers the call, or None if it will run."""
        found = await self.replay.match(call) if self._resumed else None
        if isinstance(found, Record):
            assert found.outcome is not None
            self._replayed(call, found, found.outcome)
            return found
        self._asked(call, found)
        self._live.add(call)
        self._held.append(call)
        return None

    def release_live_calls(self) -> None:
        """For when no recorded answer waits, so that all that can be replayed is asked for first."""
        held, self._held = self._held, []
        for call in held:
            self._live.release(call)

    def _asked(self, call: Call, miss: Miss | None) -> None:
        event = CallAsked(call.id, call.function, call.key, call.prompt, call.label, call.phase, call.line)
        event.miss = miss
        if agent := call.agent:
            event.model_asked, event.model, event.effort = (
                call.model_asked,
                agent.route.model,
                agent.route.effort,
            )
            event.continues = agent.parent.record if agent.parent else None
        elif isinstance(call.options, AskOptions):
            event.choices, event.default = call.options.choices, call.options.default
        self._recorder.record(event)

    def _replayed(self, call: Call, record: Record, outcome: CallFinished) -> None:
        worktree = outcome.worktree
        if agent := call.agent:
            agent.record, agent.route = record.call, record.route or agent.route
            if (isolation := agent.isolation) and worktree:
                if record.finished > isolation.replayed_to:
                    isolation.worktree, isolation.replayed_to = worktree, record.finished
                worktree = isolation.worktree
        self._recorder.record(
            CallReplayed(
                call=call.id,
                record=record.call,
                function=call.function,
                title=(call.label or call.prompt)[:TITLE_CHARS],
                phase=call.phase,
                line=call.line,
                status=outcome.status,
                usage=outcome.usage,
                model_asked=call.model_asked,
                model=outcome.model or (record.route.model if record.route else None),
                tool_calls=outcome.tool_calls,
                cause=outcome.cause,
                message=outcome.message,
                worktree=worktree,
            )
        )
