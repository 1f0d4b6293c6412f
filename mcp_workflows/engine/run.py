"""A run's life in the process that owns it. However it ends, the end is recorded and nothing is left."""

import json
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio

from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.errors import FATAL_CAUSES, Cause, Refusal
from mcp_workflows.domain.events import Forecasted, Paused, Problem, RunEnded
from mcp_workflows.domain.forecast import Forecast
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.status import CallStatus, RunStatus
from mcp_workflows.domain.steering import Steering, checked, listeners
from mcp_workflows.domain.tasks import CleanUp, first_of, task_group
from mcp_workflows.domain.watchdog import TICK_SECONDS
from mcp_workflows.engine.dispatcher import Dispatcher
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.scheduler import Scheduler
from mcp_workflows.engine.script_driver import ScriptDriver, ScriptFailure
from mcp_workflows.engine.turns.shared import Shared
from mcp_workflows.engine.worktrees.ending import check_claims, tidy
from mcp_workflows.sandbox.sandbox import Sandbox, SandboxFailure
from mcp_workflows.store.folder import write_whole
from mcp_workflows.store.runs import POLL_SECONDS, OwnedRun, StoredRun, cache_summary

logger = logging.getLogger(__name__)

# Requests in flight when a key, quota or budget gives out are paid for, so they get a moment to arrive.
_GRACE_SECONDS = 2
# When it is the budget, nothing is wrong with them, and they get longer.
_BUDGET_GRACE_SECONDS = 60
# For its calls to hang up, when the process must exit.
_HURRIED_SECONDS = 0.15

Forecaster = Callable[[RunState, Problem | None], Awaitable[Forecast]]


