"""Tools for a model without tool calling: described in the system prompt, and called in its text.

The conversation holds ordinary tool calls either way, so it can go on with a model that has them.
"""

import json
import re
from collections.abc import Collection
from contextlib import suppress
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

from mcp_workflows.agents.loop.model import Model, Request
from mcp_workflows.agents.loop.responses import mended
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.errors import CallFailure

_HOW_TO_CALL = """\
To call a tool, write this and then stop. You may write several. The results come in the next message.
<tool_call>{"name": "TOOL", "arguments": {...}}</tool_call>
A message without a tool call is your final answer. The tools:"""

# Ollama's words for a model whose template has no tools, and vLLM's and llama.cpp's when not set up for them.
_NO_TOOLS = re.compile("does not support tools|--enable-auto-tool-choice|requires --jinja")
_OPENING = re.compile(r"(?:<tool[_-]?(?:call|use)>\s*(?:```\w*\s*)?|```tool[_-]?(?:call|use)\s*)(?=[{\[])")
_UNTAGGED = re.compile(r"^(?:```(?:json)?\s*)?(?=\[?\s*\{\s*\"(?:name|tool)\")", re.MULTILINE)
_CLOSING = re.compile(r"\s*(?:```\s*)?(?:</tool[_-]?(?:call|use)>)?")
_NAME = re.compile(r"""["'](?:name|tool)["']\s*:\s*["'](\w+)""")
_ARGUMENT_KEYS = ("arguments", "parameters", "input", "args")
_DECODER = json.JSONDecoder(strict=False)


class TextTools:
    """With `native_first`, it steps in only once the server has said that it has no tool calling."""

    def __init__(self, model: Model, *, native_first: bool = False) -> None:
        self._model = model
        self._native = native_first
        self.context_window = model.context_window

    async def respond(self, request: Request, link: Link) -> ModelResponse:
        if self._native:
            try:
                return await self._model.respond(request, link)
            except CallFailure as failure:
                if not _NO_TOOLS.search(failure.message):
                    raise
                self._native = False
        response = await self._model.respond(_in_text(request), link)
        if not request.tools:
            return response
        parts = read_calls(response.text or "", [tool.name for tool in request.tools])
        return mended(replace(response, parts=parts))

    async def close(self) -> None:
        await self._model.close()


def read_calls(text: str, tools: Collection[str]) -> list[ModelResponsePart]:
    """The text before the first call, then the calls. What follows them was made up without the results."""
    tagged = _OPENING.search(text) is not None
    opening = _OPENING if tagged else _UNTAGGED
    calls: list[ToolCallPart] = []
    position = lead = 0
    while match := opening.search(text, position):
        if calls and "<tool_result" in text[position : match.start()]:
            break
        found, end = _calls_at(text, match.end(), tagged=tagged)
        # Untagged JSON is a call only if it names a tool: otherwise it may be the answer.
        found = [call for call in found if tagged or call.tool_name in tools]
        if found and not calls:
            lead = match.start()
        calls += found
        position = closing.end() if (closing := _CLOSING.match(text, end)) else end
    if not calls:
        return [TextPart(text)]
    return [TextPart(said), *calls] if (said := text[:lead].strip()) else [*calls]


def _calls_at(text: str, start: int, *, tagged: bool) -> tuple[list[ToolCallPart], int]:
    with suppress(ValueError, RecursionError):
        value, end = _DECODER.raw_decode(text, start)
        items = value if isinstance(value, list) else [value]
        return [call for item in items if (call := _call(item, tagged=tagged))], end
    # Broken JSON goes on as a call's arguments, so that the model is told and can write it again.
    broken = text[start:].partition("</tool")[0]
    if tagged and (name := _NAME.search(broken)):
        return [ToolCallPart(name[1], broken)], start + len(broken)
    return [], start + 1


def _call(item: Any, *, tagged: bool) -> ToolCallPart | None:
    if not isinstance(item, dict) or not isinstance(name := item.get("name", item.get("tool")), str):
        return None
    for key in _ARGUMENT_KEYS:
        if isinstance(item.get(key), dict | str):
            return ToolCallPart(name, item[key])
    flat = {key: value for key, value in item.items() if key not in ("name", "tool", *_ARGUMENT_KEYS)}
    return ToolCallPart(name, flat) if tagged else None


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
    results = [
        f"<tool_result name={_compact(part.tool_name)}>\n{part.content}\n</tool_result>"
        for part in message.parts
        if isinstance(part, ToolReturnPart)
    ]
    return ModelRequest([UserPromptPart("\n".join(results))]) if results else message


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
