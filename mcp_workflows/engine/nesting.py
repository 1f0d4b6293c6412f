"""Finds the script that `workflow()` names."""

from typing import Any

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.script import Script
from mcp_workflows.engine.plan import Plan, check_needs
from mcp_workflows.scripts.arguments import check_args, decode_args
from mcp_workflows.scripts.reading import load_script


def nested_script(plan: Plan, reference: Any, given_args: Any) -> tuple[Script, Any]:
    """The script and its args. Raises `Refusal`."""
    match reference:
        case {"scriptPath": str(path)} | {"script_path": str(path)}:
            script = load_script(plan.places.script_path(plan.directory, path, plan.library.folders))
        case str(name) | {"name": str(name)}:
            script = plan.library.find(name)
        case _:
            raise Refusal(
                "workflow() takes the name of a saved workflow, or {scriptPath}, and then its args."
            )
    args = decode_args(given_args)
    check_needs(script, plan.settings.access, web=plan.settings.web)
    check_args(script, args)
    return script, args
