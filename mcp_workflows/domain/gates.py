"""A gate as a script gives it: a command, a list of commands, or an object."""

import json
from typing import Annotated, Any

from pydantic import PlainValidator

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line, well_formed

_KEYS = ("check", "baseline", "fixes", "protect", "mayDropTests")
_LISTS = {"fixes": "the ids of failures", "protect": "globs"}


def read_commands(given: Any, whose: str) -> tuple[str, ...]:
    """Raises `Refusal`."""
    commands = _texts(given)
    if not commands:
        raise Refusal(f"{whose} must be a command or a list of commands; got {_shown(given)}.")
    return commands


def _read_gate(given: Any) -> str | dict[str, Any]:
    """Gates that mean the same come out the same, as this goes into a call's key."""
    if isinstance(given, str):
        return given
    fields = given if isinstance(given, dict) else {"check": given}
    fields = {"mayDropTests" if key == "may_drop_tests" else key: value for key, value in fields.items()}
    # A rule that is misspelt must not be dropped, or work would pass that should not.
    if unknown := [key for key in fields if key not in _KEYS]:
        raise Refusal(f"A gate has no key {one_line(unknown[0], 60)!r}. Its keys are {', '.join(_KEYS)}.")
    commands = read_commands(fields.pop("check", None), "The check of a gate")
    rules: dict[str, Any] = {}
    for key, value in fields.items():
        if value is None or value is False or value == []:
            continue
        rules[key] = _texts(value) if key in _LISTS else value is True
        if not rules[key]:
            wanted = f"a list of {_LISTS[key]}" if key in _LISTS else "true or false"
            raise Refusal(f"{key} of a gate must be {wanted}; got {_shown(value)}.")
    if negated := [glob for glob in rules.get("protect", ()) if glob.startswith("!")]:
        raise Refusal(f"protect of a gate takes no exception such as {negated[0]!r}. List what is protected.")
    return {"check": commands, **rules} if rules or len(commands) > 1 else commands[0]


GateOption = Annotated[str | dict[str, Any], PlainValidator(_read_gate)]


def gate_of(option: str | dict[str, Any] | None, access: Access) -> Gate | None:
    """Raises `Refusal`."""
    if not option:
        return None
    if isinstance(read := _read_gate(option), str):
        return Gate((read,), access)
    lists = {key: read.get(key, ()) for key in _LISTS}
    return Gate(read["check"], access, "baseline" in read, **lists, may_drop_tests="mayDropTests" in read)


def _texts(given: Any) -> tuple[str, ...]:
    """Empty unless it is a text or a list of them."""
    listed = given if isinstance(given, list | tuple) else [given]
    are_texts = all(isinstance(each, str) and each.strip() for each in listed)
    return tuple(dict.fromkeys(map(well_formed, listed))) if are_texts else ()


def _shown(value: Any) -> str:
    return one_line(json.dumps(value), 60)
