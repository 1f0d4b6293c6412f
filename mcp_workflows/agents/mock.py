"""A backend that spends nothing and makes its answers up, the same for the same conversation."""

import json
from hashlib import blake2s
from typing import Any

import anyio

from mcp_workflows.domain.backend import AgentTask, Capabilities, Link, Reply
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.given_answers import GivenAnswers
from mcp_workflows.domain.schemas import violations
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.usage import Usage

_CHARS_PER_TOKEN = 4


class MockBackend:
    capabilities = Capabilities(placeholder=True)

    def __init__(self, list_length: int = 2, given: GivenAnswers | None = None) -> None:
        self._list_length, self._given = list_length, given

    async def run(self, task: AgentTask, link: Link) -> Reply:
        await link.turn()
        # The whole conversation is a hash of its prompts, which also seeds the answer.
        conversation = task.conversation or ""
        if task.prompt is not None:
            said = (conversation + task.prompt).encode(errors="replace")
            conversation = blake2s(said, digest_size=6).hexdigest()
        if self._given and (key := self._given.key_for(task.label)) is not None:
            text = await anyio.to_thread.run_sync(_given_text, key, self._given.values[key], task)
        elif task.schema is None:
            text = f"[mock answer {conversation}: no model ran]"
        else:
            text = await anyio.to_thread.run_sync(self._json_answer, task, conversation)
        asked = len(task.instructions) + len(task.prompt or "")
        link.spent(Usage(_tokens(asked), _tokens(len(text or "")), estimated=True), "mock")
        link.checkpoint(conversation)
        if text is None:
            raise CallFailure(Cause.EMPTY, "It failed on purpose: answers gives it null.")
        return Reply(text)

    def _json_answer(self, task: AgentTask, seed: str) -> str:
        from mcp_workflows.agents.placeholders import placeholder

        return json.dumps(placeholder(task.schema or {}, seed, self._list_length))

    async def close(self) -> None:
        """It holds nothing."""


def _given_text(key: str, value: Any, task: AgentTask) -> str | None:
    if value is None or (task.schema is None and isinstance(value, str)):
        return value
    if task.schema is not None and (problems := violations(task.schema, value)):
        # Asking for a repair would only bring the same value again.
        problem = f"The value of {one_line(key, 80)!r} in answers does not meet the call's schema"
        raise CallFailure(Cause.SCHEMA, f"{problem}: {'; '.join(problems)}")
    return json.dumps(value, ensure_ascii=False)


def _tokens(characters: int) -> int:
    return characters // _CHARS_PER_TOKEN + 1
