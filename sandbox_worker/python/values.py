"""Python values as JSON, by the same rules as JavaScript's. A missing `await` never passes silently."""

import collections.abc
import dataclasses
import datetime
import enum
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from sandbox_worker.ledger import Port, to_json
from sandbox_worker.python.positions import SCRIPT
from sandbox_worker.python.scheduler import is_awaitable

_DROPPED = object()
_CIRCULAR = object()
_VIEWS = (collections.abc.Set, collections.abc.ValuesView, collections.deque, range)


def argument_json(root: Any, call: str, role: str, port: Port) -> str:
    def refuse(value: Any, key: str) -> Any:
        where = f"`{key}` in the {role} of {call}()" if key else f"the {role} of {call}()"
        if value is _CIRCULAR:
            raise TypeError(f"{where} refers to itself, which JSON cannot carry")
        if is_awaitable(value):
            raise TypeError(f"{where} is an awaitable: add `await`")
        advice = ". Write a JSON Schema as a dict" if isinstance(value, type) else ""
        raise TypeError(f"{where} is a {_kind(value)}, which JSON cannot carry{advice}")

    return to_json(_plain(root, "", [], port.ledger.limits.depth, refuse))


def result_json(root: Any, port: Port) -> str:
    def replace(value: Any, _: str) -> Any:
        if value is _CIRCULAR:
            return "[circular]"
        if callable(value):
            return _DROPPED
        if isinstance(value, BaseException):
            return f"{type(value).__name__}: {value}"
        if is_awaitable(value):
            port.doubt("The result holds an awaitable, which JSON shows as {}. Add `await`.")
            return {}
        raise TypeError(
            f"the result holds a {_kind(value)}, which JSON cannot carry. Make it a list or a str."
        )

    plain = _plain(root, "", [], port.ledger.limits.depth, replace)
    text = to_json(None if plain is _DROPPED else plain)
    # As JSON.stringify does, write half of a surrogate pair as an escape.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _kind(value: object) -> str:
    return "class" if isinstance(value, type) else "function" if callable(value) else type(value).__name__


def _plain(value: Any, key: str, ancestors: list[int], depth: int, replace: Callable[[Any, str], Any]) -> Any:
    if isinstance(value, enum.Enum):
        value = value.value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if id(value) in ancestors:
        return replace(_CIRCULAR, key)
    if len(ancestors) >= depth:
        raise ValueError(f"a value is nested more than {depth} levels deep")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    ancestors.append(id(value))
    plain: Any
    # Plain loops, as a comprehension would take a second frame for each level.
    if isinstance(value, (list, tuple, *_VIEWS)):
        plain = []
        for item in value:
            item = _plain(item, key, ancestors, depth, replace)
            plain.append(None if item is _DROPPED else item)
    elif (fields := _fields(value)) is not None:
        plain = {}
        for name, item in fields.items():
            name = _key(name)
            if (item := _plain(item, name, ancestors, depth, replace)) is not _DROPPED:
                plain[name] = item
    else:
        plain = replace(value, key)
    ancestors.pop()
    return plain


def _fields(value: Any) -> collections.abc.Mapping[Any, Any] | None:
    if isinstance(value, collections.abc.Mapping):
        return value
    if isinstance(value, type | BaseException):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "__dict__") and (type(value).__module__ == SCRIPT or type(value) is SimpleNamespace):
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    return None


def _key(key: Any) -> str:
    if isinstance(key, enum.Enum):
        key = key.value
    if isinstance(key, str):
        return key
    return to_json(key) if key is None or isinstance(key, bool) else str(key)
