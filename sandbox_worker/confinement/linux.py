"""The sandbox on Linux: no files, sockets or new processes, bounded memory, no life after its parent."""

import os
import resource
import select

from sandbox_worker.confinement import landlock, libc, seccomp

# The `signal` module would bring `enum` with it, which doubles the time to import this one.
_SIGKILL = 9


def confine(memory_bytes: int) -> list[str]:
    """Tries each layer, as containers and emulators lack some. seccomp is last: it would bar the others."""
    attempts = {
        "parent-death": _die_with_parent,
        "rlimits": lambda: _limit_resources(memory_bytes),
        "landlock": lambda: landlock.restrict([]),
        "seccomp": seccomp.allow_only_computing,
    }
    if not seccomp.supported():
        del attempts["seccomp"]
    layers = []
    for layer, attempt in attempts.items():
        try:
            attempt()
        except OSError:
            continue
        layers.append(layer)
    return layers


def _die_with_parent() -> None:
    # The signal comes when the *thread* that started this process ends.
    libc.prctl(libc.PR_SET_PDEATHSIG, _SIGKILL)
    # A parent that died before that line sends none, but it has left our output without a reader.
    output = select.poll()
    output.register(1, 0)
    if any(events & (select.POLLERR | select.POLLHUP) for _, events in output.poll(0)):
        os._exit(1)


def _limit_resources(memory_bytes: int) -> None:
    with open("/proc/self/statm", "rb") as sizes:
        held = int(sizes.read().split()[0]) * resource.getpagesize()
    _, ceiling = resource.getrlimit(resource.RLIMIT_AS)
    total = held + memory_bytes
    total = total if ceiling == resource.RLIM_INFINITY else min(total, ceiling)
    resource.setrlimit(resource.RLIMIT_AS, (total, total))
    for limit in (resource.RLIMIT_CORE, resource.RLIMIT_NPROC):
        resource.setrlimit(limit, (0, 0))
