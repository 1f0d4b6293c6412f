"""What the host tells a command's supervisor. Only the host imports this, as `typing` is slow to load."""

from typing import TypedDict


class CommandLimits(TypedDict):
    """What a command at `read` or `write` may do. Each path stands for all beneath it."""

    # Pairs of "list", "read" or "write" and a path. For macOS also "hide" and "close", and the order counts.
    paths: list[tuple[str, str]]
    # Beneath a writable path, yet not to be changed.
    protected: list[str]
    # For macOS: beneath these folders, also each path that matches the pattern.
    assistant_folders: list[str]
    protected_pattern: str
    # The folders that lead to those. They may be written in, but not moved away.
    pinned: list[str]
    # The folders whose unix sockets it may connect to.
    socket_folders: list[str]
    # Of the machine's own loopback: all of it, or these ports to connect to.
    loopback: bool
    ports: list[int]
    # A folder to show at /tmp, and the granted paths under the real /tmp, with whether each is writable.
    tmp: str | None
    under_tmp: list[tuple[str, bool]]
    # The layers to use on Linux.
    landlock_version: int
    seccomp: bool
    listener: bool


class CommandCeilings(TypedDict):
    """What a command's processes may use together, at any access. None stands for a share of the machine."""

    memory_mb: int | None
    processes: int
    scratch_mb: int | None
    # The folders in which the command's files count towards its limit.
    folders: list[str]


class WorktreeMounts(TypedDict):
    worktree: str
    project: str
    git_folder: str
    git_folder_at: str
    # The main checkout's folder, its mount point in the worktree, and overlayfs's upper and work folders.
    overlays: list[tuple[str, str, str, str]]
    # A `.git` file, and the file that stands in for it.
    git_files: list[tuple[str, str]]


class Namespaces(TypedDict):
    """Those that a call's commands share. The host keeps them alive by their descriptors."""

    join: dict[str, int]
    create: list[str]
    # Made along with the "mnt" namespace.
    mounts: WorktreeMounts | None
    # Addresses to listen at in the "net" namespace, for the host to serve.
    listen: list[tuple[str, int]]
    # A socket that takes the descriptors of what was created, and then those of the listeners.
    reply_to: int | None


class CommandOrder(TypedDict):
    # Only on Windows a string, for cmd.
    command: list[str] | str
    directory: str
    # Not the supervisor's own, where a variable such as LD_PRELOAD would act without confinement.
    environment: dict[str, str]
    stdin: bytes | None
    # Wait for what the command leaves running, too.
    background: bool
    limits: CommandLimits | None
    ceilings: CommandCeilings
    namespaces: Namespaces | None
    # The call's folder, which the supervisor removes if the host dies.
    folder: str | None
