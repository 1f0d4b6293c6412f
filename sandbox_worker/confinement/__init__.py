"""The operating system's share of confinement. It holds even if a script escapes its language."""

import sys


def confine_worker(memory_bytes: int) -> list[str]:
    """Confine this process for good and tie it to its parent. Gives the names of the active layers.

    Afterwards nothing can be imported or opened, so load every module and codec first. `memory_bytes`
    comes on top of what the process already holds.
    """
    if sys.platform == "linux":
        from sandbox_worker.confinement.linux import confine
    elif sys.platform == "darwin":
        from sandbox_worker.confinement.macos import confine
    elif sys.platform == "win32":
        from sandbox_worker.confinement.windows import confine
    else:
        return []
    return confine(memory_bytes + _INTERPRETER_HEADROOM)


# For the stack, and for reporting that a script ran out of memory.
_INTERPRETER_HEADROOM = 64 << 20
