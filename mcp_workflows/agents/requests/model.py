"""What the loop asks of a model, and the arithmetic of tokens where nobody counts them."""

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.tools import ToolDefinition

from mcp_workflows.domain.backend import Effort, Link
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.usage import Usage

BYTES_PER_TOKEN = 4
# About what providers count for the largest image that a tool gives.
_IMAGE_TOKENS = 1600
# For a model that nobody has told us about. If it has less, its first overflow compacts the conversation.
ASSUMED_CONTEXT_WINDOW = 128_000
# Providers keep a cache entry for at least this long after its last use.
CACHE_SECONDS = 300


@dataclass(frozen=True)
class Request:
    system: str
    messages: Sequence[ModelMessage]
    tools: Sequence[ToolDefinition] = ()
    effort: Effort | None = None
    web_search: bool = False
    # A task's first request: other tasks may be about to send everything before its last message too.
    opening: bool = False
    # The answer must be JSON of this schema, which the prompt states. A model may enforce it.
    json_only: dict[str, Any] | None = None


class Model(Protocol):
    # True unless the server has said otherwise.
    sees_images: bool

    @property
    def context_window(self) -> int: ...

    async def respond(self, request: Request, link: Link) -> ModelResponse:
        """Awaits `link.turn()` before, and reports `link.spent` after, whatever it sends.

        The response is `mended`. Raises `CallFailure`, but not if the response says why it stopped.
        """

    async def close(self) -> None: ...


class Rejected(CallFailure):
    """The request itself is unwelcome, so it cost nothing, and another wording of it may do."""


def estimate_tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


def prompt_text(part: UserPromptPart) -> str:
    if isinstance(part.content, str):
        return part.content
    return "".join(item for item in part.content if isinstance(item, str))


def message_text(messages: Iterable[ModelMessage]) -> str:
    """Text that is as long as the messages are for a model. An image is so many spaces."""
    return "\n".join(_part_text(part) for message in messages for part in message.parts)


def _part_text(part: object) -> str:
    if isinstance(part, ToolCallPart):
        return part.tool_name + part.args_as_json_str()
    content = getattr(part, "content", "")
    if isinstance(part, ToolReturnPart | UserPromptPart) and isinstance(content, list):
        image = " " * _IMAGE_TOKENS * BYTES_PER_TOKEN
        return "".join(image if isinstance(item, BinaryContent) else str(item) for item in content)
    return str(content)


def preamble_text(request: Request) -> str:
    tools = [(tool.name, tool.description, tool.parameters_json_schema) for tool in request.tools]
    return json.dumps(tools) + request.system


def request_tokens(request: Request) -> int:
    return estimate_tokens(preamble_text(request) + message_text(request.messages))


def expected_input(request: Request) -> Usage:
    """The provider's count at the latest response, and an estimate of what came after it.

    Only a conversation that no provider has counted is read whole.
    """
    messages = request.messages
    for index in reversed(range(len(messages))):
        if not isinstance(latest := messages[index], ModelResponse):
            continue
        counted = latest.usage
        # A provider that ran tools of its own adds up the counts of several passes.
        if not counted.input_tokens or latest.native_tool_calls:
            break
        new = counted.output_tokens + estimate_tokens(message_text(messages[index + 1 :]))
        caches = counted.cache_read_tokens or counted.cache_write_tokens
        warm = caches and time.time() - latest.timestamp.timestamp() < CACHE_SECONDS
        cached = counted.input_tokens if warm else 0
        return Usage(input=counted.input_tokens + new - cached, cache_read=cached, estimated=True)
    return Usage(input=request_tokens(request), estimated=True)
