"""The MCP client's model, over `sampling/createMessage`. It counts no tokens, so they are estimated."""

from collections.abc import Sequence
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from mcp_workflows.agents.loop.images import images_in
from mcp_workflows.agents.prices import priced
from mcp_workflows.agents.providers import SAMPLING
from mcp_workflows.agents.requests.model import (
    ASSUMED_CONTEXT_WINDOW,
    Request,
    estimate_tokens,
    message_text,
    prompt_text,
    request_tokens,
)
from mcp_workflows.agents.requests.responses import mended
from mcp_workflows.config.settings import Config, Provider
from mcp_workflows.domain.backend import Effort, Link, SamplingChannel
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.usage import Usage

# The protocol demands a limit, and some clients pass it to models that refuse a higher one.
_MAX_TOKENS = 8192
# Sampling has no effort. The nearest thing is how much the client should favour a strong model.
_INTELLIGENCE: dict[Effort, float] = {
    "off": 0.0,
    "minimal": 0.1,
    "low": 0.3,
    "medium": 0.5,
    "high": 0.8,
    "xhigh": 0.9,
    "max": 1.0,
}


class SamplingModel:
    def __init__(self, channel: SamplingChannel, config: Config) -> None:
        self._channel = channel
        self._config = config
        limits = config.providers.get(SAMPLING, Provider(api_key=None))
        # Every client must take images in a request. If its model cannot, it answers with an error.
        self.sees_images = True
        self._max_tokens = limits.max_output_tokens or _MAX_TOKENS
        self.context_window = limits.context_window or ASSUMED_CONTEXT_WINDOW

    async def respond(self, request: Request, link: Link) -> ModelResponse:
        await link.turn()
        with link.busy():
            result = await self._channel.sample(self._parameters(request))
        link.alive()
        response = mended(_response(result))
        usage = Usage(request_tokens(request), estimate_tokens(message_text([response])), estimated=True)
        spec = f"{SAMPLING}:{response.model_name}" if response.model_name else SAMPLING
        link.spent(priced(SAMPLING, usage, self._config), spec)
        return response

    async def close(self) -> None:
        """The channel belongs to the server."""

    def _parameters(self, request: Request) -> dict[str, Any]:
        parameters = {
            "systemPrompt": request.system,
            "messages": _messages(request.messages),
            "maxTokens": self._max_tokens,
        }
        if request.effort:
            parameters["modelPreferences"] = {"intelligencePriority": _INTELLIGENCE[request.effort]}
        if request.tools:
            parameters["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "inputSchema": tool.parameters_json_schema,
                }
                for tool in request.tools
            ]
        return parameters


def _messages(messages: Sequence[ModelMessage]) -> list[dict[str, Any]]:
    sent = []
    for message in messages:
        blocks = [block for part in message.parts if (block := _block(part))]
        # A client without tool calling takes one block for a message, and never a list.
        if all(block["type"] == "text" for block in blocks):
            blocks = [_text("\n\n".join(block["text"] for block in blocks))]
        role = "user" if isinstance(message, ModelRequest) else "assistant"
        sent.append({"role": role, "content": blocks[0] if len(blocks) == 1 else blocks})
        # So the images of tools that were called in text each get a message.
        prompts = [part.content for part in message.parts if isinstance(part, UserPromptPart)]
        images = [
            item
            for items in prompts
            if not isinstance(items, str)
            for item in items
            if isinstance(item, BinaryContent)
        ]
        sent += [{"role": role, "content": _image(image)} for image in images]
    return sent


def _block(part: object) -> dict[str, Any] | None:
    if isinstance(part, UserPromptPart):
        return _text(prompt_text(part))
    if isinstance(part, TextPart):
        return _text(part.content)
    if isinstance(part, ToolCallPart):
        return {"type": "tool_use", "id": part.tool_call_id, "name": part.tool_name, "input": part.args}
    if isinstance(part, ToolReturnPart):
        content = [_text(part.model_response_str()), *map(_image, images_in(part))]
        return {"type": "tool_result", "toolUseId": part.tool_call_id, "content": content}
    return None


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _image(image: BinaryContent) -> dict[str, Any]:
    return {"type": "image", "data": image.base64, "mimeType": image.media_type}


def _response(result: dict[str, Any]) -> ModelResponse:
    content = result.get("content") or []
    parts: list[ModelResponsePart] = []
    for block in content if isinstance(content, list) else [content]:
        if block["type"] == "text":
            parts.append(TextPart(block["text"]))
        elif block["type"] == "tool_use":
            parts.append(ToolCallPart(block["name"], block.get("input"), block["id"]))
    return ModelResponse(
        parts,
        model_name=one_line(result.get("model") or "", 100),
        # The protocol lets a client leave out the reason to stop.
        provider_details={"finish_reason": result.get("stopReason") or "endTurn"},
    )
