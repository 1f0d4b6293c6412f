"""Images in tools' results, and what a model that cannot see gets in their place."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai.messages import BinaryContent, ModelMessage, ModelRequest, ToolCallPart, ToolReturnPart

from mcp_workflows.agents.tools.tool import Image, ToolAnswer
from mcp_workflows.domain.errors import CallFailure, Cause

_BLAMES_IMAGES = re.compile(
    r"\bimage(?:s|_url)?\b|\bvision\b|multi-?modal|content must be a string", re.IGNORECASE
)
_NAMES_A_LIMIT = re.compile(r"at most [1-9]|too (?:many|large)|exceed|maximum", re.IGNORECASE)
_OVER_LIMIT = (
    "[The image was taken out, as your model's server refused so many or so large. Read fewer at once.]"
)


def tool_result(call: ToolCallPart, answer: ToolAnswer) -> ToolReturnPart:
    text = answer.text or "(no output)"
    images = [BinaryContent(image.data, media_type=image.media_type) for image in answer.images]
    return ToolReturnPart(call.tool_name, [text, *images] if images else text, call.tool_call_id)


def images_in(result: ToolReturnPart) -> list[BinaryContent]:
    return [file for file in result.files if isinstance(file, BinaryContent)]


def has_images(messages: Sequence[ModelMessage]) -> bool:
    return any(isinstance(part, ToolReturnPart) and part.files for each in messages for part in each.parts)


def blames_images(failure: CallFailure, spec: str) -> bool:
    """Ollama and llama.cpp say so with a 500, which otherwise means a passing fault."""
    said = failure.message.replace(spec.partition(":")[2] or spec, "")
    return failure.cause in (Cause.PROVIDER, Cause.CONNECTION, Cause.SAMPLING) and bool(
        _BLAMES_IMAGES.search(said)
    )


def is_over_limit(failure: CallFailure) -> bool:
    """Whether a failure that blames images comes from a model that does see them."""
    return bool(_NAMES_A_LIMIT.search(failure.message))


def without_images(message: ModelMessage, *, over_limit: bool = False) -> ModelMessage:
    if not isinstance(message, ModelRequest):
        return message
    return replace(
        message,
        parts=[
            _as_text(part, over_limit) if isinstance(part, ToolReturnPart) else part for part in message.parts
        ],
    )


def _as_text(result: ToolReturnPart, over_limit: bool) -> ToolReturnPart:
    images = tuple(Image(image.media_type, image.data) for image in images_in(result))
    text = result.model_response_str()
    text = (
        f"{text}\n{_OVER_LIMIT}" if over_limit and images else ToolAnswer(text, images).without_images().text
    )
    return ToolReturnPart(result.tool_name, text, result.tool_call_id)
