"""Structured answers: how any JSON Schema is asked for, and how the value is found in what comes back.

No provider's strict mode takes open objects, optional fields or every root, so the schema becomes the
parameters of an ordinary tool, or is stated in the prompt. The engine checks the value.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_ai.tools import ToolDefinition

from mcp_workflows.agents.models.api import ANSWER_TOOL
from mcp_workflows.agents.plain_schemas import unquoted
from mcp_workflows.domain.schemas import violations
from mcp_workflows.domain.text import well_formed

_WRAPPER = "value"
# Providers want a plain object at the root of a tool's parameters.
_NOT_AT_ROOT = frozenset({"anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"})
_FENCED = re.compile(r"^[ \t]*```[\w ]*\r?\n(.*?)```[ \t\r]*$", re.DOTALL | re.MULTILINE)
_JSON_START = re.compile(r"(?:^|: )(?=[{\[])", re.MULTILINE)
_STARTS_TRIED = 20


def answer_tool(schema: dict[str, Any]) -> ToolDefinition:
    description = "Give your final answer. Call it once, when the work is done; it ends the task."
    return ToolDefinition(
        name=ANSWER_TOOL, description=description, parameters_json_schema=_parameters(schema), strict=False
    )


def how_to_answer(schema: dict[str, Any] | None, *, has_tool: bool) -> str:
    """What a prompt must add when the answer is not to go through the answer tool."""
    lead = f"This time, do not call {ANSWER_TOOL}. " if has_tool else ""
    if schema is None:
        return f"\n\n{lead}Answer in text." if has_tool else ""
    stated = well_formed(json.dumps(schema, ensure_ascii=False))
    return f"\n\n{lead}Your final message must be only a JSON value that meets this JSON Schema:\n{stated}"


def answer_in_call(arguments: dict[str, Any], tool_schema: dict[str, Any], schema: dict[str, Any]) -> str:
    """The value as JSON text. `schema` differs from the tool's in a fork that asks for something else."""
    if not (_is_wrapped(tool_schema) and _WRAPPER in arguments):
        return _best([arguments], schema)
    value = arguments[_WRAPPER]
    return _best([value, *(_parsed(value) if isinstance(value, str) else ())], schema)


def answer_in_text(text: str, schema: dict[str, Any]) -> str:
    """The value as JSON text, or `text` if it holds none."""
    values = [candidate for value in _json_in(text) for candidate in _unwrapped(value, schema)]
    if values:
        return _best([*values, text.strip()] if schema.get("type") == "string" else values, schema)
    # Bare words are an answer only to a schema that asks for a string, not to one that allows anything.
    wants_string = schema.get("type") == "string" or "enum" in schema
    return _best([text.strip()], schema) if wants_string else text


def _best(values: list[Any], schema: dict[str, Any]) -> str:
    # Some models send an array, an object or a number as a string of JSON, at any depth.
    values = [*values, *(typed for value in values if (typed := unquoted(value, schema)) != value)]
    valid = (value for value in values if len(values) == 1 or not violations(schema, value))
    return well_formed(json.dumps(next(valid, values[0]), ensure_ascii=False))


def _json_in(text: str) -> Iterator[Any]:
    """JSON that is all of the text, is fenced or ends it. JSON in mid-sentence is no answer."""
    if whole := _parsed(text):
        yield from whole
        return
    for block in reversed(_FENCED.findall(text)):
        yield from _parsed(block)
    for _, start in zip(range(_STARTS_TRIED), _JSON_START.finditer(text), strict=False):
        yield from _parsed(text[start.end() :])


def _parsed(text: str) -> list[Any]:
    with suppress(ValueError, RecursionError):
        return [json.loads(text, strict=False)]
    return []


def _unwrapped(value: Any, schema: dict[str, Any]) -> Iterator[Any]:
    # A small model writes its tool call as text.
    if isinstance(value, dict) and value.get("name") == ANSWER_TOOL:
        value = value.get("arguments", value.get("parameters", value))
    yield value
    if _is_wrapped(schema) and isinstance(value, dict) and list(value) == [_WRAPPER]:
        yield value[_WRAPPER]


def _is_wrapped(schema: dict[str, Any]) -> bool:
    return schema.get("type") != "object" or not _NOT_AT_ROOT.isdisjoint(schema)


def _parameters(schema: dict[str, Any]) -> dict[str, Any]:
    wrapped = _is_wrapped(schema)

    def repoint(node: dict[str, Any]) -> dict[str, Any]:
        reference = node.get("$ref")
        if isinstance(reference, str) and re.match(r"#($|/(?!\$defs/|definitions/))", reference):
            node["$ref"] = f"#/properties/{_WRAPPER}{reference[1:]}"
        return node

    text = well_formed(json.dumps(schema, ensure_ascii=False))
    root: dict[str, Any] = json.loads(text, object_hook=repoint if wrapped else None)
    root.pop("$schema", None)
    if wrapped:
        definitions = {key: root.pop(key) for key in list(root) if key in ("$defs", "definitions", "$id")}
        return {"type": "object", "properties": {_WRAPPER: root}, "required": [_WRAPPER], **definitions}
    # OpenAI insists on `properties`, and an empty list of them reads as "send nothing".
    return root if "properties" in root else {"properties": {}, "additionalProperties": True, **root}
