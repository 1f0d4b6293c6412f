"""The three tools. A user's mistake is an error reply, and cancelling a call never stops a run."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mcp_types as types
from mcp.shared.exceptions import MCPError

from mcp_workflows.agents.providers import SAMPLING
from mcp_workflows.agents.routing import Router, default_model
from mcp_workflows.app import App
from mcp_workflows.app.detaching import launch_detached
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Choices, Launch
from mcp_workflows.domain.run_state import Question
from mcp_workflows.domain.steering import Steering, listeners
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.text import counted, one_line, printable
from mcp_workflows.reports.library import saved_line
from mcp_workflows.reports.views import View, runs_text, view_text
from mcp_workflows.server import live_view, replies, surface
from mcp_workflows.server.announcer import Announcer
from mcp_workflows.server.catalog import refuse_cursor
from mcp_workflows.server.first_model import FirstModel
from mcp_workflows.server.followed_runs import FollowedRuns
from mcp_workflows.server.long_poll import LongPoll, Wait
from mcp_workflows.server.parameters import (
    UNSET,
    StatusParameters,
    StopParameters,
    WorkflowParameters,
)
from mcp_workflows.server.peer import Context, can_push, capabilities, shows_apps, takes_tasks
from mcp_workflows.server.roots import Project, Roots
from mcp_workflows.server.sampling import ClientModel
from mcp_workflows.server.tasks import Tasks
from mcp_workflows.store.runs import StoredRun

if TYPE_CHECKING:
    from mcp_workflows.engine.run import Run

logger = logging.getLogger(__name__)

# A dict is a task, for which the SDK has no type.
Reply = str | types.CallToolResult | types.InputRequiredResult | dict[str, Any]

_LISTED_RUNS = 10


class Tools:
    """Carries out the three tools. A launch either gives a run that has an owner, or leaves nothing."""

    def __init__(
        self, app: App, roots: Roots, announcer: Announcer, followed: FollowedRuns, tasks: Tasks
    ) -> None:
        self._app = app
        self._roots = roots
        self._announcer = announcer
        self._followed = followed
        self._tasks = tasks
        self._launches = live_view.Launches()
        self._first_model = FirstModel(app)
        self._pager = _Pager()

    async def describe(
        self, context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        refuse_cursor(params)
        tools = surface.tools(
            await self._announcer.entries(context),
            self._followed.max_wait(context),
            tasks=takes_tasks(context),
            view=live_view.URI if shows_apps(context) else None,
        )
        return types.ListToolsResult(tools=tools)

    async def call(self, context: Context, params: types.CallToolRequestParams) -> Any:
        handlers = {"workflow": self._workflow, "workflow_status": self._status, "workflow_stop": self._stop}
        if params.name not in handlers:
            unknown = f"There is no tool {one_line(params.name, 60)!r}. Use {', '.join(handlers)}."
            raise MCPError(types.INVALID_PARAMS, unknown)
        try:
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
        elif question := (
            self._roots.question(context, params) or await self._first_model.settle(context, params, given)
        ):
            return question
        else:
            project = await self._roots.project(context)
            asked_at = time.monotonic()
            # A launch that is cut short halfway would leave a run that nobody owns.
            run = await to_the_end(self._launch(context, given, project))
            await self._announcer.check()
            await self._announcer.resources_changed()
            if takes_tasks(context) and given.wait is not False:
                return self._tasks.create(context, run, launched=True)
            if not given.waits:
                return self._launch_reply(context, run)
            wait = Wait.of(run, self._followed.max_wait(context) - (time.monotonic() - asked_at))
        return await self._followed.attend(context, params, run, wait) or self._launch_reply(context, run)

    def _launch_reply(self, context: Context, run: StoredRun) -> str:
        self._launches.mark_taken(run)
        return self._followed.summary(context, run)

    async def _launch(self, context: Context, given: WorkflowParameters, project: Project) -> StoredRun:
        if not project.known and not given.cwd:
            raise Refusal(
                f"{project.note} Pass the project's folder as cwd. "
                f"It must be among the workspaces in {self._app.home.config_file}."
            )
        self._check_room()
        launching = self._launches.add(given)
        try:
            launching.run = await self._start(context, given, project)
        except Refusal as refusal:
            raise Refusal(f"{refusal}\n{project.note}".strip(), refusal.line) from None
        finally:
            if launching.run is None:
                self._launches.remove(launching)
        return launching.run

    def _check_room(self) -> None:
        """Detached runs count too, or a tool call could get round the user's limit."""
        if (live := self._launches.count()) >= self._app.config().max_live_runs:
            raise Refusal(
                f"This server has {counted(live, 'live run')}, which is its limit. "
                "Wait for one, stop one, or have the user raise max_live_runs in the config."
            )

    async def _start(self, context: Context, given: WorkflowParameters, project: Project) -> StoredRun:
        config, sampling = self._app.config(), capabilities(context).sampling
        launch, poll = _launch_of(given, project.path), LongPoll(context, self._app.tasks)
        samples = (default_model(config) or (sampling and SAMPLING)) == SAMPLING and not launch.dry_run
        run: StoredRun
        if given.detach:
            if samples:
                raise Refusal(
                    "detach cannot be used with sampling, which needs this client to stay. "
                    "Leave detach out, or set another model with MCP_WORKFLOWS_MODEL or config.toml."
                )
            run = self._app.find(await launch_detached(launch))
        else:
            poll.requests.need_polls = samples and not can_push(context)
            seconds = config.sampling_timeout_seconds
            model = ClientModel(poll.requests, sampling, seconds) if sampling else None
            run = await self._app.launch(launch, model)
            self._app.tasks.start_soon(self._leave_when_closed, run)
        self._followed.add(run, poll, project.note if project.known else "")
        return run

    async def _leave_when_closed(self, run: "Run") -> None:
        try:
            await run.closed()
        finally:
            self._followed.leave(run)

    async def _status(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        given = StatusParameters.read("workflow_status", params.arguments or {})
        if given.live:
            return live_view.reply(self._app, self._launches, given, given.live)
        if given.view == "guide":
            last = 'Next: workflow(script="…")'
            return replies.page("The workflow guide.", surface.guide(), given.offset, last, view="guide")
        if given.run_id is None:
            if given.view not in (None, "summary"):
                raise Refusal(f"The view {given.view} needs a run_id. Leave both out to list the runs.")
            return self._roots.question(context, params) or await self._overview(context, given.offset)
        run, view = self._app.find(given.run_id), given.view or ("agent" if given.agent else "summary")
        if takes_tasks(context) and given.wait_seconds and view == "summary" and run.state().status.live:
            return self._tasks.create(context, run, launched=False)
        seconds = min(given.wait_seconds, self._followed.max_wait(context))
        wait = Wait.restored(params.request_state) or Wait.of(run, seconds)
        if carried := await self._followed.attend(context, params, run, wait):
            return carried
        if view == "summary":
            return self._followed.summary(context, run)
        state, text = run.state(), self._pager.text(run, view, given.agent)
        head, last = f"{state.status} {state.run_id}, {view}:", self._followed.next_step(context, run)
        return replies.page(head, text, given.offset, last, run_id=state.run_id, view=view, agent=given.agent)

    async def _overview(self, context: Context, offset: int) -> str:
        project = await self._roots.project(context)
        try:
            saved = [saved_line(entry) for entry in self._app.library(project.path).entries()]
        except Refusal as refusal:
            saved = [printable(str(refusal))]
        runs = self._app.store.summaries()
        models = ["Models that a script may use:", *self._models(context)]
        text = "\n".join([runs_text(runs[:_LISTED_RUNS]), *models, "Saved workflows:", *saved, project.note])
        last = 'Next: workflow(name="…", args="…"), or workflow_status(run_id="…")'
        return replies.page(f"{counted(len(runs), 'run')}, newest first:", text.strip(), offset, last)

    def _models(self, context: Context) -> list[str]:
        try:
            config = self._app.config()
        except Refusal:
            return ["None until the config is mended."]
        default = default_model(config) or (SAMPLING if capabilities(context).sampling else None)
        if default is None:
            return ["No model is configured. A launch says how to set one, and a dry run needs none."]
        return [printable(line) for line in Router(config, default, logger.info, pinned=False).choices()]

    async def _stop(self, context: Context, params: types.CallToolRequestParams) -> Reply:
        given = StopParameters.read("workflow_stop", params.arguments or {})
        run = self._app.find(given.run_id)
        answer = _meant_answer(given, run.state().questions)
        action = given.action or ("message" if given.message else "continue" if answer else "stop")
        steering, sent = Steering(action, given.agent or None, answer, given.message), ""
        if action == "message":
            numbers = [f"#{call.number}" for call in listeners(steering, run.state())]
            sent = f"The message waits for the next turn of {one_line(', '.join(numbers), 200)}."
        await run.steer(steering)
        return self._followed.summary(context, run, sent, is_poll=False)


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


def _meant_answer(given: StopParameters, questions: Mapping[int, Question]) -> str | None:
    """Models that fill in every parameter send "", "null" and 0 for those that they do not mean."""
    answer = given.answer
    if answer not in UNSET or (given.action == "continue" and questions and (given.agent or not answer)):
        return answer
    may_answer = answer and given.action in (None, "continue") and not given.message
    fits = given.agent in questions or any(answer in each.choices for each in questions.values())
    return answer if may_answer and fits else None


def _launch_of(given: WorkflowParameters, project: Path) -> Launch:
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
            economy=given.economy,
        ),
        resume=given.resume_from_run_id,
        reuse=given.reuse,
        retry_failed=given.retry_failed,
        dry_run=given.dry_run,
        answers=given.answers,
        save_as=given.save_as,
    )
