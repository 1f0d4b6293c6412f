"""Gets a valid answer from a backend: rides out passing trouble, and has a broken schema repaired."""

import time
from dataclasses import replace
from typing import Any

import anyio

from mcp_workflows.domain.backend import AgentTask, Backend, Entry, Reply
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.limits import SCHEMA_ATTEMPTS
from mcp_workflows.domain.schemas import read_value
from mcp_workflows.domain.text import head_and_tail
from mcp_workflows.engine.turns.backoff import Trouble
from mcp_workflows.engine.turns.link import CallLink


class Attempts:
    """One call's attempts at its task. Each goes on from the conversation so far."""

    def __init__(self, backend: Backend, link: CallLink) -> None:
        self._backend, self._link = backend, link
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
            if not (self._backend.capabilities.continues and task.conversation):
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
        return replace(task, prompt=prompt, conversation=conversation, fork=False, in_new_session=False)

    async def _reply(self, task: AgentTask) -> Reply:
        backend, link, backoff, trouble = self._backend, self._link, self._link.shared.backoff, None
        while True:
            turns, checkpoints, began = link.turns, link.checkpoints, time.monotonic()
            try:
                await link.wait_for_backoff()
                attempt = backend.run(task, link)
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
                pause = backoff.failed(link.provider, failure, trouble, sent_at, now - trouble.began)
                link.record(Entry("note", f"Trying again after {failure.cause}: {failure.message}"))
            if pause:
                # The calls that go meanwhile show whether the trouble is the provider's or this prompt's.
                if backoff.has_answered(link.provider):
                    link.seat.give_up()
                await anyio.sleep(pause)
            if link.checkpoints > checkpoints and backend.capabilities.continues:
                task = await self.continued(task)
