"""Lets the first of several requests with the same long prefix fill the provider's cache for the rest.

A cache entry can be read only once its request has begun to answer, so siblings sent together would
each pay in full. They wait for the first one's first chunk, and never for long.
"""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
from pydantic_ai.messages import UserPromptPart

from mcp_workflows.agents.requests.model import Request, estimate_tokens, message_text, preamble_text
from mcp_workflows.domain.backend import Link

# Below this, providers cache little or nothing, and waiting would cost more than it saves.
WORTH_WARMING_TOKENS = 2048
MAX_WAIT_SECONDS = 10.0
# Providers keep an entry for at least five minutes after its last use.
_WARM_SECONDS = 240


@dataclass
class _Prefix:
    answered: anyio.Event = field(default_factory=anyio.Event)
    last_used: float = field(default_factory=time.monotonic)


def _shared_text(request: Request) -> str:
    """All before the prompt, and the prompt up to its cache marker if it has one."""
    *earlier, last = request.messages
    prompt = last.parts[-1]
    start = (
        prompt.content[0]
        if isinstance(prompt, UserPromptPart) and not isinstance(prompt.content, str)
        else ""
    )
    return preamble_text(request) + message_text(earlier) + (start if isinstance(start, str) else "")


class Warmup:
    """Holds a request back only while a sibling with its prefix awaits a first chunk."""

    def __init__(self) -> None:
        self._prefixes: dict[int, _Prefix] = {}

    @asynccontextmanager
    async def queue(self, request: Request, link: Link) -> AsyncIterator[Callable[[], None]]:
        """Hold this around the request, and call what it gives when a chunk arrives."""
        shared = _shared_text(request) if request.opening else ""
        if estimate_tokens(shared) < WORTH_WARMING_TOKENS:
            yield lambda: None
            return
        key, now = hash((shared, request.effort, request.web_search)), time.monotonic()
        if (prefix := self._prefixes.get(key)) and now - prefix.last_used < _WARM_SECONDS:
            prefix.last_used = now
            if not prefix.answered.is_set():
                with link.busy(), anyio.move_on_after(MAX_WAIT_SECONDS):
                    await prefix.answered.wait()
            # If the first is that slow, nobody else should wait for it.
            prefix.answered.set()
            yield lambda: None
            return
        prefix = self._prefixes[key] = _Prefix()
        try:
            yield prefix.answered.set
        finally:
            if not prefix.answered.is_set():
                prefix.answered.set()
                self._prefixes.pop(key, None)
