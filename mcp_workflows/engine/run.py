"""A run's life in the process that owns it. However it ends, the end is recorded and nothing is left."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.errors import FATAL_CAUSES, Cause, Refusal
from mcp_workflows.domain.events import Forecasted, Paused, Problem, RunEnded
from mcp_workflows.domain.forecast import Forecast
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.status import CallStatus, RunStatus
from mcp_workflows.domain.steering import Steering, checked
from mcp_workflows.engine.conductor import Conductor, ScriptFailure
from mcp_workflows.engine.live import LiveCalls
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.work import Work
from mcp_workflows.sandbox.sandbox import Sandbox, SandboxFailure
from mcp_workflows.store.folder import write_whole
from mcp_workflows.store.runs import POLL_SECONDS, OwnedRun, StoredRun, cache_summary

logger = logging.getLogger(__name__)

# Requests in flight when a key, quota or budget gives out are paid for, so they get a moment to arrive.
_GRACE_SECONDS = 2

Forecaster = Callable[[RunState, Problem | None], Awaitable[Forecast]]


class Run(StoredRun):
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
        """Starts at once. The sandbox has the script loaded; the run closes it, and the backends."""
        super().__init__(owned.folder)
        self._owned = owned
        self._sandbox = sandbox
        self._backends = backends
        self._report = report
        self._forecaster = forecaster
        self._recorder = recorder
        self._work = Work(plan, backends, self._recorder)
        self._live = LiveCalls(plan, self._work, self._recorder, self._fail)
        self._conductor = Conductor(plan, sandbox, backends, self._recorder, self._live)
        self._ending: asyncio.Future[RunEnded] = asyncio.get_running_loop().create_future()
        self._ended = asyncio.Event()
        owned.journal.on_commit = self._check_journal
        for warning in plan.warnings:
            self._recorder.warn(warning)
        self.life = asyncio.create_task(self._live_out())

    @property
    def recorded_whole(self) -> bool:
        return self._owned.journal.complete

    def state(self) -> RunState:
        return self._recorder.state

    def is_live(self) -> bool:
        return self.state().status.live

    async def wait(self, seconds: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._ended.wait()

    async def closed(self) -> None:
        """Returns when the run has ended and has let go of its journal, its lock and its backends."""
        await asyncio.shield(self.life)

    async def steer(self, steering: Steering) -> None:
        self._obey(checked(steering, self.state()))
        if steering.action == "stop":
            await self.wait(10)
        else:
            # Lets a cancelled call finish, so that the reply shows it.
            await self.wait(POLL_SECONDS)

    async def interrupt(self) -> None:
        """For a process that must exit now. The run can be resumed."""
        self._work.worktrees.hurried = True
        self._end(RunEnded(RunStatus.INTERRUPTED))
        await self.life

    def _obey(self, steering: Steering) -> None:
        if self._ending.done():
            return
        state = self.state()
        call = state.started.last_inherited_call + (steering.agent or 0)
        if steering.action == "stop":
            self._end(RunEnded(RunStatus.STOPPED))
        elif steering.action in ("skip", "retry"):
            self._live.cancel(call, CallStatus.SKIPPED if steering.action == "skip" else CallStatus.RUNNING)
        elif steering.answer is not None:
            self._live.answer(call, steering.answer)
        elif (paused := steering.action == "pause") != (state.status is RunStatus.PAUSED):
            self._recorder.record(Paused(paused))
            self._live.slots.pause(paused=paused)

    async def _follow_steering(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._owned.journal.check_present()
            for steering in self.folder.take_steering():
                # Its sender checked it, but the run may have moved on since.
                with suppress(Refusal):
                    self._obey(checked(steering, self.state()))
                self._owned.journal.commit()

    def _end(self, ending: RunEnded) -> None:
        if not self._ending.done():
            self._live.close()
            self._ending.set_result(ending)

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
            write_whole(self.folder.result, await self._conductor.conduct())
            ending = RunEnded(RunStatus.COMPLETED if self.state().clean else RunStatus.COMPLETED_WITH_ERRORS)
        except ScriptFailure as failure:
            ending = RunEnded(RunStatus.FAILED, failure.problem)
        except SandboxFailure as failure:
            ending = RunEnded(RunStatus.FAILED, Problem(failure.message, failure.line))
        except (OSError, Refusal) as error:
            ending = RunEnded(RunStatus.FAILED, self._storage_problem(str(error)))
        if self._forecaster:
            self._live.close()
            self._recorder.record(Forecasted(await self._forecaster(self.state(), ending.error)))
        self._end(ending)

    def _check_task(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            logger.error("Run %s broke", self.folder.run_id, exc_info=error)
            self._fail(Problem(f"Internal error, {type(error).__name__}: {error}"))

    async def _live_out(self) -> None:
        tasks = [asyncio.create_task(self._run_script()), asyncio.create_task(self._follow_steering())]
        for task in tasks:
            task.add_done_callback(self._check_task)
        try:
            ending = await self._ending
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            # The end is recorded while the killed sandbox is being reaped.
            await asyncio.gather(self._sandbox.close(), self._conclude(ending))
        finally:
            self._ended.set()
            await asyncio.to_thread(self._put_away)
            await self._backends.close()

    async def _conclude(self, ending: RunEnded) -> None:
        if ending.error and ending.error.cause in {*FATAL_CAUSES, Cause.BUDGET}:
            await self._live.drain(_GRACE_SECONDS)
        await self._live.stop(interrupted=ending.status is RunStatus.INTERRUPTED)
        self._record_end(ending)

    def _record_end(self, ending: RunEnded) -> None:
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
        self._owned.lock.release()
