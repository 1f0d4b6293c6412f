"""Reads a sandbox's lines. Whatever the bytes, the outcome is a checked reply or a ValueError."""

import json
import math
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from pydantic import TypeAdapter, ValidationError

from mcp_workflows.sandbox.messages import Step


@dataclass
class Ready:
    """The sandbox is confined, by these layers."""

    layers: list[str]


@dataclass
class Stepped:
    steps: list[Step]
    # The last step holds a `workflow` request or a script's end.
    needs_host: bool


@dataclass
class GaveUp:
    broke: Literal["memory", "logs", "calls", "size", "time", "interrupted"]
    line: int | None


Reply = Ready | Stepped | GaveUp

_SHAPES: dict[str, TypeAdapter[Any]] = {
    "steps": TypeAdapter(Stepped),
    "broke": TypeAdapter(GaveUp),
    "layers": TypeAdapter(Ready),
}


def read_reply(line: bytes | bytearray) -> Reply:
    # pydantic's own JSON reader refuses lone surrogates, which a script's text may hold.
    fields = read_json(line.decode("utf-8", "surrogatepass"))
    shape = _SHAPES.get(next(iter(fields), "")) if isinstance(fields, dict) else None
    if shape is None:
        raise ValueError("it is no known kind of reply")
    try:
        reply: Reply = shape.validate_python(fields)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg'][:200]}") from None
    return reply


def read_json(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _refuse_number(text: str) -> NoReturn:
    raise ValueError(f"{text[:40]} is not a JSON number")


def _finite(text: str) -> float:
    number = float(text)
    return number if math.isfinite(number) else _refuse_number(text)


_DECODER = json.JSONDecoder(parse_constant=_refuse_number, parse_float=_finite)
