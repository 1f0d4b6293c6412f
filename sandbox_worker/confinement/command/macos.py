"""A command on macOS: the system's sandbox, with a profile made from the same grants as on Linux."""

import os
import sys

from sandbox_worker.confinement.command import Grants

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from sandbox_worker.confinement.command.attributes import AttributeGuard

_SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork file-read-metadata ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/"))
(allow file-read* file-write-data (subpath "/dev/fd"))
"""
_RULES = {
    "list": '(allow file-read* (require-all (subpath "{}") (vnode-type DIRECTORY)))',
    "read": '(allow file-read* file-map-executable (subpath "{}"))',
    "write": '(allow file-read* file-map-executable file-write* (subpath "{}"))',
}


def can_confine() -> bool:
    return sys.platform == "darwin" and os.access(_SANDBOX_EXEC, os.X_OK)


def prepare(grants: Grants | None) -> "list[AttributeGuard]":
    """The sandbox covers a file's mode, owner and times itself."""
    return []


def confine(command: list[str], grants: Grants | None) -> list[str]:
    if grants is None:
        return command
    rules = [
        _RULES[kind].format(path.replace("\\", "\\\\").replace('"', '\\"'))
        for kind, paths in grants.items()
        for path in paths
    ]
    return [_SANDBOX_EXEC, "-p", _BASE + "\n".join(rules), "--", *command]


def end_strays() -> None:
    """macOS gives a process that left the group to launchd, where we cannot find it."""
