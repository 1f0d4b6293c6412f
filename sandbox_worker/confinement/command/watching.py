"""Watches what all of a command's processes use together.

The kernel's limits count each process by itself, and those on memory keep Node and Java from starting.
"""

from __future__ import annotations

import os
import stat
import sys
import time

from sandbox_worker.confinement.command import OVER_LIMIT_MARK

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Iterator

    from sandbox_worker.confinement.command.order import CommandCeilings

if sys.platform == "linux":
    from sandbox_worker.confinement.command.linux_processes import ProcessTree
else:
    from sandbox_worker.confinement.command.macos_processes import ProcessTree

_MB = 1 << 20
_NICENESS = 5
# The clock by which files are dated runs a little behind.
_CLOCK_LAG_SECONDS = 0.02


class Watcher:
    """Create it before the command starts, and ask it while the command runs."""

    def __init__(self, ceilings: CommandCeilings) -> None:
        self._folders = ceilings["folders"]
        self._processes = ceilings["processes"]
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._memory_mb = ceilings["memory_mb"] or memory * 3 // 4 // _MB
        self._scratch_mb = ceilings["scratch_mb"] or max(self._free_bytes() // 2 // _MB, 1)
        self._tree = ProcessTree(self._free_bytes)
        self._began = time.time() - _CLOCK_LAG_SECONDS
        self._next_look = time.monotonic() + self._tree.PAUSE_SECONDS
        # Files are measured only once the command has written enough to be over the limit.
        self._measure_at = self._scratch_mb * _MB
        # What to tell the host, once the command has passed a limit.
        self.complaint = ""

    def give_way(self) -> None:
        """Runs in the command's first process."""
        os.nice(_NICENESS)
        self._tree.give_way(self._processes, _NICENESS)

    def seconds_to_wait(self) -> float:
        return max(self._next_look - time.monotonic(), 0)

    def must_stop(self) -> bool:
        if not self.seconds_to_wait():
            self._look()
            self._next_look = time.monotonic() + self._tree.PAUSE_SECONDS
        return bool(self.complaint)

    def look_at_files(self, processes: list[int]) -> None:
        limit, written = self._scratch_mb * _MB, self._tree.written_bytes(processes)
        if self.complaint or written <= self._measure_at:
            return
        files = (*self._files(), *self._tree.unnamed_files(processes))
        sizes = {
            (file.st_dev, file.st_ino): min(file.st_size, file.st_blocks * 512)
            for file in files
            if stat.S_ISREG(file.st_mode) and file.st_ctime >= self._began
        }
        if (used := sum(sizes.values())) > limit:
            self._complain(f"wrote more than {self._scratch_mb:,} MB of files", "command_scratch_mb")
        self._measure_at = written + max(limit - used, limit // 10)

    def _look(self) -> None:
        resident = self._tree.resident_bytes()
        limit = self._memory_mb * _MB
        if len(resident) > self._processes:
            self._complain(f"ran more than {self._processes:,} processes at once", "command_processes")
        # The first sum counts shared pages many times. The second is right, and slow.
        elif sum(resident.values()) > limit and self._tree.proportional_bytes(resident) > limit:
            self._complain(f"used more than {self._memory_mb:,} MB of memory", "command_memory_mb")
        self.look_at_files(list(resident))

    def _complain(self, what: str, setting: str) -> None:
        self.complaint = f"\n{OVER_LIMIT_MARK}{what} (the limit is {setting} in config.toml)]\n"

    def _free_bytes(self) -> int:
        disks = [os.statvfs(folder) for folder in self._folders if os.path.isdir(folder)]
        # A file system that is read-only, or that tells no size, has nothing free.
        return min((disk.f_bavail * disk.f_frsize for disk in disks if disk.f_bavail), default=sys.maxsize)

    def _files(self) -> Iterator[os.stat_result]:
        for top in self._folders:
            for folder, _, names in os.walk(top):
                for name in names:
                    try:
                        yield os.lstat(os.path.join(folder, name))
                    except OSError:
                        pass
