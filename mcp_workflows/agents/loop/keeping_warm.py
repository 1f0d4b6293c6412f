"""Keeps a conversation in the provider's cache while its agent waits, if that costs less than losing it."""

import time
from dataclasses import replace

import anyio
from pydantic_ai.messages import ModelRequest, UserPromptPart

from mcp_workflows.agents.requests.api_model import ApiModel
from mcp_workflows.agents.requests.model import Request, expected_input
from mcp_workflows.domain.backend import Entry, Link
from mcp_workflows.domain.usage import Usage

_PING = "This message only keeps the conversation open. Call no tool, and answer only: OK"
_PING_OUTPUT_TOKENS = 50
# A ping goes out when this share of an entry's life is over.
_DUE = 0.9
# The agent may never go on, so pings may cost only this share of what they would then save.
_STAKE = 0.5


async def keep_warm(model: ApiModel, request: Request, link: Link) -> None:
    """`request` holds the conversation. Returns when no further ping would pay. Raises `CallFailure`."""
    tokens = expected_input(request).cache_read
    ping = model.tariff.priced(Usage(cache_read=tokens, output=_PING_OUTPUT_TOKENS)).usd
    lost = model.tariff.priced(Usage(cache_write=tokens)).usd
    if not (tokens and ping):
        return
    latest = next(message for message in reversed(request.messages) if message.kind == "response")
    # An entry's life starts with the request that used it, however long the answer took.
    used_at = (latest.request_timestamp or latest.timestamp).timestamp()
    messages = [*request.messages, ModelRequest([UserPromptPart(_PING)])]
    for _ in range(int((lost - ping) * _STAKE / ping)):
        await anyio.sleep(max(used_at + model.cache_seconds * _DUE - time.time(), 0))
        # The machine may have been asleep.
        if time.time() > used_at + model.cache_seconds:
            return
        used_at = time.time()
        response = await model.respond(replace(request, messages=messages, opening=False), link)
        if not response.usage.cache_read_tokens:
            return
        link.record(Entry("note", f"Kept {tokens:,} tokens in the provider's cache while waiting."))
