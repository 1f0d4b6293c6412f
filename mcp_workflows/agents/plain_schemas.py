"""Schemas for small models and their servers: written out plainly, and values read by them."""

import json
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

_ONE = frozenset({"items", "contains", "not", "if", "then", "else", "propertyNames", "additionalProperties"})
_LISTS = frozenset({"anyOf", "oneOf", "allOf", "prefixItems", "items"})
_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas"})
_KINDS: dict[type, tuple[str, ...]] = {
    dict: ("object",),
    list: ("array",),
    int: ("integer", "number"),
    float: ("number",),
    bool: ("boolean",),
    str: (),
    type(None): ("null",),
}
# References can double a schema's size with each level, so none is followed past this.
_MOST_NODES = 2000


def plain_schema(root: dict[str, Any]) -> dict[str, Any]:
    """`root` without `$ref`, which Ollama loses, and without `true` as a subschema, which it rejects.

    What cannot be written out allows anything. The engine checks an answer against the schema itself.
    """
    left = _MOST_NODES

    def plain(node: Any, followed: tuple[str, ...]) -> dict[str, Any]:
        nonlocal left
        if not isinstance(node, dict):
            return {}
        left -= 1
        result: dict[str, Any] = {}
        if isinstance(reference := node.get("$ref"), str):
            target = referenced(root, reference)
            if reference not in followed and left > 0:
                result = plain(target, (*followed, reference))
            elif isinstance(target, dict) and "type" in target:
                result = {"type": target["type"]}
        for key, value in node.items():
            if key in _MAPS and isinstance(value, dict):
                result[key] = {name: plain(each, followed) for name, each in value.items()}
            elif key in _LISTS and isinstance(value, list):
                result[key] = [plain(each, followed) for each in value]
            elif key in _ONE and (isinstance(value, dict) or (key == "items" and value)):
                result[key] = plain(value, followed)
            elif key not in ("$ref", "$defs", "definitions"):
                result[key] = value
        # Ollama knows neither `const` nor `oneOf`.
        if "const" in result:
            result.setdefault("enum", [result["const"]])
        if "oneOf" in result and "anyOf" not in result:
            result["anyOf"] = result.pop("oneOf")
        return result

    return plain(root, ())


def unquoted(value: Any, schema: dict[str, Any]) -> Any:
    """`value` with JSON in a string read as JSON, wherever the schema allows that and no string."""
    with suppress(RecursionError):
        return _unquoted(value, alternatives([schema], schema), schema)
    return value


def _unquoted(value: Any, choices: list[dict[str, Any]], root: dict[str, Any]) -> Any:
    if not choices:
        return value
    if isinstance(value, str):
        allowed = {kind for choice in choices for kind in _kinds(choice)}
        if not allowed or "string" in allowed:
            return value
        try:
            # Templates that are written in Python have its spelling.
            read = json.loads({"True": "true", "False": "false"}.get(value, value), strict=False)
        except ValueError:
            return value
        if allowed.isdisjoint(_KINDS[type(read)]):
            return value
        value = read
    if isinstance(value, list):
        items = alternatives([choice["items"] for choice in choices if "items" in choice], root)
        return [_unquoted(item, items, root) for item in value]
    if isinstance(value, dict):
        known = [choice["properties"] for choice in choices if isinstance(choice.get("properties"), dict)]
        others = [choice["additionalProperties"] for choice in choices if choice.get("additionalProperties")]
        return {
            key: _unquoted(
                item, alternatives([each[key] for each in known if key in each] or others, root), root
            )
            for key, item in value.items()
        }
    return value


def alternatives(schemas: list[Any], root: dict[str, Any]) -> list[dict[str, Any]]:
    """The schemas that describe a value, each once, with references followed and alternatives listed."""
    choices: list[dict[str, Any]] = []
    seen, todo = set(), list(schemas)
    while todo:
        schema = todo.pop()
        if not isinstance(schema, dict):
            choices.append({})
        elif id(schema) not in seen:
            seen.add(id(schema))
            inner = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key) or ()]
            if isinstance(schema.get("$ref"), str):
                inner.append(referenced(root, schema["$ref"]))
            if not inner or "type" in schema or "properties" in schema:
                choices.append(schema)
            todo += inner
    return choices


def _kinds(schema: dict[str, Any]) -> list[str]:
    kind = schema.get("type", "string")
    return kind if isinstance(kind, list) else [kind]


def referenced(root: Any, reference: str) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        return None
    try:
        for step in unquote(reference).split("/")[1:]:
            root = root[int(step) if isinstance(root, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, ValueError, TypeError):
        return None
    return root