class Run(StoredRun):
    """A run that this process owns. `live` holds every task of it, and returns when all have ended."""

    def __init__(
        self,
        plan: Plan,
        owned: OwnedRun,
        recorder: Recorder,
        sandbox: Sandbox,
        backends: Backends,
        report: Callable[[StoredRun], str],
        forecaster: Forecaster | None = None,
    ) -> None:
        """The sandbox has the script loaded; the run closes it, and the backends."""
        super().__init__(owned.folder)
        self._owned = owned
        self._sandbox = sandbox
        self._backends = backends
        self._report = report
        self._forecaster = forecaster
        self._recorder = recorder
        shared = Shared.of(plan, recorder)
        self._worktrees, self._scheduler = shared.worktrees, Scheduler(shared)
        dispatcher = Dispatcher(shared, backends, self._scheduler)
        self._driver = ScriptDriver(plan, sandbox, recorder, dispatcher, self._scheduler)
        self._ending: RunEnded | None = None
        self._decided, self._ended, self._closed = anyio.Event(), anyio.Event(), anyio.Event()
        self._hurried, self._impatient = anyio.Event(), anyio.Event()
        owned.journal.on_commit = self._check_journal
        for warning in plan.warnings:
            self._recorder.warn(warning)

    @property
    def recorded_whole(self) -> bool:
        return self._owned.journal.complete

    def state(self) -> RunState:
        return self._recorder.state

    def is_live(self) -> bool:
        return self.state().status.live

    async def wait(self, seconds: float | None = None) -> None:
        with anyio.move_on_after(seconds):
            await self._ended.wait()

    async def closed(self) -> None:
        """Returns when the run has ended and has let go of its journal, its lock and its backends."""
        await self._closed.wait()

    async def steer(self, steering: Steering) -> None:
        self._obey(checked(steering, self.state()))
        if steering.action == "stop":
            await self.wait(10)
        else:
            # Lets a cancelled call finish, so that the reply shows it.
            await self.wait(POLL_SECONDS)

    async def interrupt(self) -> None:
        """For a process that must exit now. The run can be resumed."""
        self._hurried.set()
        self._impatient.set()
        self._end(RunEnded(RunStatus.INTERRUPTED))
        await self.closed()

    def _obey(self, steering: Steering) -> None:
        logger.info("Told to %s.", steering.action)
        if steering.action == "stop":
            self._impatient.set()
        if self._ending:
            return
        state = self.state()
        call = state.started.last_inherited_call + (steering.agent or 0)
        if steering.action == "stop":
            self._end(RunEnded(RunStatus.STOPPED))
        elif steering.action == "skip":
            self._scheduler.stop_call(call, CallStatus.SKIPPED)
        elif steering.action == "retry":
            # For a change or a merge, what can be stuck is the step that it is at.
            steps = [
                each.number for each in state.calls if each.parent == steering.agent and each.status.open
            ]
            for number in steps or [steering.agent or 0]:
                self._scheduler.stop_call(state.started.last_inherited_call + number, CallStatus.RUNNING)
        elif steering.message is not None:
            for listener in listeners(steering, state):
                self._scheduler.tell(state.started.last_inherited_call + listener.number, steering.message)
        elif steering.answer is not None:
            self._scheduler.stop_call(call, CallStatus.SUCCEEDED, steering.answer)
        elif (paused := steering.action == "pause") != (state.status is RunStatus.PAUSED):
            self._recorder.record(Paused(paused))
            self._scheduler.pause(paused=paused)

    async def _keep_watch(self) -> None:
        """The run's one timer: for stalls, for its journal, and for steering from other processes."""
        limit = self.state().started.settings.timeout_seconds
        while True:
            with anyio.move_on_after(TICK_SECONDS):
                await self._ended.wait()
            if self._ended.is_set():
                return
            self._scheduler.tick()
            self._owned.journal.check_present()
            self.folder.follow_steering(self._obey_another_process)
            if limit and self.state().elapsed > limit:
                self._end(
                    RunEnded(RunStatus.STOPPED, Problem(f"The run reached its --timeout of {limit:g} s."))
                )

    def _obey_another_process(self, steering: Steering) -> None:
        # Its sender checked it, but the run may have moved on since.
        self._obey(checked(steering, self.state()))
        self._owned.journal.commit()

    def _end(self, ending: RunEnded) -> None:
        if not self._ending:
            self._scheduler.close()
            self._ending = ending
            self._decided.set()

    def _fail(self, problem: Problem) -> None:
        self._end(RunEnded(RunStatus.FAILED, problem))

    def _check_journal(self) -> None:
        if fault := self._owned.journal.fault:
            self._fail(self._storage_problem(fault))

    def _storage_problem(self, why: str) -> Problem:
        if not self.folder.journal.exists():
            return Problem(
                f"{self.folder.journal} was removed while the run was live, so nothing more was started. "
                "Start the workflow again."
            )
        return Problem(
            f"{self.folder.path} cannot be written ({why}), so nothing more was started. "
            "Free some space or make the folder writable, then resume: what was recorded is safe."
        )

    async def _run_script(self) -> None:
        try:
            write_whole(self.folder.result, result := await self._driver.run())
            self._heed_own_gaps(result)
            await check_claims(self._worktrees, self._backends.place(None))
            ending = RunEnded(RunStatus.COMPLETED if self.state().clean else RunStatus.COMPLETED_WITH_ERRORS)
        except ScriptFailure as failure:
            ending = RunEnded(RunStatus.FAILED, failure.problem)
        except SandboxFailure as failure:
            ending = RunEnded(RunStatus.FAILED, Problem(failure.message, failure.line))
        except (OSError, Refusal) as error:
            ending = RunEnded(RunStatus.FAILED, self._storage_problem(str(error)))
        if self._forecaster:
            self._scheduler.close()
            self._recorder.record(Forecasted(await self._forecaster(self.state(), ending.error)))
        self._end(ending)

    def _heed_own_gaps(self, result: str) -> None:
        """A dry run's result is made of placeholders, so its gaps say nothing."""
        # A result may be megabytes, and most have no such key.
        if self.state().started.settings.dry_run or '"complete":false' not in result:
            return
        value = json.loads(result)
        if isinstance(value, dict) and value.get("complete") is False:
            gaps = value.get("notCovered")
            listed = " ".join(map(str, gaps)) if isinstance(gaps, list) else ""
            why = listed or value.get("summary") or ""
            self._recorder.doubt(f"The result says that it is not complete. {why}".rstrip())

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            logger.exception("Run %s broke", self.folder.run_id)
            self._fail(_internal(error))

    async def live(self) -> None:
        """Only `interrupt` cuts it short."""
        with anyio.CancelScope(shield=True), CleanUp() as clean_up:
            logger.info("Started in process %s.", os.getpid())
            self._recorder.start_log()
            try:
                async with self._backends, self._scheduler.tasks as calls:
                    calls.start_soon(self._guarded, self._keep_watch)
                    async with task_group() as tasks:
                        tasks.start_soon(self._guarded, self._run_script)
                        await self._decided.wait()
                        tasks.cancel_scope.cancel()
                    # The end is recorded while the killed sandbox is being reaped.
                    calls.start_soon(self._sandbox.close)
                    await self._conclude()
                    clean_up.abandon()
            except Exception as error:
                logger.exception("Run %s could not be closed", self.folder.run_id)
                if self.is_live():
                    self._record_end(RunEnded(RunStatus.FAILED, _internal(error)))
                    self._put_away()
                await self._sandbox.close()
            finally:
                self._ended.set()
                self._closed.set()

    async def _conclude(self) -> None:
        ending, scheduler = self._ending, self._scheduler
        assert ending is not None
        if ending.error and ending.error.cause in {*FATAL_CAUSES, Cause.BUDGET}:
            with anyio.move_on_after(_GRACE_SECONDS):
                await first_of(scheduler.drained, self._impatient.wait)
        if ending.error and ending.error.cause is Cause.BUDGET:
            with anyio.move_on_after(_BUDGET_GRACE_SECONDS):
                while scheduler.budget.in_flight and not self._impatient.is_set():
                    await anyio.sleep(TICK_SECONDS)
        # Interrupted calls get no recorded end, just as in a crash.
        scheduler.stop_running_calls(CallStatus.UNCERTAIN if self._hurried.is_set() else CallStatus.STOPPED)
        await first_of(scheduler.drained, self._hurried.wait)
        with anyio.move_on_after(_HURRIED_SECONDS):
            await scheduler.drained()
        try:
            if not self._hurried.is_set():
                await self._guarded(partial(tidy, self._worktrees, self._backends.place(None)))
                await self._guarded(self._worktrees.around.checkout.close)
            self._record_end(ending)
        finally:
            self._ended.set()
            await anyio.to_thread.run_sync(self._put_away)

    def _record_end(self, ending: RunEnded) -> None:
        logger.info("Ended as %s. %s", ending.status, ending.error.message if ending.error else "")
        self._recorder.record(ending)
        # Before the commit, so that whoever sees the end finds the report.
        with suppress(OSError, Refusal):
            write_whole(self.folder.report, self._report(self))
        self._owned.journal.commit()
        if (fault := self._owned.journal.fault) and not self.recorded_whole:
            self.state().apply(
                RunEnded(RunStatus.FAILED, self._storage_problem(fault)), self.state().updated_at
            )

    def _put_away(self) -> None:
        self._owned.journal.close()
        if self.recorded_whole:
            cache_summary(self.state(), self.folder)
        self._owned.release()


def _internal(error: Exception) -> Problem:
    return Problem(f"Internal error, {type(error).__name__}: {error}")
