"""Gets a valid answer from a backend: rides out trouble, falls back, and has a broken schema repaired."""

import time
from dataclasses import replace
from typing import Any

import anyio

from mcp_workflows.domain.backend import AgentTask, Backend, Entry, Reply
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.limits import SCHEMA_ATTEMPTS
from mcp_workflows.domain.schemas import read_value
from mcp_workflows.domain.text import head_and_tail, one_line
from mcp_workflows.engine.turns.backoff import Trouble, is_out_of_service
from mcp_workflows.engine.turns.link import CallLink

# Another model may fare better after these causes, even where this model still answers other calls.
_PROVIDERS_FAULTS = (Cause.THROTTLED, Cause.OVERLOADED, Cause.CONNECTION)


class Attempts:
    """One call's attempts at its task. Each goes on from the conversation so far."""

    def __init__(self, backend: Backend, link: CallLink) -> None:
        assert link.call.agent is not None
        self._link = link
        # The model that has the conversation, and the models that are left to fall back on.
        self._route, self.backend = link.call.agent.route, backend
        self._fallback = list(link.call.agent.fallback)
        # How often the answer broke the schema.
        self.repairs = 0

    async def valid_answer(self, first: AgentTask) -> Any:
        task = first
        for attempt in range(1, SCHEMA_ATTEMPTS + 1):
            reply = await self._reply(task)
            value, problems = (reply.text, []) if task.schema is None else read_value(reply.text, task.schema)
            if not problems:
                return value
            self.repairs = attempt
            listed = "\n".join(f"- {problem}" for problem in problems)
            self._link.record(
                Entry("note", f"Answer {attempt} does not meet the schema:\n{listed}\n{reply.text}")
            )
            repair = (
                f"Your answer does not meet the schema:\n{listed}\nGive the whole answer again, corrected."
            )
            task = await self.continued(task, repair)
            if not (self.backend.capabilities.continues and task.conversation):
                task = replace(first, prompt=f"{first.prompt}\n\nYou answered:\n{reply.text}\n\n{repair}")
        raise CallFailure(
            Cause.SCHEMA,
            f"No answer met the schema in {SCHEMA_ATTEMPTS} attempts:\n{listed}\n"
            f"The last was: {head_and_tail(reply.text, 500)}",
        )

    async def continued(self, task: AgentTask, prompt: str | None = None) -> AgentTask:
        """The task from its latest checkpoint, which only the journal keeps."""
        await self._link.stored()
        conversation = self._link.shared.recorder.reader.conversation(self._link.call.id)
        task = replace(task, route=self._route, fork=False, in_new_session=False)
        return replace(task, prompt=prompt, conversation=conversation)

    async def _reply(self, task: AgentTask) -> Reply:
        link, backoff, trouble = self._link, self._link.shared.backoff, None
        while True:
            turns, checkpoints, began = link.turns, link.checkpoints, time.monotonic()
            try:
                await link.wait_for_backoff()
                while self._fallback and (reason := backoff.out_of_service.get(self._route.model)):
                    self._fall_back(reason)
                    trouble = None
                link.provider, backend = self._route.model.partition(":")[0], self.backend
                attempt = backend.run(replace(task, route=self._route), link)
                reply = await (link.watchdog.watch(attempt) if backend.capabilities.streams else attempt)
                link.count_answer()
                return reply
            except CallFailure as failure:
                link.release_budget()
                sent_at, link.sent_at = link.sent_at or began, None
                if failure.cause is Cause.STALLED and not link.watchdog.retry:
                    raise
                now = time.monotonic() - link.seat.waited_seconds
                if trouble is None or link.turns > turns:
                    trouble = Trouble(sent_at, now)
                trouble.billed += link.was_billed and failure.cause is Cause.CONNECTION
                link.was_billed = False
                route = self._route
                pause = self._pause_after(failure, trouble, sent_at, now - trouble.began)
                trouble = trouble if self._route is route else None
                link.record(Entry("note", f"Trying again after {failure.cause}: {failure.message}"))
            if pause:
                # The calls that go meanwhile show whether the trouble is the provider's or this prompt's.
                if backoff.has_answered(link.provider):
                    link.seat.give_up()
                await anyio.sleep(pause)
            if link.checkpoints > checkpoints and self.backend.capabilities.continues:
                task = await self.continued(task)

    def _pause_after(self, failure: CallFailure, trouble: Trouble, sent_at: float, lasted: float) -> float:
        """The seconds before the next attempt, which may be on the next model. Raises if there is none."""
        backoff, model = self._link.shared.backoff, self._route.model
        # The request was sent before another call gave the model up, and must not hold the run again.
        if self._fallback and model in backoff.out_of_service and failure.cause in _PROVIDERS_FAULTS:
            return 0
        try:
            return backoff.failed(self._link.provider, failure, trouble, sent_at, lasted)
        except CallFailure as last:
            if self._fallback and is_out_of_service(last):
                backoff.give_up_on(model, one_line(last.message, 300))
            elif self._fallback and last.cause in _PROVIDERS_FAULTS:
                self._fall_back("A request kept failing on it.")
            else:
                raise
            return 0

    def _fall_back(self, reason: str) -> None:
        failed = self._route
        self._route, self.backend = self._fallback.pop(0)
        news = f"{self._route.model} answers in place of {failed.model}. {reason}"
        self._link.warn(news)
        self._link.record(Entry("note", news))
