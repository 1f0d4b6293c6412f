"""A tool call's wait on a run: it reports progress, carries the run's requests and puts its questions."""

import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import anyio
import mcp_types as types
from anyio.abc import TaskGroup, TaskStatus

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.run_state import Question, RunState
from mcp_workflows.domain.steering import Steering
from mcp_workflows.domain.tasks import first_of
from mcp_workflows.domain.text import printable
from mcp_workflows.reports.wording import headline
from mcp_workflows.server.client_requests import ClientRequests, Unanswered
from mcp_workflows.server.news import News
from mcp_workflows.server.peer import Context, can_elicit, can_push, habits
from mcp_workflows.store.runs import StoredRun

# Clients allow 10 rounds, and two may have gone on asking for the roots and the model.
_MAX_ROUNDS = 7
_TICK_SECONDS = 0.1
_DIALOG_WIDTH = 72
_PROGRESS_SECONDS = 1
# Lets the agents that were answered together send their next requests in one round.
_GATHER_SECONDS = 0.02


@dataclass(frozen=True)
class Wait:
    """Survives the rounds of one tool call as its `request_state`."""

    run_id: str
    began: float
    deadline: float
    rounds: int = 0

    @classmethod
    def of(cls, run: StoredRun, seconds: float) -> Self:
        return cls(run.folder.run_id, now := time.monotonic(), now + seconds)

    @classmethod
    def restored(cls, state: str | None) -> Self | None:
        try:
            run_id, began, deadline, rounds = (state or "").split()
            return cls(run_id, float(began), float(deadline), int(rounds))
        except ValueError:
            return None

    def next_round(self) -> str:
        return f"{self.run_id} {self.began} {self.deadline} {self.rounds + 1}"


class LongPoll:
    """All that one server keeps about one live run. Each question goes once to the user or the assistant."""

    def __init__(self, context: Context, tasks: TaskGroup) -> None:
        """`tasks` owns the dialogs, which outlast the tool call that opened them."""
        self.requests = ClientRequests(context.session if can_push(context) else None)
        self.news = News()
        # The questions that the client is putting to the user, or that the user has answered.
        self.with_user: set[int] = set()
        self._can_elicit = can_elicit(context)
        self._dialog_lines = habits(context).dialog_lines
        self._tasks = tasks
        self._dialogs: dict[int, anyio.CancelScope] = {}
        self._with_assistant: set[int] = set()

    async def attend(self, context: Context, run: StoredRun, wait: Wait) -> types.InputRequiredResult | None:
        """Returns None when it is time for an ordinary reply."""
        progress = _Progress(context)
        while (state := run.state()).status.live:
            if await self.has_new_question(run) or wait.rounds >= _MAX_ROUNDS:
                break
            left = wait.deadline - time.monotonic()
            self.requests.reclaim(wait.began)
            # A call that does not wait still carries one round, or mere polling would starve the run.
            # Not after a refusal, though: the assistant must have a way to read the status.
            if left <= 0 and (wait.rounds or self.requests.in_doubt):
                break
            if self.requests.offered.is_set():
                await anyio.sleep(_GATHER_SECONDS)
            if requests := self.requests.lend():
                return types.InputRequiredResult(input_requests=requests, request_state=wait.next_round())
            if left <= 0:
                break
            await progress.report(state)
            await first_of(partial(run.wait, min(left, _TICK_SECONDS)), self.requests.offered.wait)
        return None

    def close(self) -> None:
        for dialog in self._dialogs.values():
            dialog.cancel()

    async def has_new_question(self, run: StoredRun) -> bool:
        """Whether the assistant must be told of a question, because the client cannot or did not put it."""
        await self.put_questions(run)
        new = run.state().questions.keys() - self.with_user - self._with_assistant
        # One that came up just now gets its dialog at the next look.
        if self._can_elicit:
            new &= self._dialogs.keys()
        self._with_assistant |= new
        return bool(new)

    async def put_questions(self, run: StoredRun) -> None:
        """Opens a dialog for each new question, where the client can, and closes those that are answered."""
        questions = dict(run.state().questions)
        for number, dialog in self._dialogs.items():
            if number not in questions:
                dialog.cancel()
        for number, question in questions.items():
            if self._can_elicit and number not in self._dialogs:
                self._dialogs[number] = anyio.CancelScope()
                if (message := _whole_in_dialog(question.text, self._dialog_lines)) is None:
                    continue
                self.with_user.add(number)
                with anyio.CancelScope(shield=True):
                    await self._tasks.start(self._elicit, run, replace(question, text=message))

    async def _elicit(self, run: StoredRun, question: Question, task_status: TaskStatus[None]) -> None:
        task_status.started()
        # Every server gives a question the same key, so that a task's answer can go to a later one.
        key = f"question-{question.number}"
        with self._dialogs[question.number], suppress(Unanswered, Refusal):
            result = await self.requests.send(_form(question), types.ElicitResult, key=key)
            answer = result.get("content", {}).get("answer", question.default)
            if result.get("action") == "accept" and answer is not None:
                await run.steer(Steering("continue", question.number, str(answer)))
                return
        self.with_user.discard(question.number)


def _whole_in_dialog(text: str, most_lines: int | None) -> str | None:
    """None if the dialog would cut the question. The user would answer half of it, so the assistant asks."""
    if most_lines is None:
        return text
    lines = [part for line in text.split("\n") for part in textwrap.wrap(line, _DIALOG_WIDTH) or [""]]
    return "\n".join(lines) if len(lines) <= most_lines else None


def _form(question: Question) -> types.ElicitRequest:
    answer: dict[str, object] = {"type": "string", "title": "Answer"}
    if question.choices:
        answer["enum"] = [printable(choice) for choice in question.choices]
    if question.default is not None:
        answer["default"] = printable(question.default)
    schema = {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
    params = types.ElicitRequestFormParams(message=printable(question.text), requested_schema=schema)
    return types.ElicitRequest(params=params)


class _Progress:
    def __init__(self, context: Context) -> None:
        self._session = context.session
        self._due = 0.0

    async def report(self, state: RunState) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _PROGRESS_SECONDS
        settled = sum(not call.status.open for call in state.calls)
        # Progress must rise with every notification, also while no call settles.
        age = time.time() - state.started_at
        total = max(len(state.calls), settled + 1)
        await self._session.report_progress(settled + age / (age + 3600), total, headline(state))
