"""An MCP tool's schema as providers take it. One schema that they refuse fails the whole request.

The server checks the arguments itself, so a looser schema loses nothing.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any

from jsonschema import Draft202012Validator

from mcp_workflows.agents.plain_schemas import alternatives, plain_schema, referenced
from mcp_workflows.domain.errors import Refusal

Schema = dict[str, Any]

_COMBINATIONS = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_TOP = (*_COMBINATIONS, "enum", "not", "$schema")
_HOLD_ONE = (
    *("items", "contains", "not", "if", "then", "else"),
    *("propertyNames", "additionalProperties", "unevaluatedProperties"),
)
_HOLD_A_LIST = (*_COMBINATIONS, "prefixItems")
_HOLD_A_MAP = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
# Anthropic's rule for the name of a property.
_NAME_CHARS = 64
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_.-]")
_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)


class ToolSchema:
    """`offered` is what a model is shown. Raises `Refusal` for a schema that cannot be mended."""

    def __init__(self, own: Schema) -> None:
        try:
            self._own = _as_one_object(own if _META.is_valid(own) else _each_part(own, _valid_keywords))
            self._stand_ins = _stand_in_names(self._own)
            if self._stand_ins:
                # A reference may lead through a name that changes.
                self._own = plain_schema(self._own)
            self.offered: Schema = _each_part(self._own, self._mended)
            problem = next((error.message for error in _META.iter_errors(self.offered)), None)
        except RecursionError:
            problem = "it is nested too deeply"
        if problem:
            raise Refusal(problem)

    def _mended(self, part: Schema) -> Schema:
        if "$ref" in part and referenced(self._own, part["$ref"]) is None:
            del part["$ref"]
        kinds = part.get("type", [])
        if "array" in ([kinds] if isinstance(kinds, str) else kinds) and not part.get("items"):
            part["items"] = {}
        names = self._stand_ins
        if "properties" in part:
            part["properties"] = {names.get(name, name): each for name, each in part["properties"].items()}
        if "required" in part:
            part["required"] = [names.get(name, name) for name in part["required"]]
        return part

    def for_server(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A model's arguments, under the server's own names."""
        return self._restored(arguments, [self._own]) if self._stand_ins else arguments

    def _restored(self, value: Any, schemas: list[Any]) -> Any:
        """Restores the names by the schema, as a key in free-form data may only look like a stand-in."""
        parts = alternatives(schemas, self._own)
        if isinstance(value, list):
            items = [each for part in parts for each in (part.get("items"), *part.get("prefixItems", ()))]
            return [self._restored(item, items) for item in value]
        if not isinstance(value, dict):
            return value
        known = [part.get("properties", {}) for part in parts]
        own_names = {self._stand_ins.get(name): name for properties in known for name in properties}
        others = [
            each
            for part in parts
            for each in (part.get("additionalProperties"), *part.get("patternProperties", {}).values())
        ]
        restored = {}
        for key, item in value.items():
            name = own_names.get(key, key)
            restored[name] = self._restored(item, [each[name] for each in known if name in each] or others)
        return restored


def _each_part(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy in which `change` has had the schema and each one inside it, the innermost first."""
    if not isinstance(schema, dict):
        return schema if isinstance(schema, bool) else {}
    part = dict(schema)
    # Draft 7 writes a tuple as a list of schemas.
    if isinstance(part.get("items"), list):
        part["prefixItems"] = part.pop("items")
    for key, value in part.items():
        if key in _HOLD_ONE:
            part[key] = _each_part(value, change)
        elif key in _HOLD_A_LIST and isinstance(value, list):
            part[key] = [_each_part(each, change) for each in value]
        elif key in _HOLD_A_MAP and isinstance(value, dict):
            part[key] = {name: _each_part(each, change) for name, each in value.items()}
    return change(part)


def _valid_keywords(part: Schema) -> Schema:
    return {key: value for key, value in part.items() if _META.is_valid({key: value})}


def _as_one_object(schema: Schema) -> Schema:
    if any("$ref" in part for part in _top_parts(schema, *_COMBINATIONS)):
        schema = plain_schema(schema)
    merged = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    properties: Schema = {}
    for part in _top_parts(schema, *_COMBINATIONS):
        properties |= part.get("properties", {})
    if required := [name for part in _top_parts(schema, "allOf") for name in part.get("required", ())]:
        merged["required"] = list(dict.fromkeys(required))
    return merged | {"type": "object", "properties": properties}


def _top_parts(schema: Schema, *keys: str) -> list[Schema]:
    return [*(part for key in keys for part in schema.get(key, ()) if isinstance(part, dict)), schema]


def _stand_in_names(schema: Schema) -> dict[str, str]:
    """For each property whose name providers refuse, a name that no other property has."""
    names: set[str] = set()

    def note(part: Schema) -> Schema:
        names.update(part.get("properties", ()))
        return part

    _each_part(schema, note)
    stand_ins = {}
    for name in sorted(names):
        plain = _NOT_IN_A_NAME.sub("_", name)[:_NAME_CHARS] or "_"
        if plain != name:
            if plain in names:
                digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
                plain = f"{plain[: _NAME_CHARS - 7]}_{digest}"
            stand_ins[name] = plain
            names.add(plain)
    return stand_ins
