"""Reads from a command's output what confinement refused it. A path is named only if it is out of reach."""

import contextlib
import os
import re
from collections.abc import Iterator, Set
from dataclasses import replace
from pathlib import Path

from mcp_workflows.domain.access import Access, Denial, Scope
from mcp_workflows.workspace.access import paths
from mcp_workflows.workspace.access.hosts import AllowedHosts
from mcp_workflows.workspace.access.paths import from_write_up, within
from mcp_workflows.workspace.access.protected import is_protected, protected_paths
from mcp_workflows.workspace.commands.grants import CommandGrants

_MAX_DENIALS = 5
_NOT_EXECUTABLE = 126
_MAX_LINES = 200
_MAX_LINE_LENGTH = 1000

_NEEDS_HOST = "allowed_hosts in config.toml"
_NEEDS_LOOPBACK = "allow_loopback = true in config.toml"
_NEEDS_VARIABLE = "pass_env in config.toml"
_MOVE_HOME = "MCP_WORKFLOWS_HOME outside the workspace"

_NO_NAMES = (
    r"EAI_AGAIN|failure in name resolution|could not resolve host|nodename nor servname|dial udp "
    # uv, which is told to stay offline where no host is allowed.
    r"|network connectivity is disabled|network was disabled"
)
_NO_ROUTE = r"network is unreachable|ENETUNREACH"
# As Landlock and macOS refuse it, and as curl and git word any failure.
_NO_SOCKET = (
    r"(?:listen|connect) E(?:PERM|ACCES)|(?:bind|connect): (?:operation not permitted|permission denied)"
    r"|(?:couldn't|could not|failed to) connect to"
)
_NO_SERVER = r"connection refused|ECONNREFUSED|(?:couldn't|could not|failed to) connect to"
_LOOPBACK = re.compile(r"localhost|127\.0\.0\.1|0\.0\.0\.0|::1\b|\blisten\b|\bbind\b", re.IGNORECASE)
_UNIX_SOCKET = re.compile(r"dial unix |unix://|\.sock\b")
_PORT = re.compile(r"(?:[:=,]|port|-p) ?([0-9]{2,5})\b")
_SECRET_NAME = re.compile(r"\b[A-Z][A-Z0-9_]{0,60}(?:TOKEN|KEY|SECRET|PASSWORD|URL)\b")

# Mounts refuse with the last two of these phrases.
_REFUSED = r"(?:permission denied|operation not permitted|read-only file system|(?:device or )?resource busy)"
# The errors that a command gets for a file in the machine's own /tmp.
_MISSING = (
    r"no such file|not found|ENOENT|not exist|nonexistent"
    r"|(?:can|could ?)n[o']t (?:be )?(?:find|found|open|read|load)"
)
_PATH = re.compile(
    r"""(?<=['"`\u2018])(?:/tmp|\.\.)/[^'"`\u2018\u2019\n]+|(?<![\w./-])(?:/tmp|\.\.)/[^\s:;,'"`\u2019()<>|&]+"""
)
_QUOTED = r"""['"`\u2018](?P<path>[^'"`\u2018\u2019]+)['"\u2019]"""
_SHAPES = [
    re.compile(shape, re.IGNORECASE)
    for shape in (
        rf"cannot move {_QUOTED} to .*resource busy",  # mv, where the first name is the one that is held
        rf"{_QUOTED}\)?: {_REFUSED}",  # touch: cannot touch 'x': Permission denied
        rf"{_REFUSED}[:,] (?:\w+ )?{_QUOTED}",  # Python and Node
        rf"write config file (?P<path>[^:]+): {_REFUSED}",  # git
        rf"[a-z] (?P<path>\.{{0,2}}/[^:]*): {_REFUSED}",  # sed: couldn't open temporary file ./x: ...
        rf"(?:^|: )(?:cannot create |open |mkdir )?(?P<path>[^:]+): {_REFUSED}",  # cat: x: Permission denied
    )
]
_WRITING = re.compile(r"\b(?:creat|touch|mkdir|remov|unlink|writ|chang|mov|renam|read-only)", re.IGNORECASE)


def denials_in(
    output: str, code: int, scope: Scope, reach: CommandGrants, command: str = ""
) -> tuple[Denial, ...]:
    """Those about files."""
    found = []
    for line in _lines_with(_REFUSED, output):
        match = next(filter(None, (shape.search(line) for shape in _SHAPES)), None)
        if not match or not match["path"].isprintable() or _is_about_a_socket(line):
            continue
        written = scope.directory / match["path"]
        path = paths.real(paths.outside_view(written, scope, carried=reach.readable))
        writing = bool(_WRITING.search(line.replace(match["path"], "")))
        # The shell words a refused redirection in the same way for both directions.
        writing = writing or _has(rf""">\s*['"]?{re.escape(match["path"])}""", command)
        if code != _NOT_EXECUTABLE or not os.path.lexists(path) or os.access(path, os.X_OK):
            found.append(_explain(path, writing or not os.path.lexists(path), scope, reach))
    if paths.replaces_tmp(scope):
        found += _hidden_in_tmp(output, command if code else "", scope, reach)
    return tuple(dict.fromkeys(filter(None, found)))[:_MAX_DENIALS]


