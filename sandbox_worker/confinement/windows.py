"""The sandbox on Windows: a job object bounds its memory, bars new processes and ends it with the host.

Files and the network are not confined here; only the script's language keeps it from them.
"""

import ctypes
import os
import struct
import sys

assert sys.platform == "win32"

from ctypes import wintypes  # noqa: E402

_ACTIVE_PROCESS_LIMIT, _PROCESS_MEMORY_LIMIT, _DIE_ON_EXCEPTION, _KILL_ON_CLOSE = 0x8, 0x100, 0x400, 0x2000
_EXTENDED_LIMITS = 9
# JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with gaps for all but the flags, the processes and the memory.
_LIMITS_LAYOUT = "16xI20xI68xQ24x"
# PROCESS_MEMORY_COUNTERS, with gaps for all but the peak working set.
_MEMORY_COUNTERS_LAYOUT = "8xQ56x"
_STANDARD_INPUT = -10
_PROCESS_DUP_HANDLE = 0x40
_CLOSE_SOURCE_SAME_ACCESS = 0x3
_THIS_PROCESS = wintypes.HANDLE(-1)
_EVENT_MODIFY_STATE, _ONLY_ONCE, _FOREVER = 0x2, 0x8, -1
_LAST_WORDS_EVENT = "Local\\mcp-workflows-last-words-{}"
# What the interpreter and the script engines hold before a script starts.
_HELD_BYTES = 64 << 20

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
for _name in ("CreateJobObjectW", "GetStdHandle", "OpenProcess", "CreateEventW", "OpenEventW"):
    getattr(_kernel, _name).restype = wintypes.HANDLE


def confine(memory_bytes: int) -> list[str]:
    flags = _ACTIVE_PROCESS_LIMIT | _PROCESS_MEMORY_LIMIT | _DIE_ON_EXCEPTION
    try:
        job = join_job(flags, 1, _HELD_BYTES + memory_bytes)
    except OSError:
        return []
    return ["job-object", "parent-death"] if _hand_to_host(job) else ["job-object"]


def join_job(flags: int = 0, processes: int = 0, memory_bytes: int = 0) -> wintypes.HANDLE:
    """Put this process and its future children in a job that ends them all when its handle closes."""
    job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
    limits = struct.pack(_LIMITS_LAYOUT, flags | _KILL_ON_CLOSE, processes, memory_bytes)
    if not (
        _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits))
        and _kernel.AssignProcessToJobObject(job, _THIS_PROCESS)
    ):
        raise ctypes.WinError(ctypes.get_last_error())
    return job


def _hand_to_host(job: wintypes.HANDLE) -> bool:
    """Leave the job's only handle with the host, so that the host's end closes the job."""
    # In a virtual environment our parent is only a launcher. The host is whoever made our input pipe.
    pipe, pid = wintypes.HANDLE(_kernel.GetStdHandle(_STANDARD_INPUT)), wintypes.ULONG()
    if not _kernel.GetNamedPipeServerProcessId(pipe, ctypes.byref(pid)):
        return False
    host = wintypes.HANDLE(_kernel.OpenProcess(_PROCESS_DUP_HANDLE, False, pid))
    if not host:
        return False
    copy = ctypes.byref(wintypes.HANDLE())
    handed = _kernel.DuplicateHandle(_THIS_PROCESS, job, host, copy, 0, False, _CLOSE_SOURCE_SAME_ACCESS)
    _kernel.CloseHandle(host)
    return bool(handed)


def peak_memory_bytes() -> int:
    counters = ctypes.create_string_buffer(struct.calcsize(_MEMORY_COUNTERS_LAYOUT))
    _kernel.K32GetProcessMemoryInfo(_THIS_PROCESS, counters, len(counters))
    return int(struct.unpack(_MEMORY_COUNTERS_LAYOUT, counters.raw)[0])


def signal_when_asked(number: int) -> None:
    """Windows has no signals between processes, so the host sets an event in their place."""
    event = wintypes.HANDLE(_kernel.CreateEventW(None, True, False, _LAST_WORDS_EVENT.format(os.getpid())))
    # A thread of the system calls it, and it needs no lock that a spinning script could hold.
    raise_signal = ctypes.pythonapi.PyErr_SetInterruptEx
    wait = ctypes.byref(wintypes.HANDLE())
    _kernel.RegisterWaitForSingleObject(
        wait, event, raise_signal, wintypes.LPVOID(number), _FOREVER, _ONLY_ONCE
    )


def ask_for_last_words(pid: int) -> None:
    """In the host."""
    if event := wintypes.HANDLE(
        _kernel.OpenEventW(_EVENT_MODIFY_STATE, False, _LAST_WORDS_EVENT.format(pid))
    ):
        _kernel.SetEvent(event)
        _kernel.CloseHandle(event)
