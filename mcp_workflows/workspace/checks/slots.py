"""The queue in which checks wait for a core. All of a user's runs share it, through lock files."""

import contextlib
import math
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

if TYPE_CHECKING:
    from filelock import BaseFileLock

_POLL_SECONDS = 0.05
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    # A container sees all of the machine's cores.
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text(encoding="ascii").split())
        return min(cores, math.ceil(quota / period))
    return cores


def crowding() -> float:
    """How many times slower than on a calm machine a program runs now."""
    # Windows keeps no load average.
    load = os.getloadavg()[0] if hasattr(os, "getloadavg") else 0
    return max(1.0, load / (os.cpu_count() or 1))


class CheckSlots:
    def __init__(self, folder: Path, count: int | None) -> None:
        self._folder, self._count = folder, count or usable_cores()
        self._line, self._freed = anyio.Lock(), anyio.Event()
        self._locks: dict[str, BaseFileLock] = {}

    @contextlib.asynccontextmanager
    async def take(self, *, alone: bool = False) -> AsyncIterator[None]:
        """With `alone`, no other check runs meanwhile. The system frees the slots of a process that dies."""
        names = [str(number) for number in range(self._count)]
        with contextlib.ExitStack() as held:
            held.callback(lambda: self._freed.set())
            async with self._line:
                self._folder.mkdir(parents=True, exist_ok=True)
                with contextlib.ExitStack() as turn:
                    # Whoever has waited is served before a run that has just freed a slot.
                    await self._lock_one(["next"], turn)
                    for choice in [[name] for name in names] if alone else [names]:
                        await self._lock_one(choice, held)
            yield

    async def _lock_one(self, names: Sequence[str], until: contextlib.ExitStack) -> None:
        from filelock import FileLock, Timeout

        for name in set(names) - self._locks.keys():
            self._locks[name] = FileLock(self._folder / name, blocking=False, thread_local=False)
        while True:
            self._freed = anyio.Event()
            for lock in [self._locks[name] for name in names if not self._locks[name].is_locked]:
                with contextlib.suppress(Timeout):
                    lock.acquire()
                    until.callback(lock.release)
                    return
            # Other runs do not say when they free a slot.
            with anyio.move_on_after(_POLL_SECONDS):
                await self._freed.wait()
