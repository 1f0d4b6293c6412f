"""Tool calls that a model wrote into its text, in the notations of the common chat templates."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_ai.messages import ToolCallPart

_TAG = r"(?:tool[_-]?(?:call|use)|function[_-]?call|tools)"
_OPENING = re.compile(
    rf"(?:(?:<\|?{_TAG}\|?>|<\|python_tag\|>|\[TOOL_(?:CALLS?|REQUEST)\])\s*(?:```\w*\s*)?|```{_TAG}\s*)(?=[{{\[])"
)
_JSON_FROM = r'(?:```(?:json)?\s*)?(?=\[?\s*\{\s*"(?:%s)")'
# After other text, JSON that starts in the second way is more likely quoted from a log.
_UNTAGGED = re.compile(
    "^"
    + _JSON_FROM % "name|tool|type|function"
    + r"|\A\s*"
    + _JSON_FROM % "arguments|parameters|id|tool_calls",
    re.MULTILINE,
)
_CLOSING = re.compile(rf"\s*(?:```\s*)?(?:</{_TAG}>|\[(?:END_TOOL_REQUEST|/TOOL_CALL)\])?")
MADE_UP_RESULT = re.compile("<tool_res(?:ult|ponse)")
_NAME = re.compile(r"""["'](?:name|tool)["']\s*:\s*["'](\w+)""")
_ARGUMENT_KEYS = ("arguments", "parameters", "input", "args")
_DECODER = json.JSONDecoder(strict=False)

# These notations put the name outside the JSON, or have none: Qwen Coder's and Llama's, GLM's, Mistral's.
_FUNCTION = re.compile(
    r"(?:<tool_call>\s*)?<function=([\w.-]+)>(.*?)</function>(?:\s*</tool_call>)?", re.DOTALL
)
_UNCLOSED_FUNCTION = re.compile(r"<tool_call>\s*<function=([\w.-]+)>(.*)</tool_call>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_KEYED = re.compile(r"<tool_call>\s*([\w.-]+)\s*(<arg_key>.*?|)</tool_call>", re.DOTALL)
_KEY_AND_VALUE = re.compile(r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL)
_NAME_FIRST = re.compile(r"\[TOOL_CALLS\]([\w.-]+)(?:\[ARGS\])?(\{.*?)(?=\[TOOL_CALLS\]|\Z)", re.DOTALL)
# How a text starts that is a call in any other notation.
_FOREIGN = re.compile(
    r"\s*(?:<[|\uff5c]?(?:\w+:)?(?:tool|function)[_\u2581-]?calls?[^<>\s]*>|\[(?=(\w+)\(\w+=))"
)


class WrittenCalls(NamedTuple):
    before: str
    calls: list[ToolCallPart]
    # Made up without the results.
    after: str
    tagged: bool

    @property
    def are_quoted(self) -> bool:
        """Whether they are an example inside an answer, for a model that has real tool calls too."""
        if not self.before.strip() or not self.after.strip() or MADE_UP_RESULT.match(self.after.lstrip()):
            return False
        on_own_line = self.before.rstrip(" ").endswith("\n") and self.before.count("```") % 2 == 0
        return not (self.tagged and on_own_line)


def find_calls(text: str, tools: Collection[str]) -> WrittenCalls | None:
    tagged = _OPENING.search(text) is not None
    if not tagged and (rewritten := _in_usual_notation(text, tools)) != text:
        text, tagged = rewritten, True
    opening = _OPENING if tagged else _UNTAGGED
    calls: list[ToolCallPart] = []
    position = first = last = 0
    while match := opening.search(text, position):
        if calls and MADE_UP_RESULT.search(text, position, match.start()):
            break
        found, end = _calls_at(text, match.end(), tagged=tagged)
        position = closing.end() if (closing := _CLOSING.match(text, end)) else end
        # Untagged JSON is a call only if it names a tool: otherwise it may be the answer.
        if found := [call for call in found if tagged or call.tool_name in tools]:
            first, last = first if calls else match.start(), position
            calls += found
    return WrittenCalls(text[:first], calls, text[last:], tagged) if calls else _unreadable(text, tools)


def _unreadable(text: str, tools: Collection[str]) -> WrittenCalls | None:
    """It goes on as a call's arguments, so that the model is told and can write it again."""
    start = _FOREIGN.match(text)
    if not start or (start[1] and start[1] not in tools) or not text.rstrip().endswith((">", "]")):
        return None
    name = next((word for word in re.findall(r"[\w-]+", text) if word in tools), "unknown")
    return WrittenCalls("", [ToolCallPart(name, text)], "", True)


def _in_usual_notation(text: str, tools: Collection[str]) -> str:
    def usual(match: re.Match[str]) -> str:
        name, inside = match[1], match[2].strip()
        if not inside and name not in tools and match.re is _KEYED:
            return match[0]
        arguments = (
            inside
            if inside.startswith("{")
            else dict(_PARAMETER.findall(inside) or _KEY_AND_VALUE.findall(inside))
        )
        return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"

    for notation in (_FUNCTION, _UNCLOSED_FUNCTION, _KEYED, _NAME_FIRST):
        if (rewritten := notation.sub(usual, text)) != text:
            return rewritten
    return text


def _calls_at(text: str, start: int, *, tagged: bool) -> tuple[list[ToolCallPart], int]:
    with suppress(ValueError, RecursionError):
        value, end = _DECODER.raw_decode(text, start)
        value = value.get("tool_calls", value) if isinstance(value, dict) else value
        items = value if isinstance(value, list) else [value]
        return [call for item in items if (call := _call(item, tagged=tagged))], end
    # Broken JSON goes on as a call's arguments, so that the model is told and can write it again.
    broken = text[start:].partition("</tool")[0]
    if tagged and (name := _NAME.search(broken)):
        return [ToolCallPart(name[1], broken)], start + len(broken)
    return [], start + 1


def _call(item: Any, *, tagged: bool) -> ToolCallPart | None:
    if isinstance(item, dict) and isinstance(item.get("function"), dict):
        item = item["function"]
    if not isinstance(item, dict) or not isinstance(name := item.get("name", item.get("tool")), str):
        return None
    name = name.removeprefix("functions.")
    for key in _ARGUMENT_KEYS:
        if isinstance(item.get(key), dict | str):
            return ToolCallPart(name, item[key])
    flat = {key: value for key, value in item.items() if key not in ("name", "tool", *_ARGUMENT_KEYS)}
    return ToolCallPart(name, flat) if tagged else None
