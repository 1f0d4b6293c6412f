"""The three tools. A user's mistake is an error reply, and cancelling a call never stops a run."""

import asyncio
import logging
import time
from pathlib import Path

import mcp_types as types

from mcp_workflows.agents.providers import SAMPLING
from mcp_workflows.agents.routing import default_model
from mcp_workflows.app import App
from mcp_workflows.app.detaching import launch_detached
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Choices, Launch
from mcp_workflows.domain.steering import Steering
from mcp_workflows.domain.text import counted, one_line, printable
from mcp_workflows.engine.run import Run
from mcp_workflows.reports.library import saved_line
from mcp_workflows.reports.views import View, runs_text, view_text
from mcp_workflows.server import replies
from mcp_workflows.server.catalog import announce_saved
from mcp_workflows.server.long_poll import LongPoll, Wait
from mcp_workflows.server.parameters import StatusParameters, StopParameters, WorkflowParameters
from mcp_workflows.server.roots import Context, Roots, capabilities
from mcp_workflows.server.sampling import ClientModel
from mcp_workflows.server.surface import guide
from mcp_workflows.store.runs import StoredRun

logger = logging.getLogger(__name__)

Reply = str | types.InputRequiredResult

_LISTED_RUNS = 10


class Tools:
    def __init__(self, app: App, roots: Roots) -> None:
        self._app = app
        self._roots = roots
        self._polls: dict[str, LongPoll] = {}
        self._launches: list[asyncio.Task[StoredRun]] = []
        self._pager = _Pager()

    async def call(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        handlers = {"workflow": self._workflow, "workflow_status": self._status, "workflow_stop": self._stop}
        try:
            if params.name not in handlers:
                raise Refusal(f"There is no tool {one_line(params.name, 60)!r}. Use {', '.join(handlers)}.")
            reply = await handlers[params.name](context, params)
        except Refusal as refusal:
            return replies.error_reply(str(refusal))
        except Exception as error:
            # The SDK would say no more than "Internal server error".
            logger.exception("%s broke", params.name)
            return replies.error_reply(f"{params.name} failed: {type(error).__name__}: {error}")
        return replies.text_reply(reply) if isinstance(reply, str) else reply

    async def _workflow(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        given = WorkflowParameters.read("workflow", params.arguments or {})
        if wait := Wait.restored(params.request_state):
            run = self._app.find(wait.run_id)
        elif question := self._roots.question(context, params):
            return question
        else:
            launch = _launch(given, await self._roots.project(context))
            self._check_room()
            self._launches.append(asyncio.create_task(self._start(context, launch, detach=given.detach)))
            asked_at = time.monotonic()
            # A launch that is cut short halfway would leave a run that nobody owns.
            run = await asyncio.shield(self._launches[-1])
            if given.save_as:
                await announce_saved(context)
            if not given.waits:
                return self._summary(run)
            wait = Wait.of(run, self._max_wait() - (time.monotonic() - asked_at))
        return await self._attend(context, params, run, wait) or self._summary(run)

    def _check_room(self) -> None:
        """Detached runs count too, or a tool call could get round the user's limit."""
        self._launches = list(filter(_is_live, self._launches))
        if (live := len(self._launches)) >= self._app.config().max_live_runs:
            raise Refusal(
                f"This server has {counted(live, 'live run')}, which is its limit. "
                "Wait for one, stop one, or have the user raise max_live_runs in the config."
            )

    async def _start(self, context: Context, launch: Launch, *, detach: bool) -> StoredRun:
        config, sampling = self._app.config(), capabilities(context).sampling
        if detach:
            if (default_model(config) or (sampling and SAMPLING)) == SAMPLING and not launch.dry_run:
                raise Refusal(
                    "detach cannot be used with sampling, which needs this client to stay. "
                    "Leave detach out, or set another model with MCP_WORKFLOWS_MODEL or config.toml."
                )
            return self._app.find(await launch_detached(launch))
        poll = LongPoll(context)
        model = ClientModel(poll.requests, sampling, config.sampling_timeout_seconds) if sampling else None
        run = await self._app.launch(launch, model)
        self._polls[run.folder.run_id] = poll
        self._app.tasks.start_soon(self._leave_when_closed, run)
        return run

    async def _leave_when_closed(self, run: Run) -> None:
        try:
            await run.closed()
        finally:
            self._leave(run)

    async def _status(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        given = StatusParameters.read("workflow_status", params.arguments or {})
        if given.view == "guide":
            last = 'Next: workflow(script="…")'
            return replies.page("The workflow guide.", guide(), given.offset, last, view="guide")
        if given.run_id is None:
            if given.view not in (None, "summary"):
                raise Refusal(f"The view {given.view} needs a run_id. Leave both out to list the runs.")
            return self._roots.question(context, params) or await self._overview(context, given.offset)
        run = self._app.find(given.run_id)
        wait = Wait.restored(params.request_state) or Wait.of(run, min(given.wait_seconds, self._max_wait()))
        if carried := await self._attend(context, params, run, wait):
            return carried
        view = given.view or ("agent" if given.agent else "summary")
        if view == "summary":
            return self._summary(run)
        state, text = run.state(), self._pager.text(run, view, given.agent)
        head, last = f"{state.status} {state.run_id}, {view}:", self._next_step(run)
        return replies.page(head, text, given.offset, last, run_id=state.run_id, view=view, agent=given.agent)

    async def _overview(self, context: Context, offset: int) -> str:
        project = await self._roots.project(context)
        try:
            saved = [saved_line(entry) for entry in self._app.library(project).entries()]
        except Refusal as refusal:
            saved = [printable(str(refusal))]
        runs = self._app.store.summaries()
        text = "\n".join([runs_text(runs[:_LISTED_RUNS]), "Saved workflows:", *saved])
        last = 'Next: workflow(name="…", args="…"), or workflow_status(run_id="…")'
        return replies.page(f"{counted(len(runs), 'run')}, newest first:", text.lstrip(), offset, last)

    async def _stop(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        given = StopParameters.read("workflow_stop", params.arguments or {})
        action = given.action or ("continue" if given.answer else "stop")
        run = self._app.find(given.run_id)
        # Models that fill in every parameter send "" and 0 for those that they do not mean.
        answer = given.answer if given.answer or (action == "continue" and run.state().questions) else None
        await run.steer(Steering(action, given.agent or None, answer))
        return self._summary(run)

    def _summary(self, run: StoredRun) -> str:
        return replies.summary(run, self._next_step(run))

    def _next_step(self, run: StoredRun) -> str:
        poll = self._polls.get(run.folder.run_id)
        with_user = poll.with_user() if poll else set()
        return replies.next_step(run.state(), self._max_wait(), with_user)

    async def _attend(
        self, context: Context, params: types.CallToolRequestParams, run: StoredRun, wait: Wait
    ) -> types.InputRequiredResult | None:
        if run.state().status.live:
            poll = self._polls.setdefault(run.folder.run_id, LongPoll(context))
            poll.requests.settle(params.input_responses or {})
            if carried := await poll.attend(context, run, wait):
                return carried
        if not run.state().status.live:
            self._leave(run)
        return None

    def _leave(self, run: StoredRun) -> None:
        if poll := self._polls.pop(run.folder.run_id, None):
            poll.close()

    def _max_wait(self) -> float:
        try:
            return self._app.config().max_wait_seconds
        except Refusal:
            # A broken config must not keep anyone from watching or stopping a run.
            return Config().max_wait_seconds


class _Pager:
    """Keeps the last view, so that a page of a large one does not cost reading all of it again."""

    def __init__(self) -> None:
        self._key: object = None
        self._text = ""

    def text(self, run: StoredRun, view: View, agent: int | None) -> str:
        key, live = (run.folder.run_id, view, agent), run.state().status.live
        if key != self._key:
            self._text, self._key = view_text(run, view, agent), None if live else key
        return self._text


def _is_live(launch: asyncio.Task[StoredRun]) -> bool:
    return not launch.done() or (launch.exception() is None and launch.result().is_live())


def _launch(given: WorkflowParameters, project: Path) -> Launch:
    return Launch(
        project=project,
        script_path=given.script_path,
        script=given.script,
        name=given.name,
        language=given.language,
        args=given.args,
        choices=Choices(
            access=given.access,
            web=given.web,
            cwd=given.cwd,
            concurrency=given.concurrency,
            budget_tokens=given.budget_tokens,
            budget_usd=given.budget_usd,
        ),
        resume=given.resume_from_run_id,
        reuse=given.reuse,
        retry_failed=given.retry_failed,
        dry_run=given.dry_run,
        save_as=given.save_as,
    )
