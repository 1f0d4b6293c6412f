"""A value that meets a JSON Schema, the same for the same seed, made in a bounded number of steps.

Each position in the value has a list of schemas that must all hold. Candidates for it come best first. The
first pass takes the first at each position; only if the whole is invalid does a second check each.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from random import Random
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from mcp_workflows.agents.placeholders.scalars import Parts, every, numbers, size_range, strings
from mcp_workflows.domain.bounded_validation import matches, time_limit
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.schemas import validator

# A schema without a type is taken for the first one whose keywords it uses.
_KEYWORDS = {
    "object": {"properties", "required", "additionalProperties", "patternProperties", "minProperties"},
    "array": {"items", "prefixItems", "minItems", "contains"},
    "string": {"pattern", "format", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}
_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
# Lists inside lists shrink so that one position is filled about this many times at most.
_COPIES = 100
# Past the first figure nothing optional is added, and past the second the search ends.
_FULL_STEPS = 5_000
_MAX_STEPS = 50_000
_MAX_REENTRIES = 3
_DISTINCT_TRIES = 20
_NOTHING: Any = object()


@dataclass(frozen=True)
class _Position:
    path: str
    name: str = "text"
    # Which of several possible values to prefer, so that the items of a list differ.
    variant: int = 0
    # The preferred value was taken, so booleans and enums are picked by this number instead.
    retry: int = 0
    copies: int = 1
    references: tuple[str, ...] = ()

    @property
    def recursive(self) -> bool:
        return len(set(self.references)) < len(self.references)

    def ordered(self, values: list[Any], preferred: int) -> list[Any]:
        start = Random(f"{self.path!a} {self.retry}").getrandbits(32) if self.retry else preferred
        start %= max(len(values), 1)
        return values[start:] + values[:start]


def placeholder(schema: dict[str, Any], seed: str, list_length: int) -> Any:
    """Raises `CallFailure` if it finds no value."""
    with suppress(TimeoutError), time_limit():
        for careful in (False, True):
            maker = _Maker(schema, list_length, careful=careful)
            value = maker.make([maker.root], _Position(seed))
            if value is not _NOTHING and maker.meets([maker.root], value):
                return value
    raise CallFailure(
        Cause.SCHEMA, "mock found no value that meets this schema. Check that its rules can all hold at once."
    )


class _Maker:
    def __init__(self, schema: dict[str, Any], list_length: int, *, careful: bool) -> None:
        self._validator = validator(schema)
        self.root = self._validator.schema
        resource = specification_with(self._validator.META_SCHEMA["$schema"]).create_resource(self.root)
        self._resolver = Registry().resolver_with_root(resource)
        self._list_length = list_length
        self._careful = careful
        self._steps = 0

    def meets(self, schemas: list[Any], value: Any) -> bool:
        try:
            return all(self._validator.evolve(schema=schema).is_valid(value) for schema in schemas)
        except Unresolvable:
            return True  # relative to a nested $id: the check of the whole value decides

    def make(self, schemas: list[Any], position: _Position) -> Any:
        return next(self._values(schemas, position), _NOTHING)

    def _values(self, schemas: list[Any], position: _Position) -> Iterator[Any]:
        for parts, references in self._readings(schemas, [], position.references):
            for value in self._candidates(parts, replace(position, references=references)):
                self._steps += 1
                if self._steps > _MAX_STEPS:
                    return
                if not self._careful or self.meets(schemas, value):
                    yield value

    def _readings(
        self, pending: list[Any], parts: Parts, references: tuple[str, ...]
    ) -> Iterator[tuple[Parts, tuple[str, ...]]]:
        """Each way to turn references and choices into plain schemas that must all hold."""
        pending, parts = list(pending), list(parts)
        followed = set()
        while pending:
            self._steps += 1
            schema = pending.pop(0)
            if schema is False or self._steps > _MAX_STEPS:
                return
            if schema is True:
                continue
            if choice := _first_choice(schema):
                rest, branches = choice
                for branch in branches:
                    yield from self._readings([rest, branch, *pending], parts, references)
                return
            parts.append(schema)
            pending += schema.get("allOf", [])
            reference = schema.get("$ref") or schema.get("$dynamicRef")
            if reference and reference not in followed:
                if references.count(reference) >= _MAX_REENTRIES:
                    return
                followed.add(reference)
                references += (reference,)
                pending.append(self._lookup(reference))
        yield parts, references

    def _lookup(self, reference: str) -> Any:
        try:
            return self._resolver.lookup(reference).contents
        except Unresolvable:
            return True

    def _candidates(self, parts: Parts, position: _Position) -> Iterator[Any]:
        if listed := [[value] for value in every(parts, "const")] + every(parts, "enum"):
            yield from position.ordered(sorted(listed[0], key=lambda value: value is None), position.variant)
            return
        for kind in _types(parts):
            match kind:
                case "object":
                    yield from self._objects(parts, position)
                case "array":
                    yield from self._arrays(parts, position)
                case "string":
                    patterns = every(parts, "pattern")
                    texts = strings(parts, position.name, f"{position.path}#{position.variant}")
                    yield from (text for text in texts if all(matches(p, text) for p in patterns))
                case "number" | "integer":
                    yield from numbers(parts, position.variant, whole=kind == "integer")
                case "boolean":
                    yield from position.ordered([True, False], 0)
                case "null":
                    yield None

    def _lean(self, position: _Position) -> bool:
        return position.recursive or self._steps > _FULL_STEPS

    def _objects(self, parts: Parts, position: _Position) -> Iterator[dict[str, Any]]:
        declared = list(dict.fromkeys(chain(*every(parts, "properties"))))
        required = list(chain(*every(parts, "required")))
        fewest, most = size_range(parts, "Properties")
        fields: dict[str, Any] = {}

        def add(name: str) -> bool:
            inner = replace(position, path=f"{position.path}/{name}", name=name)
            if (
                name not in fields
                and (value := self.make(_field_schemas(parts, name), inner)) is not _NOTHING
            ):
                fields[name] = value
            return name in fields

        if not all(map(add, required)):
            return
        for name in declared:
            if len(fields) < (fewest if self._lean(position) else most):
                add(name)
        is_map = not declared and any(
            isinstance(part.get("additionalProperties"), dict) or "patternProperties" in part
            for part in parts
        )
        wanted = min(max(fewest, self._length(position) if is_map else 0), most)
        position = replace(position, copies=position.copies * max(wanted, 1))
        keys = islice(self._keys(parts, position), _DISTINCT_TRIES * wanted)
        while len(fields) < wanted and (key := next(keys, None)) is not None:
            add(key)
        full = {name: fields[name] for name in chain(declared, fields) if name in fields}
        yield full
        # Optional fields can break a oneOf, a not or a dependency.
        yield {name: fields[name] for name in required}
        for left_out in full:
            if left_out not in required:
                yield {name: value for name, value in full.items() if name != left_out}

    def _keys(self, parts: Parts, position: _Position) -> Iterator[str | None]:
        shapes = [{"pattern": pattern} for pattern in chain(*every(parts, "patternProperties"))]
        for variant in count():
            shape = shapes[variant % len(shapes)] if shapes else {}
            schemas = [{"type": "string"}, shape, *every(parts, "propertyNames")]
            key = self.make(schemas, replace(position, name="key", variant=variant))
            yield key if isinstance(key, str) else None

    def _length(self, position: _Position) -> int:
        if self._lean(position):
            return 0
        return (
            self._list_length
            if position.copies == 1
            else min(self._list_length, _COPIES // position.copies or 1)
        )

    def _arrays(self, parts: Parts, position: _Position) -> Iterator[list[Any]]:
        fewest, most = size_range(parts, "Items")
        contained = max((int(part.get("minContains", 1)) for part in parts if "contains" in part), default=0)
        positions = max((len(_tuple_and_rest(part)[0]) for part in parts), default=0)
        length = min(max(fewest, contained, positions or self._length(position)), most)
        unique = any(every(parts, "uniqueItems"))
        items: list[Any] = []
        for index in range(length):
            schemas = [_item_schema(part, index) for part in parts]
            if index >= length - contained:
                schemas += every(parts, "contains")
            inner = replace(
                position,
                path=f"{position.path}/{index}",
                variant=position.variant + index,
                copies=position.copies * length,
            )
            item = self._new_item(schemas, inner, items) if unique else self.make(schemas, inner)
            if item is _NOTHING:
                break
            items.append(item)
        if len(items) >= fewest:
            yield items
            yield items[:fewest]

    def _new_item(self, schemas: list[Any], position: _Position, taken: list[Any]) -> Any:
        tries = _DISTINCT_TRIES + len(taken)
        variants = (
            self.make(schemas, replace(position, variant=position.variant + n, retry=n)) for n in range(tries)
        )
        values = chain(variants, islice(self._values(schemas, position), tries))
        return next((value for value in values if value is not _NOTHING and value not in taken), _NOTHING)


def _first_choice(schema: dict[str, Any]) -> tuple[dict[str, Any], list[Any]] | None:
    """The schema less one keyword that offers a choice, and the branches of that choice."""
    for keyword in ("anyOf", "oneOf", "if", "dependentSchemas", "dependentRequired", "dependencies"):
        if keyword not in schema:
            continue
        rest = {key: value for key, value in schema.items() if key != keyword}
        given = schema[keyword]
        if keyword in ("anyOf", "oneOf"):
            return rest, sorted(given, key=lambda b: isinstance(b, dict) and b.get("type") == "null")
        if keyword == "if":
            return rest, [{"allOf": [given, schema.get("then", True)]}, schema.get("else", True)]
        needs = [{"required": need} if isinstance(need, list) else need for need in given.values()]
        return rest, [{"allOf": needs}, True]
    return None


def _types(parts: Parts) -> list[str]:
    allowed = set(_TYPES)
    for named in every(parts, "type"):
        kinds = {named} if isinstance(named, str) else set(named)
        allowed &= (kinds | {"integer"}) if "number" in kinds else kinds
    hinted = [kind for kind, keywords in _KEYWORDS.items() if any(keywords & part.keys() for part in parts)]
    return [kind for kind in dict.fromkeys([*hinted, *_TYPES]) if kind in allowed]


def _field_schemas(parts: Parts, name: str) -> list[Any]:
    schemas = []
    for part in parts:
        own = [schema for key, schema in part.get("patternProperties", {}).items() if matches(key, name)]
        if name in part.get("properties", {}):
            own.append(part["properties"][name])
        schemas += own or [part.get("additionalProperties", True)]
    return schemas


def _tuple_and_rest(part: dict[str, Any]) -> tuple[list[Any], Any]:
    if isinstance(part.get("items"), list):
        return part["items"], part.get("additionalItems", True)
    return part.get("prefixItems", []), part.get("items", True)


def _item_schema(part: dict[str, Any], index: int) -> Any:
    positions, rest = _tuple_and_rest(part)
    return positions[index] if index < len(positions) else rest
