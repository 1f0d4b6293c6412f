"""Gets a valid answer out of a backend: retries after passing trouble, repairs after a bad value.

Each attempt goes on from the conversation so far, so no finished turn is paid for again.
"""

import asyncio
import json
import math
import time
from dataclasses import replace
from typing import Any

from mcp_workflows.domain.backend import AgentTask, Backend, Entry, Reply
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.limits import MAX_VALUE_DEPTH, SCHEMA_ATTEMPTS
from mcp_workflows.domain.schemas import violations
from mcp_workflows.domain.text import head_and_tail
from mcp_workflows.engine.link import CallLink

_THROTTLING = (Cause.THROTTLED, Cause.OVERLOADED)
_PASSING = (Cause.CONNECTION, Cause.STALLED)
# The pauses before a second and a third attempt at the same turn.
_RETRY_SECONDS = (0.25, 1.0)


async def valid_answer(backend: Backend, task: AgentTask, link: CallLink, throttle_seconds: float) -> Any:
    first = task
    for attempt in range(1, SCHEMA_ATTEMPTS + 1):
        reply = await _reply(backend, task, link, throttle_seconds)
        value, problems = (reply.text, []) if task.schema is None else read_value(reply.text, task.schema)
        if not problems:
            if task.gate and not reply.gated:
                raise CallFailure(Cause.WORKER, "The worker did not run the gate. Update it to this version.")
            return value
        listed = "\n".join(f"- {problem}" for problem in problems)
        link.record(Entry("note", f"Answer {attempt} does not meet the schema:\n{listed}\n{reply.text}"))
        repair = f"Your answer does not meet the schema:\n{listed}\nGive the whole answer again, corrected."
        if backend.capabilities.continues and link.conversation:
            task = replace(task, prompt=repair, conversation=link.conversation, fork=False)
        else:
            task = replace(first, prompt=f"{first.prompt}\n\nYou answered:\n{reply.text}\n\n{repair}")
    raise CallFailure(
        Cause.SCHEMA,
        f"No answer met the schema in {SCHEMA_ATTEMPTS} attempts:\n{listed}\n"
        f"The last was: {head_and_tail(reply.text, 500)}",
    )


def read_value(text: str, schema: dict[str, Any]) -> tuple[Any, list[str]]:
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite)
        if _too_deep(value):
            return None, [f"$: it is nested too deeply, over {MAX_VALUE_DEPTH} levels"]
        return value, violations(schema, value)
    except ValueError as error:
        return None, [f"$: it is not JSON ({error})"]
    except RecursionError:
        return None, ["$: it is nested too deeply, or the schema refers to itself without end"]


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is no JSON number")
    return number


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_VALUE_DEPTH + 1):
        parents = [node for node in level if isinstance(node, dict | list)]
        if not parents:
            return False
        level = [child for node in parents for child in (node.values() if isinstance(node, dict) else node)]
    return True


async def _reply(backend: Backend, task: AgentTask, link: CallLink, throttle_seconds: float) -> Reply:
    retries, throttled_since = 0, None
    while True:
        turns, conversation, began = link.turns, link.conversation, time.monotonic()
        try:
            return await _attempt(backend, task, link)
        except CallFailure as failure:
            sent_at, link.sent_at = link.sent_at or began, None
            if link.turns > turns:
                retries, throttled_since = 0, None
            if failure.cause in _THROTTLING:
                # A wait for a slot tells how long other calls work, not how long throttling lasts.
                now = time.monotonic() - link.slot.requeued_seconds
                throttled_since = throttled_since or now
                _give_up_if_too_long(failure, now - throttled_since, throttle_seconds)
                link.backoff.throttled(failure, sent_at)
            elif failure.cause in _PASSING and retries < len(_RETRY_SECONDS):
                await asyncio.sleep(_RETRY_SECONDS[retries])
                retries += 1
            else:
                raise
            link.record(Entry("note", f"Trying again after {failure.cause}: {failure.message}"))
        if link.conversation is not conversation and backend.capabilities.continues:
            task = replace(task, prompt=None, conversation=link.conversation, fork=False)


async def _attempt(backend: Backend, task: AgentTask, link: CallLink) -> Reply:
    await link.wait_for_backoff()
    if backend.capabilities.streams:
        reply = await link.watchdog.watch(backend.run(task, link))
    else:
        reply = await backend.run(task, link)
    link.answered()
    return reply


def _give_up_if_too_long(failure: CallFailure, lasted: float, allowed: float) -> None:
    if lasted + (failure.retry_after or 0) > allowed:
        raise CallFailure(
            failure.cause,
            f"{failure.message} (This outlasts throttle_timeout_seconds, {allowed:g} s. Resume later.)",
        )
