"""A command's processes on Linux, from /proc. They all descend from its supervisor, which adopts orphans."""

from __future__ import annotations

import os
import resource

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_PAGE_BYTES = resource.getpagesize()
_PARENT, _RESIDENT_PAGES = 1, 21
# The kernel counts threads too, and the user's other programs may start some.
_THREADS_EACH, _SPARE_THREADS = 2, 4096


class ProcessTree:
    PAUSE_SECONDS = 0.1

    def __init__(self, free_bytes: Callable[[], int]) -> None:
        # Other programs' processes can never become ours, so each is read only once.
        self._others: set[int] = set()

    def give_way(self, processes: int, niceness: int) -> None:
        _try_to_write("/proc/self/oom_score_adj", "1000")
        # Where each session gets an equal share of the processors, only the session's niceness counts.
        _try_to_write("/proc/self/autogroup", str(niceness))
        # A fork loop can fill the machine between two looks.
        running = _read("/proc/loadavg").partition(b"/")[2].split()[:1]
        most = sum(map(int, running)) + processes * _THREADS_EACH + _SPARE_THREADS
        soft, hard = resource.getrlimit(resource.RLIMIT_NPROC)
        if soft == resource.RLIM_INFINITY or most < soft:
            resource.setrlimit(resource.RLIMIT_NPROC, (most, hard))

    def resident_bytes(self) -> dict[int, int]:
        """The resident memory of each process."""
        listed = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        self._others &= listed
        children: dict[int, dict[int, int]] = {}
        for process in listed - self._others:
            if fields := _read(f"/proc/{process}/stat").rpartition(b")")[2].split():
                size = int(fields[_RESIDENT_PAGES]) * _PAGE_BYTES
                children.setdefault(int(fields[_PARENT]), {})[process] = size
        ours = _below([os.getpid()], children)
        # A process whose parent ended just now is in neither set, and is read again.
        self._others.update(_below([0, *self._others], children))
        return ours

    def proportional_bytes(self, resident: dict[int, int]) -> int:
        total = 0
        for process, size in resident.items():
            shares = _numbers(f"/proc/{process}/smaps_rollup")
            total += shares[b"Pss"] * 1024 if shares else size * os.path.exists(f"/proc/{process}/exe")
        return total

    def written_bytes(self, processes: list[int]) -> int:
        """The bytes written to files or pipes.

        What a process wrote is added to its parent's when it has ended.
        """
        counts = [_numbers(f"/proc/{process}/io") for process in (os.getpid(), *processes)]
        return sum(max(count.get(b"wchar", 0), count.get(b"write_bytes", 0)) for count in counts)

    def unnamed_files(self, processes: list[int]) -> Iterator[os.stat_result]:
        """The files that are open and deleted, such as the one in which pytest captures output."""
        for process in processes:
            try:
                files = [entry.stat() for entry in os.scandir(f"/proc/{process}/fd")]
            except OSError:
                continue
            yield from (file for file in files if not file.st_nlink)


def _below(parents: list[int], children: dict[int, dict[int, int]]) -> dict[int, int]:
    """Takes the descendants of these processes out of `children`."""
    found: dict[int, int] = {}
    while parents:
        more = children.pop(parents.pop(), {})
        found |= more
        parents += more
    return found


def _numbers(file: str) -> dict[bytes, int]:
    lines = map(bytes.split, _read(file).splitlines())
    return {words[0].rstrip(b":"): int(words[1]) for words in lines if words[1].isdigit()}


def _read(file: str) -> bytes:
    try:
        with open(file, "rb", buffering=0) as stream:
            return stream.read()
    except OSError:  # The process has ended.
        return b""


def _try_to_write(file: str, text: str) -> None:
    try:
        with open(file, "wb", buffering=0) as stream:
            stream.write(text.encode())
    except OSError:
        pass
