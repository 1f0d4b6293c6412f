"""The tasks extension (SEP-2663): the client follows a run, and the assistant hears only how it ends.

A task's id starts with its run's, and its state is read from the run, so any server can answer for it.
A task also ends on a question that the client cannot put to the user, so that the assistant can.
"""

import json
import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import mcp_types as types
from mcp.shared.exceptions import MCPError

from mcp_workflows.app import App
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.status import RunStatus
from mcp_workflows.domain.steering import Steering
from mcp_workflows.domain.text import one_line, printable
from mcp_workflows.reports.wording import cost, headline, phase_name
from mcp_workflows.server import replies
from mcp_workflows.server.followed_runs import FollowedRuns
from mcp_workflows.server.news import time_left
from mcp_workflows.server.peer import TASKS_EXTENSION, Context, takes_tasks
from mcp_workflows.store.folder import write_whole
from mcp_workflows.store.runs import StoredRun

Json = dict[str, Any]

_TASK_ID = re.compile(r"(?P<run_id>wf_[0-9a-f]{12})(-[0-9a-f]{8})?")
_POLL_MS = 1000
# Each turn of an agent on the client's model waits for a poll.
_SAMPLING_POLL_MS = 100


class TaskParams(types.RequestParams):
    task_id: str


class UpdateTaskParams(TaskParams):
    input_responses: types.InputResponses


def require_tasks(context: Context) -> None:
    if not takes_tasks(context):
        raise MCPError(
            types.MISSING_REQUIRED_CLIENT_CAPABILITY,
            f"Declare the extension {TASKS_EXTENSION} to use tasks.",
            {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}},
        )


class Tasks:
    """Makes tasks and answers for them. A task that has ended gives the same answer from then on."""

    def __init__(self, app: App, followed: FollowedRuns) -> None:
        self._app = app
        self._followed = followed

    def create(self, context: Context, run: StoredRun, *, launched: bool) -> Json:
        """A launch's task has the id of its run. A later wait on that run gets an id of its own."""
        task_id = run.folder.run_id if launched else f"{run.folder.run_id}-{secrets.token_hex(4)}"
        return {"resultType": "task", **self._working(context, run, task_id)}

    async def get(self, context: Context, params: TaskParams) -> Json:
        run, task_id = self._run_of(context, params), params.task_id
        has_new_question = False
        if run.state().status.live and not _ending_file(run, task_id).exists():
            has_new_question = await self._followed.poll_of(context, run).has_new_question(run)
        with suppress(OSError, ValueError):
            return dict(json.loads(_ending_file(run, task_id).read_bytes()))
        if not run.state().status.live:
            self._followed.leave(run)
            return self._completed(context, run, task_id)
        if has_new_question:
            return _kept(run, self._completed(context, run, task_id))
        task = self._working(context, run, task_id)
        if requests := self._followed.poll_of(context, run).requests.outstanding():
            wire = {key: _wire(request) for key, request in requests.items()}
            return task | {"status": "input_required", "inputRequests": wire}
        return task

    async def update(self, context: Context, params: UpdateTaskParams) -> Json:
        run = self._run_of(context, params)
        if run.state().status.live:
            poll = self._followed.poll_of(context, run)
            # The question may have been put by an earlier server.
            await poll.put_questions(run)
            poll.requests.settle(params.input_responses)
        return {}

    async def cancel(self, context: Context, params: TaskParams) -> Json:
        run, task_id = self._run_of(context, params), params.task_id
        if run.state().status.live and not _ending_file(run, task_id).exists():
            stopping = f"{run.folder.run_id} was told to stop. Its finished calls are kept for a resume."
            _kept(run, _task(run.state(), task_id, "cancelled") | {"statusMessage": stopping})
            try:
                await run.steer(Steering("stop"))
            except Refusal as refusal:
                with suppress(OSError):
                    _ending_file(run, task_id).unlink()
                raise MCPError(types.INTERNAL_ERROR, printable(str(refusal))) from None
        return {}

    def _run_of(self, context: Context, params: TaskParams) -> StoredRun:
        require_tasks(context)
        unknown = f"There is no task {one_line(params.task_id, 60)!r}."
        if not (found := _TASK_ID.fullmatch(params.task_id)):
            raise MCPError(types.INVALID_PARAMS, unknown)
        try:
            run = self._app.find(found["run_id"])
            run.state()
        except Refusal as refusal:
            raise MCPError(types.INVALID_PARAMS, printable(f"{unknown} {refusal}")) from None
        return run

    def _working(self, context: Context, run: StoredRun, task_id: str) -> Json:
        sampling = run.state().status.live and self._followed.poll_of(context, run).requests.need_polls
        interval = _SAMPLING_POLL_MS if sampling else _POLL_MS
        return _task(run.state(), task_id, "working") | {"pollIntervalMs": interval}

    def _completed(self, context: Context, run: StoredRun, task_id: str) -> Json:
        """However the run ended: the extension keeps `failed` for errors of the protocol."""
        reply = replies.text_reply(self._followed.summary(context, run))
        # A client tells the user only that the task has completed, unless its result is an error.
        reply.is_error = run.state().status in (RunStatus.FAILED, RunStatus.INTERRUPTED)
        return _task(run.state(), task_id, "completed") | {"result": _wire(reply)}


def _task(state: RunState, task_id: str, status: str) -> Json:
    return {
        "taskId": task_id,
        "status": status,
        "statusMessage": _progress(state),
        "createdAt": datetime.fromtimestamp(state.started_at, UTC).isoformat(timespec="milliseconds"),
        "lastUpdatedAt": datetime.fromtimestamp(state.updated_at, UTC).isoformat(timespec="milliseconds"),
        "ttlMs": None,
    }


def _progress(state: RunState) -> str:
    parts = [headline(state), cost(state.usage)]
    if state.status.live:
        phase = state.phase or (state.calls[-1].phase if state.calls else "")
        left = time_left(state)
        parts += [phase and f"in {phase_name(phase)}", left and f"{left} left", one_line(state.notice, 100)]
        parts.append("waiting for an answer" if state.questions else "")
    return "; ".join(filter(None, parts))


def _ending_file(run: StoredRun, task_id: str) -> Path:
    """Holds an ending that cannot be told from the run later on."""
    return run.folder.path / f"task-{task_id}.json"


def _kept(run: StoredRun, task: Json) -> Json:
    # A full disk must not keep a question from the assistant, or a run from stopping.
    with suppress(OSError):
        write_whole(_ending_file(run, task["taskId"]), json.dumps(task))
    return task


def _wire(message: types.InputRequest | types.CallToolResult) -> Json:
    return message.model_dump(mode="json", by_alias=True, exclude_none=True)
