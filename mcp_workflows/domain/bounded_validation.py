"""JSON Schema validators that a script's schema cannot keep busy for long.

Python's `re` cannot be interrupted and would freeze every run of the server. `regex` has a timeout,
and also knows the JavaScript syntax that schemas use, such as `\\p{L}` and `(?<name>…)`.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import regex
from jsonschema import FormatChecker, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import extend

_SECONDS = 2
_MATCH_SECONDS = 0.2
_deadline: ContextVar[float] = ContextVar("deadline", default=float("inf"))

Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError]]

PATTERN_SYNTAX = FormatChecker(formats=[])


@PATTERN_SYNTAX.checks("regex", raises=regex.error)
def _compiles(pattern: object) -> bool:
    return not isinstance(pattern, str) or bool(regex.compile(pattern))


@contextmanager
def time_limit() -> Iterator[None]:
    """Within it, a `bounded` validator raises `TimeoutError` once it has computed for too long."""
    token = _deadline.set(time.thread_time() + _SECONDS)
    try:
        yield
    finally:
        _deadline.reset(token)


def matches(pattern: str, text: str) -> bool:
    """Raises `TimeoutError`."""
    _check_deadline()
    return regex.search(pattern, text, timeout=_MATCH_SECONDS) is not None


@cache
def bounded(kind: type[Validator]) -> type[Validator]:
    stock = kind.VALIDATORS
    keywords = {name: _timed(stock[name]) for name in ("$ref", "$dynamicRef") if name in stock}
    keywords["pattern"] = _pattern
    keywords["patternProperties"] = _pattern_properties
    keywords["additionalProperties"] = _after_patterns(stock["additionalProperties"])
    return extend(kind, keywords)  # type: ignore[no-any-return,no-untyped-call]


def _check_deadline() -> None:
    if time.thread_time() > _deadline.get():
        raise TimeoutError


def _timed(keyword: Keyword) -> Keyword:
    """References can double the work at every level."""

    def check(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
        _check_deadline()
        yield from keyword(validator, rule, value, schema)

    return check


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, rules: Any, value: Any, _schema: Any) -> Iterator[ValidationError]:
    for name, member in value.items() if isinstance(value, dict) else ():
        for pattern, rule in rules.items():
            if matches(pattern, name):
                yield from validator.descend(member, rule, path=name, schema_path=pattern)


def _after_patterns(keyword: Keyword) -> Keyword:
    def check(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
            value = {name: value[name] for name in value if not any(matches(p, name) for p in patterns)}
            schema = {"properties": schema.get("properties", {})}
        yield from keyword(validator, rule, value, schema)

    return check
