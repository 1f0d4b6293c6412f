"""A backend that spends nothing and makes its answers up, the same for the same conversation."""

import json
from hashlib import blake2s

import anyio

from mcp_workflows.domain.backend import AgentTask, Capabilities, Link, Reply
from mcp_workflows.domain.usage import Usage

_CHARS_PER_TOKEN = 4


class MockBackend:
    capabilities = Capabilities(placeholder=True)

    def __init__(self, list_length: int = 2) -> None:
        self._list_length = list_length

    async def run(self, task: AgentTask, link: Link) -> Reply:
        await link.turn()
        # The whole conversation is a hash of its prompts, which also seeds the answer.
        conversation = task.conversation or ""
        if task.prompt is not None:
            said = (conversation + task.prompt).encode(errors="replace")
            conversation = blake2s(said, digest_size=6).hexdigest()
        if task.schema is None:
            text = f"[mock answer {conversation}: no model ran]"
        else:
            text = await anyio.to_thread.run_sync(self._json_answer, task, conversation)
        asked = len(task.instructions) + len(task.prompt or "")
        link.spent(Usage(_tokens(asked), _tokens(len(text)), estimated=True), "mock")
        link.checkpoint(conversation)
        return Reply(text)

    def _json_answer(self, task: AgentTask, seed: str) -> str:
        from mcp_workflows.agents.placeholders import placeholder

        return json.dumps(placeholder(task.schema or {}, seed, self._list_length))

    async def close(self) -> None:
        """It holds nothing."""


def _tokens(characters: int) -> int:
    return characters // _CHARS_PER_TOKEN + 1
