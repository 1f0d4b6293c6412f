"""Tools that are called in a model's text: it has no tool calling, or its server failed to parse the call.

The conversation holds ordinary tool calls either way, so it can go on with a model that has them.
"""

import json
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from mcp_workflows.agents.loop.final_text import STARTS_ANSWER, unfinished_text
from mcp_workflows.agents.loop.written_calls import MADE_UP_RESULT, find_calls
from mcp_workflows.agents.loop.written_thoughts import without_thoughts
from mcp_workflows.agents.models.api import ANSWER_TOOL
from mcp_workflows.agents.plain_schemas import unquoted
from mcp_workflows.agents.requests.model import Model, Request
from mcp_workflows.agents.requests.responses import answer_text, mended
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.errors import CallFailure

_HOW_TO_CALL = """\
To call a tool, write this and then stop. You may write several. The results come in the next message.
<tool_call>{"name": "TOOL", "arguments": {...}}</tool_call>
A message without a tool call is your final answer. The tools:"""

# Ollama's words for a model whose template has no tools, and vLLM's and llama.cpp's when not set up for them.
_NO_TOOLS = re.compile("does not support tools|--enable-auto-tool-choice|requires --jinja")
_OTHER_NAMES_OF_PATH = ("file", "file_path", "filepath", "filePath", "filename", "file_name")


class TextTools:
    """With `native_first`, it steps in only once the server has said that it has no tool calling.

    A model that `tangles` may leave thoughts and calls in its text even so.
    """

    def __init__(self, model: Model, *, native_first: bool = False, tangles: bool = False) -> None:
        self._model = model
        self._native = native_first
        self._tangles = tangles

    @property
    def context_window(self) -> int:
        return self._model.context_window

    @property
    def sees_images(self) -> bool:
        return self._model.sees_images

    @sees_images.setter
    def sees_images(self, sees: bool) -> None:
        self._model.sees_images = sees

    async def respond(self, request: Request, link: Link) -> ModelResponse:
        if self._native:
            try:
                return await self._ask(request, link)
            except CallFailure as failure:
                if not _NO_TOOLS.search(failure.message):
                    raise
                self._native = False
        response = await self._ask(_in_text(request), link)
        if not request.tools:
            return response
        text = answer_text(response)
        parts = read_calls(unfinished_text(request.messages) + text, [tool.name for tool in request.tools])
        if not any(isinstance(part, ToolCallPart) for part in parts):
            parts = [TextPart(text)]
        return _with_typed_arguments(mended(replace(response, parts=parts)), request)

    async def close(self) -> None:
        await self._model.close()

    async def _ask(self, request: Request, link: Link) -> ModelResponse:
        response = await self._model.respond(request, link)
        return _untangled(response, request) if self._tangles else response


def read_calls(text: str, tools: Collection[str]) -> list[ModelResponsePart]:
    """The text before the first call, then the calls. What follows them was made up without the results."""
    found = find_calls(text, tools)
    if found is None:
        return [TextPart(text)]
    return [TextPart(said), *found.calls] if (said := found.before.strip()) else [*found.calls]


def _untangled(response: ModelResponse, request: Request) -> ModelResponse:
    """With the thoughts and tool calls that a server's parser left in the text taken out of it."""
    # A thought or a call may have begun in a turn that was cut short.
    begun = unfinished_text(request.messages) if response.text else ""
    text, parts = begun + answer_text(response), list(response.parts)
    thought = response.thinking or ""
    if not thought and (answer := without_thoughts(text)) != text:
        text, parts = answer, [TextPart(answer), *response.tool_calls]
        response = replace(response, metadata=STARTS_ANSWER) if begun else response
    elif thought and len(parts) > 1 and isinstance(parts[1], TextPart):
        parts[1] = replace(parts[1], content=parts[1].content.lstrip("\n"))
    if request.tools and not response.tool_calls and response.finish_reason in ("stop", "tool_call"):
        found = find_calls(text if text.strip() else thought, [tool.name for tool in request.tools])
        # A thought may only consider a call, unless the turn ends with it.
        if found and not (found.are_quoted if text.strip() else found.after.strip() or not found.tagged):
            said = found.before.strip() if text.strip() else ""
            parts = [part for part in parts if not isinstance(part, TextPart)]
            parts += [TextPart(said), *found.calls]
        elif MADE_UP_RESULT.match(text.lstrip()):
            # It spoke for a tool, and the rest builds on that. An empty turn gets it a nudge.
            parts = []
    return _with_typed_arguments(mended(replace(response, parts=parts)), request)


def _with_typed_arguments(response: ModelResponse, request: Request) -> ModelResponse:
    schemas = {tool.name: tool.parameters_json_schema for tool in request.tools}
    parts = [
        replace(part, args=_fitted(part, schemas[part.tool_name]))
        if isinstance(part, ToolCallPart) and part.tool_name in schemas
        else part
        for part in response.parts
    ]
    return replace(response, parts=parts)


def _fitted(call: ToolCallPart, schema: dict[str, Any]) -> Any:
    arguments, known = dict(call.args_as_dict()), schema.get("properties", {})
    # Small models call a path what their training did, and do so again when they are told not to.
    if call.tool_name != ANSWER_TOOL and "path" in known and "path" not in arguments:
        for name in _OTHER_NAMES_OF_PATH:
            if name in arguments and name not in known:
                arguments["path"] = arguments.pop(name)
                break
    return unquoted(arguments, schema)


def _in_text(request: Request) -> Request:
    system = request.system
    if request.tools:
        described = [
            f"- {tool.name}: {tool.description} Arguments: {_compact(tool.parameters_json_schema)}"
            for tool in request.tools
        ]
        system = "\n".join([system, "", _HOW_TO_CALL, *described])
    return replace(request, system=system, tools=(), messages=[_as_text(each) for each in request.messages])


def _as_text(message: ModelMessage) -> ModelMessage:
    if isinstance(message, ModelResponse):
        calls = [
            f"<tool_call>{_compact({'name': call.tool_name, 'arguments': call.args})}</tool_call>"
            for call in message.tool_calls
        ]
        return replace(message, parts=[TextPart("\n".join([message.text or "", *calls]).strip())])
    returns = [part for part in message.parts if isinstance(part, ToolReturnPart)]
    if not returns:
        return message
    text = "\n".join(
        f"<tool_result name={_compact(part.tool_name)}>\n{part.model_response_str()}\n</tool_result>"
        for part in returns
    )
    images = [file for part in returns for file in part.files]
    return ModelRequest([UserPromptPart([text, *images] if images else text)])


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
