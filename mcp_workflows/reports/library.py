"""Saved workflows as text and JSON."""

from typing import Any

from mcp_workflows.domain.text import one_line
from mcp_workflows.scripts.saved import Saved


def arguments_of(saved: Saved) -> dict[str, tuple[str, bool]]:
    """The description of each named argument, and whether it is required."""
    schema = (saved.script and saved.script.meta.args) or {}
    return {
        name: (
            str(rules.get("description", "")) if isinstance(rules, dict) else "",
            name in schema.get("required", ()),
        )
        for name, rules in schema.get("properties", {}).items()
    }


def saved_line(saved: Saved) -> str:
    name = one_line(saved.name, 80)
    if saved.script is None:
        return f"{name} ({saved.origin}) is broken: {one_line(saved.error or '', 400)}"
    meta = saved.script.meta
    facts = [
        saved.origin,
        *([f"needs {meta.access} access"] if meta.access else []),
        *(["needs web"] * meta.web),
    ]
    names = ", ".join(key if required else f"{key}?" for key, (_, required) in arguments_of(saved).items())
    takes = f" Args: {one_line(names, 200)}" if names else ""
    return f"{name} ({', '.join(facts)}): {one_line(meta.description, 200)}{takes}"


def describe_saved(saved: Saved) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "name": saved.name,
        "path": str(saved.path),
        "origin": saved.origin,
        "error": saved.error,
    }
    if script := saved.script:
        meta = script.meta
        facts |= {"language": script.language, "description": meta.description, "args": meta.args}
        facts |= {"when_to_use": meta.when_to_use, "access": meta.access, "web": meta.web}
    return facts
