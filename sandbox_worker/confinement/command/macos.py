"""A command on macOS: the system's sandbox, with a profile made from the same limits as on Linux.

Of two rules for one operation the later wins, but a rule for `file-read-metadata` wins over any for
`file-read*`. So a rule that takes something back names the same operations as the one that gave it.

The profile has never been run. It was compared, by reading, with Codex's base policy and sandbox-runtime's
profile. Unlike sandbox-runtime's, it denies `kern.proc.all`, the keychain, Launch Services, preferences,
IOKit, POSIX shared memory and two fcntls, and it opens the loopback by the remote address.
"""

from __future__ import annotations

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from sandbox_worker.confinement.command.held_calls import HeldCalls
    from sandbox_worker.confinement.command.order import CommandLimits, CommandOrder

SANDBOX_EXEC = "/usr/bin/sandbox-exec"

# Facts about the machine. A list, as `kern.procargs2`, which gives another process's environment, is asked
# for by number, and a rule that denies it by name may never match.
_SYSCTL_PREFIXES = ("hw.", "machdep.cpu.", "kern.os", "kern.proc.pid.", "kern.proc.pgrp.", "net.routetable.")
_SYSCTL_NAMES = (
    *("kern.argmax", "kern.boottime", "kern.hostname", "kern.maxfiles", "kern.maxfilesperproc"),
    *("kern.maxproc", "kern.ngroups", "kern.secure_kernel", "kern.usrstack64", "kern.version"),
    *("kern.ipc.somaxconn", "kern.sysv.semmns", "machdep.ptrauth_enabled", "vm.loadavg"),
    *("sysctl.proc_cputype", "sysctl.proc_translated"),
)
# `deny default` leaves out `process-info*`, which gives that environment too.
_START = """(version 1)
(deny default)
(deny process-info*)
(deny process-info-pidinfo)
(allow process-info* process-info-pidinfo signal (target same-sandbox))
(allow process-exec process-fork file-read-metadata ipc-posix-sem)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow system-socket (socket-domain AF_UNIX))
(allow file-read* (literal "/"))
(allow file-read* file-write-data (subpath "/dev/fd"))
(allow pseudo-tty)
(allow file-read* file-write* file-ioctl (literal "/dev/ptmx"))
(allow file-read* file-write* file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))"""
# Apple's bash keeps each here-document in /var/tmp, whatever TMPDIR says, if it may write there.
# Its developer tools ask a service for the user's temporary folder, and complain if they get no answer.
_APPLES_TOOLS = """(allow file-write-data (literal "/private/var/tmp"))
(allow file-read* file-write* (regex #"^/private/var/tmp/sh-thd-[0-9]+$"))
(allow mach-lookup (global-name "com.apple.bsd.dirhelper"))"""
# F_MAKECOMPRESSED and F_TRANSFEREXTENTS change a file through a descriptor that is open only for reading.
_END = "(deny system-fcntl (fcntl-command 80 110))"
_PATH_RULES = {
    "list": "(allow file-read* (require-all (subpath {}) (vnode-type DIRECTORY)))",
    "read": "(allow file-read* file-map-executable (subpath {}))",
    "write": "(allow file-read* file-map-executable file-write* (subpath {}))",
    "hide": "(deny file-read* file-map-executable (subpath {}))",
    "close": "(deny file-read* file-map-executable file-write* (literal {0}) (subpath {0}))",
}


def prepare(order: CommandOrder) -> HeldCalls | None:
    """The sandbox itself covers what Linux needs held calls for."""
    return None


def confine(order: CommandOrder) -> list[str]:
    limits = order["limits"]
    return [SANDBOX_EXEC, "-p", profile(limits), "--", *order["command"]] if limits else [*order["command"]]


def profile(limits: CommandLimits) -> str:
    sysctls = [f'(sysctl-name-prefix "{prefix}")' for prefix in _SYSCTL_PREFIXES]
    sysctls += [f'(sysctl-name "{name}")' for name in _SYSCTL_NAMES]
    rules = [_START, _APPLES_TOOLS, "\n  ".join(["(allow sysctl-read", *sysctls]) + ")"]
    rules += [_PATH_RULES[kind].format(_quoted(path)) for kind, path in limits["paths"]]
    for path in map(_quoted, limits["protected"]):
        # `subpath` alone would let a folder of that very name be made.
        rules.append(f"(deny file-write* (literal {path}) (subpath {path}))")
    if folders := [f"(subpath {_quoted(folder)})" for folder in limits["assistant_folders"]]:
        where = "\n    ".join(["(require-any", *folders]) + ")"
        rules.append(
            f'(deny file-write* (require-all\n  (regex #"{limits["protected_pattern"]}")\n  {where}))'
        )
    rules += [f"(deny file-write-unlink (literal {_quoted(path)}))" for path in limits["pinned"]]
    for folder in map(_quoted, limits["socket_folders"]):
        rules.append(f"(allow network-bind (local unix-socket (subpath {folder})))")
        rules.append(f"(allow network-outbound (remote unix-socket (subpath {folder})))")
    if limits["loopback"]:
        rules.append('(allow network-bind network-inbound (local ip "localhost:*"))')
    if limits["ports"]:
        # Go programs such as `gh` have this service check certificates.
        rules.append('(allow mach-lookup (global-name "com.apple.trustd.agent"))')
    # By the remote end: every socket that is not yet bound passes for a local one on localhost.
    ports = ["*"] if limits["loopback"] else map(str, limits["ports"])
    rules += [f'(allow network-outbound (remote ip "localhost:{port}"))' for port in ports]
    return "\n".join([*rules, _END])


def _quoted(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'


def end_strays() -> None:
    """macOS gives a process that left the group to launchd, where we cannot find it."""
