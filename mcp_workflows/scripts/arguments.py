"""A workflow's `args`: decoded once, and checked against `meta.args` before anything is spent."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import MAX_ARGS_BYTES, MIB
from mcp_workflows.domain.schemas import violations
from mcp_workflows.domain.script import Script
from mcp_workflows.domain.text import one_line, printable

_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_PROPERTIES_SHOWN = 20


def decode_args(given: Any) -> Any:
    """JSON text is decoded once, and any other text stays text. Raises `Refusal`."""
    try:
        args = _decoded(given) if isinstance(given, str) else given
        size = len(
            json.dumps(args, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode(
                errors="replace"
            )
        )
    except RecursionError:
        raise Refusal("args is nested too deeply. Flatten it.") from None
    except ValueError:
        raise Refusal("args holds NaN or Infinity, which JSON cannot carry. Use null or text.") from None
    if size > MAX_ARGS_BYTES:
        raise Refusal(
            f"args is {size:,} bytes, over the limit of {MAX_ARGS_BYTES // MIB} MiB. "
            "Put the data in a file and pass its path."
        )
    return args


def _decoded(text: str) -> Any:
    try:
        value = json.loads(text.removeprefix("\ufeff"))
    except ValueError:
        return text
    # Alone, "NaN" or "1e999" is a word. Within a list or an object it is data, and is refused.
    return text if isinstance(value, float) and not math.isfinite(value) else value


def check_args(script: Script, args: Any) -> None:
    """Raises `Refusal` with each problem and what the workflow expects."""
    schema = script.meta.args
    if schema is None:
        return
    wants_object = "object" in _types(schema) or (not _types(schema) and "properties" in schema)
    problems = violations(schema, {} if args is None and wants_object else args)
    if not problems:
        return
    if args is None and not wants_object:
        problems = ["$: none were given"]
    lines = [
        f"The args do not fit the workflow {script.name}:",
        *(f"  args{problem[1:]}" for problem in problems),
    ]
    if isinstance(args, str) and args.lstrip().startswith(("{", "[")):
        lines.append(
            'They were taken as text, as they are not plain JSON. JSON looks like {"key": ["value"]}.'
        )
    raise Refusal(printable("\n".join([*lines, *_expected(schema)])))


def _expected(schema: dict[str, Any]) -> list[str]:
    properties = schema.get("properties")
    if not properties:
        return [f"It expects: {one_line(json.dumps(schema, ensure_ascii=False), 400)}"]
    lines = ["It expects a JSON object with:"]
    for name, rule in list(properties.items())[:_PROPERTIES_SHOWN]:
        required = ", required" if name in schema.get("required", ()) else ""
        about = rule.get("description", "") if isinstance(rule, dict) else ""
        lines.append(one_line(f"- {name} ({_kind(rule)}{required}) {about}", 200))
    return lines


def _kind(rule: Any) -> str:
    if isinstance(rule, dict) and "enum" in rule:
        return " or ".join(json.dumps(choice, ensure_ascii=False) for choice in rule["enum"])
    if _types(rule) == ["array"] and _types(rule.get("items")):
        return f"array of {_kind(rule['items'])}"
    return " or ".join(_types(rule)) or "any"


def _types(rule: Any) -> list[str]:
    if not isinstance(rule, dict):
        return []
    named = rule.get("type", [])
    alternatives = [
        kind for option in (*rule.get("anyOf", ()), *rule.get("oneOf", ())) for kind in _types(option)
    ]
    return ([named] if isinstance(named, str) else named) or alternatives


def args_from_prompt(script: Script, arguments: Mapping[str, str]) -> Any:
    """The args meant by an MCP prompt's arguments, which are always text. Blank or "null" is unset.

    Where `meta.args` has properties, each is an argument. Otherwise `args` is the only one.
    A value that does not fit stays text, for `check_args` to refuse.
    """
    schema = script.meta.args or {}
    properties, required = schema.get("properties") or {}, schema.get("required") or ()
    given = {
        name: text
        for name, text in arguments.items()
        if text.strip() and (text != "null" or name in required)
    }
    if not properties and set(given) <= {"args"}:
        return _typed(given["args"], schema) if given else None
    return {name: _typed(text, properties.get(name)) for name, text in given.items()}


def _typed(text: str, rule: Any) -> Any:
    types = _types(rule)
    if types == ["string"] or (isinstance(rule, dict) and text in rule.get("enum", ())):
        return text
    if "boolean" in types and text.strip().lower() in _BOOLEANS:
        return _BOOLEANS[text.strip().lower()]
    value = decode_args(text)
    if "string" in types:
        kinds = {list: ("array",), dict: ("object",), int: ("integer", "number"), float: ("number",)}
        return value if any(kind in types for kind in kinds.get(type(value), ())) else text
    if "array" in types and not isinstance(value, list):
        items = (item.strip() for item in re.split(r"[,\n]", text))
        return [_typed(item, rule.get("items")) for item in items if item]
    return value
