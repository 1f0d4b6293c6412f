"""Events as journal rows."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter
from pydantic.alias_generators import to_snake

from mcp_workflows.domain.events import Event
from mcp_workflows.store import format1, format2

FORMAT_VERSION = 3

KINDS: dict[type, str] = {kind: to_snake(kind.__name__) for kind in get_args(Event)}
_CLASSES = {name: kind for kind, name in KINDS.items()}


def encode(event: Event) -> str:
    try:
        return _serializer(KINDS[type(event)])(event, warnings=False).decode()
    except ValueError:
        # pydantic refuses deep nesting and half of a surrogate pair. This escapes it, as SQLite needs.
        return json.dumps(event, default=vars, separators=(",", ":"))


@cache
def _serializer(kind: str) -> Callable[..., bytes]:
    return _adapter(kind).serializer.to_json


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_CLASSES[kind])


def decode_stored(kind: str, data: str, version: int) -> list[Any]:
    """The events of today's format that a row of that format stands for."""
    if version == FORMAT_VERSION:
        return [decode(kind, data)]
    rows = format1.upgraded(kind, json.loads(data)) if version == 1 else [(kind, json.loads(data))]
    return [decode(name, json.dumps(format2.upgraded(event))) for name, event in rows]


def decode(kind: str, data: str) -> Any:
    try:
        return _adapter(kind).validator.validate_json(data)
    except ValueError:
        # pydantic's reader refuses what its writer does.
        return _adapter(kind).validate_python(json.loads(data))
