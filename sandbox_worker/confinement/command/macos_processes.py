"""A command's processes on macOS, from `ps`."""

from __future__ import annotations

import os

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_LISTING = ("/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "rss=")


class ProcessTree:
    # The pause is long, as each look at the processes starts `ps`.
    PAUSE_SECONDS = 1.0

    def __init__(self, free_bytes: Callable[[], int]) -> None:
        self._free_bytes, self._free_at_first = free_bytes, free_bytes()

    def give_way(self, processes: int, niceness: int) -> None:
        """macOS caps each user's processes by itself, and has no order in which they die."""

    def resident_bytes(self) -> dict[int, int]:
        """The resident memory of each process."""
        import subprocess

        try:
            with subprocess.Popen(_LISTING, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as lister:
                rows = [tuple(map(int, line.split())) for line in lister.communicate()[0].splitlines()]
        except OSError:  # No process can be started just now.
            return {}
        ours: dict[int, int] = {}
        # An orphan gets another parent, but stays in its group.
        while more := {
            process: kilobytes * 1024
            for process, parent, group, kilobytes in rows
            if process not in ours
            and process != lister.pid
            and (parent == os.getpid() or parent in ours or group in ours)
        }:
            ours |= more
        return ours

    def proportional_bytes(self, resident: dict[int, int]) -> int:
        return sum(resident.values())

    def written_bytes(self, processes: list[int]) -> int:
        """An upper bound, as other programs write too."""
        return self._free_at_first - self._free_bytes()

    def unnamed_files(self, processes: list[int]) -> Iterator[os.stat_result]:
        return iter(())
