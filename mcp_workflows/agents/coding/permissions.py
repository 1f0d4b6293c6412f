"""What a task lets a program's own tools do."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from mcp_workflows.domain.access import Access, Denial, Scope
from mcp_workflows.domain.backend import AgentTask, ToolEffect, ToolKind
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.access.paths import (
    NEEDS_FULL,
    NEEDS_WRITE,
    OutOfReach,
    readable,
    real,
    scratch_folders,
    within,
    writable,
)


def allowed_kinds(task: AgentTask) -> frozenset[ToolKind]:
    kinds = set(get_args(ToolKind) if task.tools is None else task.tools)
    if task.scope.access is Access.READ:
        kinds.discard("edit")
    if not task.scope.web:
        kinds.discard("web")
    return frozenset(kinds)


def effect_of(scope: Scope, kind: ToolKind | None, paths: Sequence[str]) -> ToolEffect | None:
    """What a tool of the program's own can change, if anything. A `kind` of None is unknown."""
    if kind in (None, "shell"):
        return "command"
    if kind != "edit":
        return None
    inside = (*scope.roots, *scratch_folders(scope))
    return "edit" if paths and all(within(_opened(scope, path), inside) for path in paths) else "outside"


def objection(task: AgentTask, kind: ToolKind | None, paths: Sequence[str], action: str) -> Denial | None:
    """Why a tool of the program's own may not run, or None if it may. A `kind` of None is unknown."""
    action, scope = one_line(action, 120), task.scope
    if task.tools is not None and kind not in task.tools:
        return Denial(action, "an agentType that has this tool")
    if kind == "web":
        return None if scope.web else Denial(action, "web: true")
    if kind == "edit" and scope.access is Access.READ:
        return Denial(action, NEEDS_WRITE)
    # There is no telling what these would touch.
    if kind in (None, "shell") or (kind == "edit" and not paths):
        return None if scope.access is Access.FULL else Denial(action, NEEDS_FULL)
    try:
        for path in paths:
            checked = (writable if kind == "edit" else readable)(scope, path)
            # Our tools see /tmp and the project as confined commands do. The program's see the real ones.
            if checked != _opened(scope, path) and scope.access is not Access.FULL:
                return Denial(action, f"the path {checked}")
    except OutOfReach as error:
        return error.denial
    except Refusal:
        return Denial(action, "a path that leads to a file")
    return None


def _opened(scope: Scope, path: str) -> Path:
    """The file that the program's own tool would open."""
    return real(scope.directory / os.path.expanduser(path))  # noqa: PTH111 - `~name` may be a file
