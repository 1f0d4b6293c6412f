"""A dry run's forecast: the script run on mock answers with lists of several lengths."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import anyio

from mcp_workflows.agents.prices import priced
from mcp_workflows.app.backends import MOCK_LIST_LENGTH
from mcp_workflows.app.starting import start_run
from mcp_workflows.domain.backend import MOCK
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.events import Problem
from mcp_workflows.domain.forecast import CallGroup, Forecast, Scenario
from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.tasks import task_group, to_the_end
from mcp_workflows.domain.usage import Usage
from mcp_workflows.engine.plan import Plan
from mcp_workflows.sandbox.pool import SandboxPool
from mcp_workflows.store.runs import RunStore

_OTHER_LIST_LENGTHS = (0, 5, 10)
_EARLIER_RUNS = 5

# What each call of earlier runs cost, by phase.
Costs = dict[str, list[float]]


async def forecast(plan: Plan, store: RunStore, state: RunState, error: Problem | None) -> Forecast:
    trials = {MOCK_LIST_LENGTH: (state, error)}
    for length in _OTHER_LIST_LENGTHS:
        trial = await _trial(plan, length)
        trials[length] = (trial, trial.error)
    return await anyio.to_thread.run_sync(_summed_up, plan, store, trials)


async def _trial(plan: Plan, list_length: int) -> RunState:
    with TemporaryDirectory(prefix="mcp-workflows-") as folder:
        run = await start_run(
            plan, RunStore(Path(folder)), SandboxPool(), time.time(), list_length=list_length
        )
        async with task_group() as tasks:
            tasks.start_soon(run.live)
            try:
                await run.wait()
            finally:
                await to_the_end(run.interrupt())
        return run.state()


def _summed_up(plan: Plan, store: RunStore, trials: dict[int, tuple[RunState, Problem | None]]) -> Forecast:
    earlier_runs, costs = _earlier_costs(plan, RunStore(store.root))
    scenarios = (_scenario(plan, length, *trials[length], costs) for length in sorted(trials))
    return Forecast(tuple(scenarios), earlier_runs)


def _scenario(plan: Plan, length: int, state: RunState, error: Problem | None, costs: Costs) -> Scenario:
    calls = [call for call in state.calls if call.function == "agent" and not call.replayed]
    groups = Counter((call.phase, call.route or "") for call in calls)
    least = sum((_prompt_cost(call, plan) for call in calls), Usage())
    anywhere = [cost for phase in costs.values() for cost in phase]
    usual = (
        sum(n * fmean(costs.get(phase) or anywhere) for (phase, _), n in groups.items()) if costs else None
    )
    problem = error or next(iter(state.errors), None)
    return Scenario(
        list_length=length,
        groups=tuple(CallGroup(phase, model, count) for (phase, model), count in groups.items()),
        least_usd=least.cost,
        least_tokens=least.total,
        usual_usd=usual,
        error=problem.message if problem else None,
    )


def _prompt_cost(call: CallState, plan: Plan) -> Usage:
    return priced(call.route or MOCK, Usage(input=call.usage.input), plan.config)


def _earlier_costs(plan: Plan, store: RunStore) -> tuple[int, Costs]:
    costs: Costs = defaultdict(list)
    alike = [
        summary["run_id"]
        for summary in store.summaries()
        if summary["name"] == plan.script.name and summary["usage"]["cost_usd"]
    ]
    # Scripts without a name are not runs of one workflow.
    alike = alike[:_EARLIER_RUNS] if plan.script.meta.name or plan.script.path else []
    for run_id in alike:
        with suppress(Refusal):
            for call in store.find(run_id).state().calls:
                if call.function == "agent" and call.status is CallStatus.SUCCEEDED and not call.replayed:
                    costs[call.phase].append(call.usage.usd)
    return len(alike), costs
