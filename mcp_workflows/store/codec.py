"""Events as journal rows."""

import json
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter
from pydantic.alias_generators import to_snake
from pydantic_core import to_json

from mcp_workflows.domain.events import Event

FORMAT_VERSION = 1

KINDS: dict[type, str] = {kind: to_snake(kind.__name__) for kind in get_args(Event)}
_CLASSES = {name: kind for kind, name in KINDS.items()}


def encode(event: Event) -> str:
    """ASCII, because a script's text may hold half of a surrogate pair, which SQLite refuses."""
    try:
        return to_json(vars(event), ensure_ascii=True).decode()
    except ValueError:
        # So does pydantic's much faster writer, and deeply nested values too.
        return json.dumps(event, default=vars, separators=(",", ":"))


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_CLASSES[kind])


def decode(kind: str, data: str) -> Any:
    return _adapter(kind).validate_python(json.loads(data))
