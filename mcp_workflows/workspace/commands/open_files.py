"""Each running command holds several descriptors, and macOS starts a process with room for only 256."""

import contextlib
import sys

# Programs that close every descriptor up to the limit get slow beyond the first. The second is OPEN_MAX.
_WANTED = (65_536, 10_240)


def raise_open_files_limit() -> None:
    """Raises this process's soft limit as far as the system lets it."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED:
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= limit:
            return
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return
