"""Which layers of confinement commands get on this system, learnt by trying each one."""

import functools
import os
import subprocess
import sys
import threading
from dataclasses import dataclass

from mcp_workflows.workspace.programs import bare_python
from sandbox_worker.confinement.command.macos import SANDBOX_EXEC

# Set to 0, it makes commands run as where namespaces are not to be had.
NAMESPACES_VARIABLE = "MCP_WORKFLOWS_NAMESPACES"
_PROBE = "from sandbox_worker.confinement.command.linux import probe; probe()"
_PROBING = threading.Lock()


@dataclass(frozen=True)
class LinuxLayers:
    """What the kernel lets this process use. All are off on other systems."""

    landlock_version: int = 0
    seccomp: bool = False
    listener: bool = False
    # The kinds to make for a call.
    namespaces: tuple[str, ...] = ()


@dataclass(frozen=True)
class MissingLayer:
    name: str
    # What commands cannot do, or are not kept from, without it.
    effect: str
    remedy: str


@dataclass(frozen=True)
class CommandLayers:
    # Whether commands run at `read` and `write` at all.
    confined: bool
    active: tuple[str, ...]
    missing: tuple[MissingLayer, ...]


_ONLY_AT_FULL = 'Commands run only at "full" access.'
_LANDLOCK = MissingLayer(
    "landlock",
    _ONLY_AT_FULL,
    "Use Linux 5.13 or later with landlock in its lsm= list. Docker Desktop and gVisor lack it.",
)
_SECCOMP_REMEDY = "Use x86_64 or aarch64 without emulation: on Apple silicon, an arm64 image."
_LISTENER_REMEDY = "Run outside gVisor, and outside any container or sandbox that has a listener of its own."
_NAMESPACES_EFFECT = (
    "Commands have no private loopback, /tmp or pseudo-terminals, and a change to a protected file is found "
    "only afterwards."
)
_NAMESPACES_REMEDY = (
    "On Ubuntu, give this Python an AppArmor profile with `userns,` or set the sysctl "
    "kernel.apparmor_restrict_unprivileged_userns=0. In Docker, use seccomp and AppArmor profiles that allow "
    "unshare and mount. Elsewhere, raise the sysctl user.max_user_namespaces."
)
_USE_LOOPBACK = "allow_loopback = true in config.toml opens the machine's own loopback to them."


def commands_confined() -> bool:
    """Can this system confine commands at `read` and `write` access?"""
    if sys.platform != "linux":
        return sys.platform == "darwin" and os.access(SANDBOX_EXEC, os.X_OK)
    from sandbox_worker.confinement import landlock, seccomp

    version = landlock.version()
    if not version:
        return False
    # Without seccomp, namespaces must keep the network away, and Landlock the sockets of local services.
    return seccomp.supported() or (version >= landlock.UNIX_SOCKETS_VERSION and namespaces_available())


def namespaces_available() -> bool:
    """Whether commands get a loopback and mounts of their own."""
    return bool(linux_layers().namespaces)


def linux_layers() -> LinuxLayers:
    """The first call waits for a short process."""
    if sys.platform != "linux":
        return LinuxLayers()
    from sandbox_worker.confinement import landlock, seccomp

    with _PROBING:
        found = _probe()
    kinds = () if _namespaces_switched_off() else tuple(word for word in found if word != "listener")
    return LinuxLayers(landlock.version(), seccomp.supported(), "listener" in found, kinds)


def command_layers() -> CommandLayers:
    """For a person: what works, what is missing and how to get it."""
    confined = commands_confined()
    if sys.platform == "linux":
        layers = linux_layers()
        without_seccomp = "Commands can use your kernel keyring." if confined else _ONLY_AT_FULL
        without_listener = "Commands can change the mode and times of files that they may not write."
        if not layers.namespaces:
            without_listener += " allowed_hosts and allow_loopback do not work."
        remedy = f"Unset {NAMESPACES_VARIABLE}." if _namespaces_switched_off() else _NAMESPACES_REMEDY
        if layers.listener:
            remedy += f" Or {_USE_LOOPBACK}"
        works = {
            _LANDLOCK: layers.landlock_version > 0,
            MissingLayer("seccomp", without_seccomp, _SECCOMP_REMEDY): layers.seccomp,
            MissingLayer("seccomp listener", without_listener, _LISTENER_REMEDY): layers.listener,
            MissingLayer("namespaces", _NAMESPACES_EFFECT, remedy): bool(layers.namespaces),
        }
        active = tuple(layer.name for layer, working in works.items() if working)
        return CommandLayers(confined, active, tuple(layer for layer in works if not works[layer]))
    if confined:
        no_loopback = MissingLayer("namespaces", "Commands have no private loopback or /tmp.", _USE_LOOPBACK)
        return CommandLayers(True, ("seatbelt",), (no_loopback,))
    return CommandLayers(
        False, (), (MissingLayer("confinement", _ONLY_AT_FULL, "Use WSL 2, Linux or macOS."),)
    )


def _namespaces_switched_off() -> bool:
    return os.environ.get(NAMESPACES_VARIABLE) == "0"


@functools.cache
def _probe() -> tuple[str, ...]:
    done = subprocess.run(bare_python(_PROBE), stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return tuple(done.stdout.decode().split())
