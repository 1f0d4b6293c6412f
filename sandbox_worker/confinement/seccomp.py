"""seccomp filters: a system call that they refuse fails with an error, and the process lives on."""

import ctypes
import errno
import os
import struct
import sys

from sandbox_worker.confinement import libc

_MACHINE = os.uname().machine
_AUDIT_ARCHES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# All that computing, and talking over open pipes, needs.
_WORKER_CALLS = {
    "read": (0, 63),
    "write": (1, 64),
    "readv": (19, 65),
    "writev": (20, 66),
    "close": (3, 57),
    "fstat": (5, 80),
    "lseek": (8, 62),
    "mmap": (9, 222),
    "munmap": (11, 215),
    "mremap": (25, 216),
    "mprotect": (10, 226),
    "madvise": (28, 233),
    "brk": (12, 214),
    "futex": (202, 98),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "sigaltstack": (131, 132),
    "restart_syscall": (219, 128),
    "clock_gettime": (228, 113),
    "gettimeofday": (96, 169),
    "getpid": (39, 172),
    "gettid": (186, 178),
    "getrandom": (318, 278),
    "exit": (60, 93),
    "exit_group": (231, 94),
}

# Ways to reach other processes that pass by both sockets and files.
_KEYRING_CALLS = {"add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219)}
_SYSTEM_V_CALLS = {
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "semctl": (66, 191),
}
# Each with the argument that holds its flags.
_SENDING_CALLS = {"sendto": ((44, 206), 3), "sendmsg": ((46, 211), 2), "sendmmsg": ((307, 269), 3)}
_SOCKET, _SOCKETPAIR, _PRLIMIT = (41, 198), (53, 199), (302, 261)
_IO_URING_SETUP, _SECCOMP = (425, 425), (317, 277)
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_SOCK_STREAM, _SOCK_SEQPACKET, _SOCKET_TYPE_MASK = 1, 5, 0xF
_IPPROTO_TCP, _MSG_FASTOPEN, _ALL_BITS = 6, 0x20000000, 0xFFFFFFFF

_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_OFFSET, _ARCH_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_X32_CALLS = 0x40000000
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32

# A system call's numbers on x86_64 and on aarch64, where the oldest calls are ABSENT.
Call = tuple[int, int]
ABSENT = -1
_Instruction = tuple[int, int, int, int]
# An argument's place, the bits of it that count, and the values that they may have.
_Condition = tuple[int, int, list[int]]


def supported() -> bool:
    """Whether filters work. Under emulation, as of amd64 on Apple silicon, they do not."""
    return _MACHINE in _AUDIT_ARCHES and sys.maxsize > 2**32 and _takes(0)


def _takes(flags: int) -> bool:
    """Asks for a filter at no address: a kernel that would have installed it gets as far as reading it."""
    try:
        libc.call("syscall", number(_SECCOMP), _SET_FILTER, flags, None)
    except OSError as error:
        return error.errno == errno.EFAULT
    return False


def number(call: Call) -> int:
    return call[0] if _MACHINE == "x86_64" else call[1]


def allow_only_computing() -> None:
    _install(_on(list(_WORKER_CALLS.values()), _ALLOW), _FAIL | errno.EPERM)


def refuse_network(
    *,
    allow_unix_sockets: bool,
    own_namespaces: bool = False,
    connect_is_held: bool = False,
    allow_tcp: bool = False,
) -> None:
    """Leaves only the kinds of socket that something else keeps from the outside.

    That is Landlock for `allow_unix_sockets`, and the supervisor for those that need `connect`.
    """
    # An error of its own, so that whoever reads a command's output can tell the cause.
    unreachable = _FAIL | errno.ENETUNREACH
    unix = (0, _ALL_BITS, [_AF_UNIX])
    # A datagram can be sent to any address without `connect`, even from one end of a pair.
    connected = [] if allow_unix_sockets else [(1, _SOCKET_TYPE_MASK, [_SOCK_STREAM, _SOCK_SEQPACKET])]
    checks = _when(_SOCKETPAIR, [unix, *connected], _ALLOW)
    if allow_unix_sockets or connect_is_held:
        checks += _when(_SOCKET, [unix, *connected], _ALLOW)
    if own_namespaces:
        checks += _when(_SOCKET, [(0, _ALL_BITS, [_AF_INET, _AF_INET6, _AF_NETLINK])], _ALLOW)
    else:
        checks += _on(list(_SYSTEM_V_CALLS.values()), _FAIL | errno.EPERM)
    if allow_tcp:
        internet, stream = (0, _ALL_BITS, [_AF_INET, _AF_INET6]), (1, _SOCKET_TYPE_MASK, [_SOCK_STREAM])
        checks += _when(_SOCKET, [internet, stream, (2, _ALL_BITS, [0, _IPPROTO_TCP])], _ALLOW)
        # Fast Open connects without `connect`.
        for call, flags in _SENDING_CALLS.values():
            checks += _when(call, [(flags, _MSG_FASTOPEN, [_MSG_FASTOPEN])], _FAIL | errno.EOPNOTSUPP)
    checks += _on([_SOCKET, _SOCKETPAIR], unreachable)
    # A ring makes sockets without a system call. Programs fall back when it seems not to exist.
    checks += _on([_IO_URING_SETUP], _FAIL | errno.ENOSYS)
    checks += _when(_PRLIMIT, [(0, _ALL_BITS, [0])], _ALLOW)
    checks += _on([_PRLIMIT, *_KEYRING_CALLS.values()], _FAIL | errno.EPERM)
    _install(checks, _ALLOW)


def ask_before(calls: list[Call]) -> int:
    """Hold each of `calls` until it is answered on the descriptor that this gives."""
    # From Linux 5.19, a signal cannot make the caller repeat a call that is being made for it.
    patient = _NEW_LISTENER | _WAIT_KILLABLE
    return _install(_on(calls, _ASK), _ALLOW, patient if _takes(patient) else _NEW_LISTENER)


def _on(calls: list[Call], verdict: int) -> list[_Instruction]:
    present = [number(call) for call in calls if number(call) != ABSENT]
    return [step for found in present for step in [(_JUMP_IF_EQUAL, 0, 1, found), (_RETURN, 0, 0, verdict)]]


def _when(call: Call, conditions: list[_Condition], verdict: int) -> list[_Instruction]:
    """Give `verdict` on a call whose arguments meet all conditions. Any other goes on to the next check."""
    body = [(_RETURN, 0, 0, verdict)]
    for argument, mask, values in reversed(conditions):
        *others, last = values
        body = [
            (_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * argument),
            (_AND, 0, 0, mask),
            *((_JUMP_IF_EQUAL, len(others) - index, 0, value) for index, value in enumerate(others)),
            (_JUMP_IF_EQUAL, 0, len(body), last),
            *body,
        ]
    return [(_JUMP_IF_EQUAL, 0, len(body) + 1, number(call)), *body, (_LOAD, 0, 0, _NUMBER_OFFSET)]


def _install(checks: list[_Instruction], otherwise: int, flags: int = 0) -> int:
    program = [
        # Another calling convention numbers the calls differently, and would slip past the checks.
        (_LOAD, 0, 0, _ARCH_OFFSET),
        (_JUMP_IF_EQUAL, 0, 2, _AUDIT_ARCHES[_MACHINE]),
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        (_JUMP_IF_AT_LEAST, 0, 1, _X32_CALLS),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        *checks,
        (_RETURN, 0, 0, otherwise),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    return libc.call("syscall", number(_SECCOMP), _SET_FILTER, flags, header)
