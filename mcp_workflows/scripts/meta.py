"""The values of `meta`, checked. A bad one is a `SyntaxFault` at the position where it was written."""

import json
from typing import Any

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.schemas import check_schema
from mcp_workflows.domain.script import Meta, PlannedPhase
from mcp_workflows.domain.text import one_line, printable
from mcp_workflows.scripts.syntax import MetaLiteral, SyntaxFault

_NAME_CHARS = 200


def read_meta(literal: MetaLiteral, *, is_built_in: bool = False) -> Meta:
    given = {key: value for key, value in literal.value.items() if value is not None}

    def checked(key: str, fits: bool, expected: str) -> Any:
        if key in given and not fits:
            got = one_line(json.dumps(given[key], ensure_ascii=False), 60)
            raise SyntaxFault(f"meta.{key} must be {expected}; got {got}.", literal.spans[key][0])
        return given.get(key)

    def text(key: str) -> str:
        return printable(checked(key, isinstance(given.get(key), str), "text") or "")

    name = one_line(text("name"), _NAME_CHARS)
    checked("name", bool(name), "a name, such as 'audit'")
    phases = checked("phases", _are_phases(given.get("phases")), "a list of titles or of {title, detail}")
    access = checked("access", given.get("access") in list(Access), "'read', 'write' or 'full'")
    schema = checked("args", isinstance(given.get("args"), dict), "a JSON Schema, such as {type: 'object'}")
    web = given.get("web")
    checked("web", isinstance(web, bool) or web == "search", "true or false, or 'search'")
    # Loading the checker would hold up each start of the server. The tests check the built-in schemas.
    if schema is not None and not is_built_in:
        try:
            check_schema(schema, "meta.args")
        except Refusal as refusal:
            raise SyntaxFault(str(refusal), literal.spans["args"][0]) from None
    return Meta(
        name=name or None,
        description=text("description"),
        when_to_use=text("whenToUse") or text("when_to_use"),
        phases=tuple(map(_phase, phases or ())),
        args=schema,
        access=Access(access) if access else None,
        web=bool(web),
        search=web == "search",
        dialect=checked("dialect", given.get("dialect") in ("value", "envelope"), "'value' or 'envelope'"),
    )


def _are_phases(phases: Any) -> bool:
    return isinstance(phases, list) and all(
        isinstance(phase.get("title"), str) and isinstance(phase.get("detail") or "", str)
        if isinstance(phase, dict)
        else isinstance(phase, str)
        for phase in phases
    )


def _phase(phase: str | dict[str, Any]) -> PlannedPhase:
    if isinstance(phase, str):
        return PlannedPhase(printable(phase))
    return PlannedPhase(printable(phase["title"]), printable(phase.get("detail") or ""))
