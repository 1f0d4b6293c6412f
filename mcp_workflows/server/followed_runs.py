"""What one server keeps about the live runs that its client waits on, and the status that it gives."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
import mcp_types as types

from mcp_workflows.app import App
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.server import replies
from mcp_workflows.server.first_model import own_command
from mcp_workflows.server.long_poll import LongPoll, Wait
from mcp_workflows.server.news import time_left
from mcp_workflows.server.peer import Context, habits, takes_tasks
from mcp_workflows.store.runs import StoredRun

# What every client allows.
SAFE_WAIT_SECONDS = 45


class FollowedRuns:
    """Tool calls and tasks share this, so that a question is put once, whichever way the client waits."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._polls: dict[str, LongPoll] = {}
        self._notes: dict[str, str] = {}
        self._long_waits: dict[str, Wait] = {}
        self._patience = float("inf")

    def add(self, run: StoredRun, poll: LongPoll, note: str) -> None:
        """`note` goes with every status of the run."""
        self._polls[run.folder.run_id] = poll
        if note:
            self._notes[run.folder.run_id] = note

    def poll_of(self, context: Context, run: StoredRun) -> LongPoll:
        if run.folder.run_id not in self._polls:
            self._polls[run.folder.run_id] = LongPoll(context, self._app.tasks)
        return self._polls[run.folder.run_id]

    def leave(self, run: StoredRun) -> None:
        if poll := self._polls.pop(run.folder.run_id, None):
            poll.close()

    async def attend(
        self, context: Context, params: types.CallToolRequestParams, run: StoredRun, wait: Wait
    ) -> types.InputRequiredResult | None:
        """Waits within a tool call. Returns None when it is time for an ordinary reply."""
        if run.state().status.live:
            poll = self.poll_of(context, run)
            poll.requests.settle(params.input_responses or {})
            with self._noticing_timeouts(wait):
                if carried := await poll.attend(context, run, wait):
                    return carried
        if not run.state().status.live:
            self.leave(run)
        return None

    @contextmanager
    def _noticing_timeouts(self, wait: Wait) -> Iterator[None]:
        """A client that the user gave a shorter timeout than its usual one cancels, or asks again."""
        if wait.deadline - wait.began > SAFE_WAIT_SECONDS:
            if earlier := self._long_waits.get(wait.run_id):
                self._gave_up_on(earlier)
            self._long_waits[wait.run_id] = wait
        try:
            yield
        except anyio.get_cancelled_exc_class():
            self._gave_up_on(wait)
            raise
        finally:
            if self._long_waits.get(wait.run_id) is wait:
                del self._long_waits[wait.run_id]

    def _gave_up_on(self, wait: Wait) -> None:
        if (waited := time.monotonic() - wait.began) > SAFE_WAIT_SECONDS:
            self._patience = min(self._patience, max(waited // 2, SAFE_WAIT_SECONDS))

    def max_wait(self, context: Context) -> float:
        try:
            config = self._app.config()
        except Refusal:
            # A broken config must not keep anyone from watching or stopping a run.
            config = Config()
        allowed = habits(context).wait_seconds
        if allowed is None or "max_wait_seconds" in config.model_fields_set:
            return config.max_wait_seconds
        return min(allowed, self._patience)

    def summary(self, context: Context, run: StoredRun, done: str = "", *, is_poll: bool = True) -> str:
        """Only a poll uses up the news: the live view steers with the same tool as the assistant."""
        state, lines = run.state(), [done, self._notes.get(run.folder.run_id, "")]
        if state.status.live:
            poll = self.poll_of(context, run)
            if is_poll:
                lines.append(poll.news.take(state))
            if left := time_left(state):
                lines.append(f"Time left: {left} for the calls asked so far.")
            if (
                habits(context).waits_on_commands
                and not takes_tasks(context)
                and not poll.requests.need_polls
            ):
                lines.append(
                    "If you can wait on a background command, this one saves polling: "
                    f"{own_command()} status {state.run_id} --wait --until-question"
                )
        return replies.summary(run, "\n".join(filter(None, lines)), self.next_step(context, run))

    def next_step(self, context: Context, run: StoredRun) -> str:
        poll = self._polls.get(run.folder.run_id)
        return replies.next_step(run.state(), self.max_wait(context), poll.with_user if poll else set())
