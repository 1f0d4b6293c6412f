"""Reads from a command's output what confinement refused it. A path is named only if it is out of reach."""

import os
import re
from pathlib import Path

from mcp_workflows.domain.access import Access, Denial, Scope
from mcp_workflows.workspace import paths
from mcp_workflows.workspace.command_grants import CommandGrants
from mcp_workflows.workspace.paths import within

_MAX_DENIALS = 5
_NOT_EXECUTABLE = 126
_MAX_LINES = 200
_MAX_LINE_LENGTH = 1000
_NO_NETWORK = re.compile(
    r"network is unreachable|ENETUNREACH|EAI_AGAIN|failure in name resolution|could not resolve host"
    r"|(?:couldn't|could not|failed to) connect to|nodename nor servname",
    re.IGNORECASE,
)
_REFUSED = r"(?:permission denied|operation not permitted)"
_QUOTED = r"""['"`\u2018](?P<path>[^'"`\u2018\u2019]+)['"\u2019]"""
_SHAPES = [
    re.compile(shape, re.IGNORECASE)
    for shape in (
        rf"{_QUOTED}\)?: {_REFUSED}",  # touch: cannot touch 'x': Permission denied
        rf"{_REFUSED}[:,] (?:\w+ )?{_QUOTED}",  # Python and Node
        rf"[a-z] (?P<path>\.{{0,2}}/[^:]*): {_REFUSED}",  # sed: couldn't open temporary file ./x: ...
        rf"(?:^|: )(?:cannot create |open |mkdir )?(?P<path>[^:]+): {_REFUSED}",  # cat: x: Permission denied
    )
]
_WRITING = re.compile(r"\b(?:creat|touch|mkdir|remov|unlink|writ|chang|mov|renam)", re.IGNORECASE)
_MOVE_HOME = "MCP_WORKFLOWS_HOME outside the workspace"


def denials_in(output: str, code: int, scope: Scope, reach: CommandGrants) -> tuple[Denial, ...]:
    found = [Denial("use the network from a command", paths.NEEDS_FULL)] if _NO_NETWORK.search(output) else []
    refused = re.compile(_REFUSED, re.IGNORECASE)
    lines = dict.fromkeys(line[-_MAX_LINE_LENGTH:] for line in output.splitlines() if refused.search(line))
    for line in list(lines)[:_MAX_LINES]:
        match = next(filter(None, (shape.search(line) for shape in _SHAPES)), None)
        if match and match["path"].isprintable():
            path = paths.real(scope.directory / match["path"])
            writing = bool(_WRITING.search(line.replace(match["path"], ""))) or not os.path.lexists(path)
            not_a_program = code == _NOT_EXECUTABLE and os.path.lexists(path) and not os.access(path, os.X_OK)
            if not not_a_program and (denial := _explain(path, writing, scope, reach)):
                found.append(denial)
    return tuple(dict.fromkeys(found))[:_MAX_DENIALS]


def _explain(path: Path, writing: bool, scope: Scope, reach: CommandGrants) -> Denial | None:
    if within(path, reach.writable):
        return None
    if paths.is_private(path, scope):
        return Denial(f"{'write' if writing else 'read'} {path}", paths.NEVER_ALLOWED)
    if not writing and not within(path, (*reach.readable, *scope.roots)):
        return Denial(f"read {path}", paths.NEEDS_READ_PATH)
    # The file's own mode may be the cause.
    if not writing and not os.access(path, os.R_OK | os.W_OK):
        return None
    if not within(path, scope.roots):
        return Denial(f"write {path}", paths.NEEDS_WORKSPACE)
    return Denial(f"write {path}", paths.NEEDS_WRITE if scope.access is Access.READ else _MOVE_HOME)