def network_denials_in(output: str, command: str, scope: Scope, private_loopback: bool) -> list[Denial]:
    """For connections that did not go to the proxy, which names its own refusals."""
    found = []
    hosts = from_write_up(_NEEDS_HOST, scope)
    outward = Denial("use the network from a command", hosts)
    if scope.granted.allowed_hosts:
        outward = Denial("use the network without the proxy in $HTTPS_PROXY", paths.NEEDS_FULL)
    has_loopback = private_loopback or scope.grants.allow_loopback
    for line in _lines_with(f"{_NO_NAMES}|{_NO_ROUTE}|{_NO_SOCKET}", output):
        if _UNIX_SOCKET.search(line):
            found.append(Denial("connect to a service's unix socket", paths.NEEDS_FULL))
        elif _has(_NO_NAMES, line):
            found.append(outward)
        elif not has_loopback and _LOOPBACK.search(f"{line} {command}"):
            found.append(Denial("use the machine's loopback from a command", _NEEDS_LOOPBACK))
        elif not has_loopback and not re.search(r"[0-9]\.[0-9]+\.[0-9]", line):
            # The socket itself was refused, before it had an address.
            either = f"{_NEEDS_LOOPBACK} for this machine, or {outward.setting} for others"
            found.append(replace(outward, setting=either))
        elif not _LOOPBACK.search(line):
            found.append(outward)
    if private_loopback and (refusals := _lines_with(_NO_SERVER, output)):
        named = {int(port) for port in _PORT.findall(" ".join([*refusals, command]))}
        granted = AllowedHosts.parse(scope.granted.allowed_hosts).machine_ports
        for port in sorted((named & _machines_listening_ports()).difference(granted)):
            setting = from_write_up(f'"localhost:{port}" in {_NEEDS_HOST}', scope)
            found.append(Denial(f"connect to the machine's own port {port}", setting))
    return list(dict.fromkeys(found))[:_MAX_DENIALS]


def variable_denials_in(output: str, withheld: Set[str], scope: Scope) -> list[Denial]:
    """A failed command may name a variable that the server has and did not pass on."""
    named = sorted(withheld & set(_SECRET_NAME.findall(output))) if withheld else []
    setting = from_write_up(_NEEDS_VARIABLE, scope)
    return [Denial(f"read the variable {name}", setting) for name in named[:_MAX_DENIALS]]


def _has(pattern: str, text: str) -> bool:
    return bool(re.search(pattern, text, re.IGNORECASE))


def _lines_with(pattern: str, output: str) -> list[str]:
    wanted = re.compile(pattern, re.IGNORECASE)
    lines = dict.fromkeys(line[-_MAX_LINE_LENGTH:] for line in output.splitlines() if wanted.search(line))
    return list(lines)[:_MAX_LINES]


def _is_about_a_socket(line: str) -> bool:
    return _has(r"\b(?:bind|connect|socket): ", line)


def _machines_listening_ports() -> set[int]:
    ports = set()
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError):
            rows = Path("/proc/net", table).read_text(encoding="ascii")
            ports |= {int(port, 16) for port in re.findall(r":([0-9A-F]{4}) 0+:0000 0A ", rows)}
    return ports


def _hidden_in_tmp(output: str, command: str, scope: Scope, reach: CommandGrants) -> Iterator[Denial | None]:
    """The command finds another folder at /tmp, so nothing refuses these paths: they are just not there."""
    granted = (*reach.readable, *reach.writable)
    for text in (*_lines_with(_MISSING, output), command):
        for named in filter(str.isprintable, _PATH.findall(text)[:_MAX_LINES]):
            path = paths.real(scope.seen_at(scope.directory) / named)
            is_written = text != command and bool(_WRITING.search(text.replace(named, "")))
            is_written = is_written or _has(rf""">\s*['"]?{re.escape(named)}""", command)
            missed = path.parent if is_written else path
            if paths.TMP not in missed.parents or not os.path.lexists(missed) or within(missed, granted):
                continue
            own = scope.scratch and scope.scratch / missed.relative_to(paths.TMP)
            leads_to_granted = any(folder.is_relative_to(missed) for folder in granted)
            if not leads_to_granted and not (own and os.path.lexists(own)):
                yield _explain(path, is_written, scope, reach)


def _explain(path: Path, writing: bool, scope: Scope, reach: CommandGrants) -> Denial | None:
    if paths.is_private(path, scope):
        return Denial(f"{'write' if writing else 'read'} {path}", paths.NEVER_ALLOWED)
    if within(path, reach.writable):
        leads_to_protected = any(each.is_relative_to(path) for each in protected_paths(scope))
        is_kept = path not in scope.roots and (leads_to_protected or is_protected(path, scope))
        return Denial(f"write {path}, which is protected", paths.NEEDS_FULL) if is_kept else None
    if within(path, scope.hidden_from_commands) and not within(path, reach.readable):
        return Denial(f"use {path}, in the main checkout, from a worktree", "a call without a worktree")
    if not writing and not within(path, (*reach.readable, *scope.roots)):
        return Denial(f"read {path}", paths.NEEDS_READ_PATH)
    # The file's own mode may be the cause.
    if not writing and not os.access(path, os.R_OK | os.W_OK):
        return None
    if not within(path, (*scope.roots, *scope.grants.write_paths)):
        return Denial(f"write {path}", from_write_up(paths.NEEDS_WRITE_PATH, scope))
    return Denial(f"write {path}", paths.NEEDS_WRITE if scope.access is Access.READ else _MOVE_HOME)
