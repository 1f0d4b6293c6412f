"""JSON Schema: is a schema fit to use, and does a value meet it. Never fetches a `$ref`."""

import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import MAX_SCHEMA_DEPTH, MAX_SCHEMA_NODES, MAX_VALUE_DEPTH

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_PROBLEMS_SHOWN = 20
_PROBLEM_CHARS = 400
_EXAMPLE = 'Write it like {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}.'
_ANNOTATIONS = frozenset({"title", "description"})
# Keywords that are no check by themselves.
_INERT = re.compile(r"\$|x-|(definitions|default|examples?|then|else|contentSchema)$")
_TYPES = frozenset({"string", "number", "integer", "boolean", "array", "object"})
_TOO_SLOW = "checking takes too long: the schema has a pattern that backtracks, or $refs that multiply."


def check_schema(schema: dict[str, Any], what: str = "schema") -> None:
    """Raises `Refusal`, naming the schema as `what`."""
    _validator(json.dumps(schema), what)


def sketch_objection(schema: dict[str, Any]) -> str | None:
    """A sketch of the answer, such as {"bugs": ["string"]}, is valid JSON Schema that checks nothing."""
    keywords = validator(schema).VALIDATORS
    others = {key: value for key, value in schema.items() if key not in keywords and not _INERT.match(key)}
    is_idle = others.keys() - _ANNOTATIONS and schema.keys().isdisjoint(keywords)
    parts = (
        node
        for key, value in others.items()
        if key not in _ANNOTATIONS or "type" not in schema
        for node, _ in _nodes(value)
    )
    if is_idle or any(isinstance(node, str) and node in _TYPES for node in parts):
        return f"schema is a sketch of the answer and not JSON Schema, so it would check nothing. {_EXAMPLE}"
    return None


def violations(schema: dict[str, Any], value: Any) -> list[str]:
    """Each way in which `value` breaks a checked schema, as `$.path: problem`."""
    from mcp_workflows.domain.bounded_validation import time_limit

    try:
        with time_limit():
            errors = islice(validator(schema).iter_errors(value), _PROBLEMS_SHOWN)
            return [f"{error.json_path}: {_brief(error.message)}" for error in errors]
    except TimeoutError:
        return [f"$: {_TOO_SLOW}"]


def validator(schema: dict[str, Any]) -> "Validator":
    """Of a checked schema. Use it within `time_limit`."""
    return _validator(json.dumps(schema), "schema")


def _brief(message: str) -> str:
    # jsonschema puts the offending value first and the rule last, so the middle goes.
    half = _PROBLEM_CHARS // 2
    return message if len(message) <= _PROBLEM_CHARS else f"{message[:half]} … {message[-half:]}"


@lru_cache(maxsize=256)
def _validator(text: str, what: str) -> "Validator":
    # Imported here because many runs have no schema.
    from jsonschema import Draft7Validator, Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    from mcp_workflows.domain.bounded_validation import PATTERN_SYNTAX, bounded, time_limit

    schema = json.loads(text)
    _check_size(schema, what)
    # People write draft 7's tuple form without naming a draft.
    tuples = any(isinstance(node.get("items"), list) for node, _ in _nodes(schema) if isinstance(node, dict))
    kind: type[Validator] = Draft7Validator if tuples else Draft202012Validator
    if isinstance(schema.get("$schema"), str):
        kind = validator_for(schema, default=kind)
    try:
        kind.check_schema(schema, format_checker=PATTERN_SYNTAX)  # type: ignore[call-arg]
    except SchemaError as error:
        raise Refusal(
            f"{what} is not valid JSON Schema at {error.json_path}: {_brief(error.message)}. {_EXAMPLE}"
        ) from None
    for part in _resolved_parts(schema, kind, what):
        # At a part that names its draft, jsonschema would go back to its own unbounded validator.
        part.pop("$schema", None)
    checked = bounded(kind)(schema, registry=Registry())
    try:
        with time_limit():
            checked.is_valid(None)
    except (RecursionError, TimeoutError):
        raise Refusal(
            f"{what} has $refs that lead to each other without end, or multiply. Simplify it."
        ) from None
    return checked


def _nodes(root: Any) -> Iterator[tuple[Any, int]]:
    stack = [(root, 1)]
    while stack:
        node, depth = stack.pop()
        yield node, depth
        if isinstance(node, dict | list):
            stack.extend((child, depth + 1) for child in (node.values() if isinstance(node, dict) else node))


def _check_size(schema: dict[str, Any], what: str) -> None:
    for count, (node, depth) in enumerate(_nodes(schema), 1):
        if count > MAX_SCHEMA_NODES:
            raise Refusal(f"{what} is over the limit of {MAX_SCHEMA_NODES:,} nodes. Ask for less at once.")
        if depth > MAX_SCHEMA_DEPTH and isinstance(node, dict | list):
            raise Refusal(f"{what} is over the limit of depth {MAX_SCHEMA_DEPTH}. Flatten it or use $defs.")


def _resolved_parts(schema: dict[str, Any], kind: "type[Validator]", what: str) -> list[dict[str, Any]]:
    """The schema and each schema within it. Refuses a `$ref` that leads nowhere."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with

    root = specification_with(kind.META_SCHEMA["$schema"]).create_resource(schema)
    stack = [(root, Registry().resolver_with_root(root))]
    parts = []
    while stack:
        resource, resolver = stack.pop()
        if not isinstance(resource.contents, dict):
            continue
        parts.append(resource.contents)
        if reference := resource.contents.get("$ref"):
            try:
                resolver.lookup(reference)
            except Unresolvable:
                raise Refusal(
                    f"{what} has $ref {reference!r}, which is not inside it. "
                    "Remote schemas are never fetched: copy it into $defs."
                ) from None
        stack.extend((child, resolver.in_subresource(child)) for child in resource.subresources())
    return parts


def read_value(text: str, schema: dict[str, Any]) -> tuple[Any, list[str]]:
    """The JSON value in an answer, and each way in which it breaks the schema."""
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite)
        if _too_deep(value):
            return None, [f"$: it is nested too deeply, over {MAX_VALUE_DEPTH} levels"]
        return value, violations(schema, value)
    except ValueError as error:
        return None, [f"$: it is not JSON ({error})"]
    except RecursionError:
        return None, ["$: it is nested too deeply, or the schema refers to itself without end"]


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is no JSON number")
    return number


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_VALUE_DEPTH + 1):
        parents = [node for node in level if isinstance(node, dict | list)]
        if not parents:
            return False
        level = [child for node in parents for child in (node.values() if isinstance(node, dict) else node)]
    return True
