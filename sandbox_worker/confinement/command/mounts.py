"""What a command sees in place of the machine's own folders. Landlock forbids mounts, so they come first.

Other commands can change these paths meanwhile. So each is opened once, is checked to have come through no
link, and is used by its descriptor from then on.
"""

from __future__ import annotations

import os
import stat
import struct

from sandbox_worker.confinement import libc

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from sandbox_worker.confinement.command.order import CommandLimits, WorktreeMounts

NEW_NAMESPACE = 0x20000

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_CLONE, _EMPTY_PATH, _RECURSIVE, _BOTH_BY_DESCRIPTOR = 1, 0x1000, 0x8000, 0x44
_READ_ONLY, _NO_SUID, _NO_DEVICES, _ALL_BELOW, _RECEIVE_ONLY = 1, 2, 4, 0x4000, 0x80000
_SHARED_MEMORY, _TERMINALS = "/dev/shm", "/dev/pts"


class _Opened:
    """A path that leads through no link, as a descriptor for the length of a `with`."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_PATH)
        if os.readlink(_by_descriptor(self._descriptor)) != path:
            os.close(self._descriptor)
            raise _ThroughLink(f"{path} has become a link")

    def __enter__(self) -> int:
        return self._descriptor

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)


class _ThroughLink(OSError):
    pass


_GONE = (FileNotFoundError, NotADirectoryError, PermissionError, _ThroughLink)


def unshare() -> None:
    libc.call("unshare", NEW_NAMESPACE)
    # Otherwise root's mounts would spread to the machine.
    libc.call("mount", None, b"/", None, _ALL_BELOW | _RECEIVE_ONLY, None)


def probe() -> None:
    _mount("devpts", _TERMINALS, _NO_SUID, "newinstance")
    _mount("tmpfs", _TERMINALS, _NO_SUID, "")
    _attach(_copy_of(_TERMINALS, writable=False), _TERMINALS)


def show_worktree(plan: WorktreeMounts) -> None:
    for main, mount_point, upper, work in plan["overlays"]:
        with (
            _Opened(main) as lower,
            _Opened(mount_point) as target,
            _Opened(upper) as top,
            _Opened(work) as spare,
        ):
            # By descriptor, a comma or a colon in a name cannot pass for another option.
            folders = map(_by_descriptor, (lower, top, spare))
            options = "lowerdir={},upperdir={},workdir={},userxattr,index=off".format(*folders)
            try:
                _mount("overlay", _by_descriptor(target), 0, options)
            except OSError as error:
                raise OSError(f"{main} could not be laid over {mount_point}: {error.strerror}") from None
    _attach(_copy_of(plan["git_folder"]), plan["git_folder_at"])
    for file, stand_in in plan["git_files"]:
        _attach(_copy_of(stand_in, writable=False), file)
    _attach(_copy_of(plan["worktree"]), plan["project"])


def make_own_view(limits: CommandLimits) -> None:
    """The mounts of one confined command. A gate at `full` in the same call gets none of them."""
    unshare()
    for paths, writable in ((limits["pinned"], True), (limits["protected"], False)):
        for path in paths:
            try:
                _attach(_copy_of(path, writable=writable), path)
            except _GONE:  # What is not there is found by the comparison afterwards, if it appears.
                pass
    granted = limits["paths"]
    if ("write", _TERMINALS) in granted:
        _mount("devpts", _TERMINALS, _NO_SUID, "newinstance,ptmxmode=0666,mode=0620")
    if ("write", _SHARED_MEMORY) in granted and os.path.isdir(_SHARED_MEMORY):
        _mount("tmpfs", _SHARED_MEMORY, _NO_SUID | _NO_DEVICES, "mode=1777")
    if limits["tmp"]:
        _replace_tmp(limits["tmp"], limits["under_tmp"])


def _replace_tmp(scratch: str, carried: list[tuple[str, bool]]) -> None:
    """Shows the scratch folder at /tmp, with the granted paths under the real /tmp still where they were.

    Landlock lets a command write all that lies beneath the scratch folder, mounts included. So nothing but
    those paths is shown there, and each is read-only unless it may be written.
    """
    copies = []
    for path, writable in carried:
        try:
            copies.append((path, _copy_of(path, writable=writable)))
        except _GONE:
            pass
    _attach(_copy_of(scratch), "/tmp")
    # Folders that only lead to a granted path. They are this command's alone, so no link can get into them.
    leading: list[str] = []
    placed: list[str] = []
    for path, copy in copies:
        top = "/".join(path.split("/")[:3])
        if not path.startswith(tuple(placed)):
            if top != path and top not in leading:
                _make_place(top, is_folder=True)
                with _Opened(top) as target:
                    _mount("tmpfs", _by_descriptor(target), _NO_SUID | _NO_DEVICES, "mode=0755")
                leading.append(top)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            _make_place(path, is_folder=stat.S_ISDIR(os.fstat(copy).st_mode))
        _attach(copy, path)
        placed.append(path + "/")
    for top in leading:
        with _Opened(top) as mounted:
            _make_read_only(mounted, 0)


def _make_place(path: str, *, is_folder: bool) -> None:
    try:
        if is_folder:
            os.mkdir(path)
        else:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        pass


def _copy_of(path: str, *, writable: bool = True) -> int:
    """A mount of a file or folder, with those beneath it, that is not yet attached anywhere."""
    with _Opened(path) as source:
        copy = libc.call("syscall", _OPEN_TREE, source, b"", _CLONE | _EMPTY_PATH | _RECURSIVE | os.O_CLOEXEC)
    if not writable:
        _make_read_only(copy, _RECURSIVE)
    return copy


def _make_read_only(mount: int, depth: int) -> None:
    changes = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
    libc.call("syscall", _MOUNT_SETATTR, mount, b"", _EMPTY_PATH | depth, changes, len(changes))


def _attach(copy: int, path: str) -> None:
    try:
        with _Opened(path) as target:
            libc.call("syscall", _MOVE_MOUNT, copy, b"", target, b"", _BOTH_BY_DESCRIPTOR)
    finally:
        os.close(copy)


def _mount(kind: str, target: str, flags: int, options: str) -> None:
    libc.call("mount", kind.encode(), target.encode(), kind.encode(), flags, options.encode())


def _by_descriptor(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"
