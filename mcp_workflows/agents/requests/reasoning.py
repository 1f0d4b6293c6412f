"""Earlier reasoning that a provider will not take back.

It is sealed to the tools, the account or the resource that it was made with, and any of those can change
before a conversation goes on. The conversation can do without it.
"""

import re
from dataclasses import replace

from pydantic_ai.messages import ModelMessage, ModelResponse, ModelResponsePart, TextPart, ToolCallPart

from mcp_workflows.agents.requests.responses import is_commentary
from mcp_workflows.domain.errors import CallFailure, Cause

_BLAMES_REASONING = re.compile(
    # Anthropic and Google.
    r"signature|thinking`? blocks?\b|bound to a different conversation"
    # OpenAI and Azure.
    r"|encrypted[ _]content|\brs_\w+|item was created under a different",
    re.IGNORECASE,
)


def blames_reasoning(failure: CallFailure) -> bool:
    return failure.cause is Cause.PROVIDER and bool(_BLAMES_REASONING.search(failure.message))


def without_reasoning(message: ModelMessage) -> ModelMessage:
    """Keeps only what the model said and called.

    Ids and the provider's own searches are tied to the reasoning.
    """
    if not isinstance(message, ModelResponse):
        return message
    parts: list[ModelResponsePart] = []
    for part in message.parts:
        if isinstance(part, ToolCallPart):
            parts.append(ToolCallPart(part.tool_name, part.args_as_dict(), part.tool_call_id))
        elif isinstance(part, TextPart) and is_commentary(part):
            parts.append(replace(part, id=None))
        elif isinstance(part, TextPart) and part.content:
            parts.append(TextPart(part.content))
    return replace(message, parts=parts)
