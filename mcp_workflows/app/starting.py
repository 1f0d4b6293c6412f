"""Puts a run together: a sandbox with the script compiled, a journal, and the backends."""

from contextlib import suppress
from dataclasses import replace

import anyio

from mcp_workflows.app.backends import MOCK_LIST_LENGTH, RunBackends
from mcp_workflows.domain.backend import SamplingChannel
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.events import Problem, RunStarted
from mcp_workflows.domain.forecast import Forecast
from mcp_workflows.domain.given_answers import GivenAnswers
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.run import Forecaster, Run
from mcp_workflows.reports.markdown import markdown_report
from mcp_workflows.sandbox.pool import SandboxPool
from mcp_workflows.sandbox.sandbox import Sandbox, SandboxFailure
from mcp_workflows.scripts.errors import explain
from mcp_workflows.store.runs import RunStore


async def start_run(
    plan: Plan,
    store: RunStore,
    pool: SandboxPool,
    asked_at: float,
    sampling: SamplingChannel | None = None,
    forecaster: Forecaster | None = None,
    save_as: str | None = None,
    list_length: int = MOCK_LIST_LENGTH,
) -> Run:
    """The caller must have the run `live`."""
    sandbox = await _compiled(plan, pool)
    try:
        if save_as:
            plan.library.save(plan.script, save_as)
            plan = replace(plan, script=replace(plan.script, meta=replace(plan.script.meta, name=save_as)))
        # The store says what is wrong with a folder that cannot be written.
        with suppress(OSError):
            plan.folders.home.close_to_others()
        started = _started(plan)
        inheritance = plan.history.inheritance if plan.history else None
        owned = await anyio.to_thread.run_sync(
            store.create, started, asked_at, plan.script, plan.args, inheritance
        )
    except BaseException:
        await sandbox.close()
        raise
    recorder = Recorder(owned.journal, RunState(started, asked_at))
    backends = RunBackends(plan, recorder.warn, recorder.notice, sampling, list_length)
    if forecaster and backends.given_answers:
        forecaster = _naming_unused(backends.given_answers, recorder, forecaster)
    return Run(plan, owned, recorder, sandbox, backends, markdown_report, forecaster)


def _naming_unused(answers: GivenAnswers, recorder: Recorder, forecaster: Forecaster) -> Forecaster:
    """The forecast is a dry run's last step, when every agent has been asked."""

    async def conclude(state: RunState, error: Problem | None) -> Forecast:
        for warning in answers.unused():
            recorder.warn(warning)
        return await forecaster(state, error)

    return conclude


async def _compiled(plan: Plan, pool: SandboxPool) -> Sandbox:
    script = plan.script
    try:
        sandbox = await pool.take(plan.config)
        try:
            if error := await sandbox.load(0, script.language, script.body):
                raise Refusal(explain(script, error.message, error.line, error.column), error.line)
        except BaseException:
            await sandbox.close()
            raise
    except SandboxFailure as failure:
        raise Refusal(failure.message) from None
    return sandbox


def _started(plan: Plan) -> RunStarted:
    script, history = plan.script, plan.history
    return RunStarted(
        run_id=plan.run_id,
        name=script.name,
        language=script.language,
        dialect=script.dialect,
        phases=script.meta.phases,
        settings=plan.settings,
        choices=plan.choices,
        last_inherited_call=history.last_call if history else 0,
        resumed_from=history.started.run_id if history else None,
        usage_before=plan.usage_before,
        worktrees=plan.earlier.kept,
        bases=plan.bases,
        landings=plan.landings,
    )
