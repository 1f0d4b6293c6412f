"""Turns a command's grants into the limits that its supervisor sets, as the command will see each path."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.workspace.access import protected
from mcp_workflows.workspace.access.layers import LinuxLayers
from mcp_workflows.workspace.access.paths import TMP, real, replaces_tmp, scratch_folders, within
from mcp_workflows.workspace.commands.grants import CommandGrants
from sandbox_worker.confinement.command.order import CommandLimits


def limits_of(
    scope: Scope, grants: CommandGrants, layers: LinuxLayers, ports: list[int], system: str = sys.platform
) -> CommandLimits:
    """`ports` are those of the machine's loopback that the command may connect to."""
    on_macos = system == "darwin"
    paths = list(grants.in_order)
    if not on_macos:
        kinds = {"list": grants.listable, "read": grants.readable, "write": grants.writable}
        paths = [(kind, view) for kind, granted in kinds.items() for view in _views(scope, granted)]
    sockets = scratch_folders(scope)
    if own_tmp := replaces_tmp(scope):
        paths.append(("write", TMP))
        sockets.append(TMP)
    kept: list[Path] = []
    assistants: list[Path] = []
    if scope.access is Access.WRITE and (on_macos or layers.namespaces):
        named, assistants, *_ = protected.survey(scope)
        # Linux needs something to mount on.
        kept = [*named, *map(real, named)] if on_macos else [real(at) for at in named if os.path.lexists(at)]
        assistants = assistants if on_macos else []
    writable = [path for kind, path in grants.in_order if kind == "write"]
    kept = [path for path in kept if within(path, writable)]
    # On macOS a rule goes by the path, so what is closed must not be moved from under it either.
    closed = [path for kind, path in grants.in_order if kind == "close" and on_macos]
    leading = {above for path in (*kept, *closed) for above in path.parents} | set(assistants)
    pinned = [path for path in leading if within(path if on_macos else path.parent, writable)]
    return CommandLimits(
        paths=[(kind, str(path)) for kind, path in paths],
        protected=list(map(str, _views(scope, kept))),
        assistant_folders=list(map(str, assistants)),
        protected_pattern=protected.LOADED_PATTERN,
        pinned=list(map(str, _views(scope, pinned))),
        socket_folders=list(map(str, sockets)),
        loopback=scope.grants.allow_loopback and not layers.namespaces,
        ports=ports,
        tmp=str(scope.scratch) if own_tmp else None,
        under_tmp=_carried_under_tmp(paths) if own_tmp else [],
        landlock_version=layers.landlock_version,
        seccomp=layers.seccomp,
        listener=layers.listener,
    )


def _carried_under_tmp(paths: list[tuple[str, Path]]) -> list[tuple[str, bool]]:
    """The granted paths under the real /tmp, outermost first, each with whether it may be written."""
    granted = sorted(
        (path, kind != "write") for kind, path in paths if kind != "list" and TMP in path.parents
    )
    carried: dict[Path, bool] = {}
    for path, read_only in granted:
        outer = [writable for above, writable in carried.items() if path.is_relative_to(above)]
        if not outer or not (read_only or any(outer)):
            carried[path] = not read_only
    return [(str(path), writable) for path, writable in carried.items()]


def _views(scope: Scope, paths: Iterable[Path]) -> list[Path]:
    """A mounted worktree can be reached by its own path too."""
    return sorted({view for path in paths for view in (path, scope.seen_at(path))})
