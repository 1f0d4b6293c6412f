"""Which paths the file tools may touch. A path is judged by where it really leads.

The file tools run outside the commands' namespaces. So a path is first taken to where a command finds it:
/tmp to the run's scratch folder, and the project's path to the worktree that is mounted there.
"""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path, PurePath

from mcp_workflows.domain.access import Access, Denial, Mounts, Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.access.layers import namespaces_available
from mcp_workflows.workspace.access.protected import is_protected

NEEDS_WRITE = 'access: "write"'
NEEDS_FULL = 'access: "full"'
NEEDS_READ_PATH = "read_paths in config.toml"
NEEDS_WRITE_PATH = "write_paths in config.toml"
NEVER_ALLOWED = "none: the config and runs of mcp-workflows are closed to agents"

TMP = Path("/tmp")
_VARIABLE = re.compile(r"\$(?:(TMPDIR|WORKFLOW_SCRATCH)|\{(TMPDIR|WORKFLOW_SCRATCH)\})(?=[/\\]|$)")
# A package in a worktree's `node_modules` may be a link back into the project, which may hold another.
_MAX_DETOURS = 8


class OutOfReach(Refusal):
    def __init__(self, message: str, denial: Denial) -> None:
        super().__init__(message)
        self.denial = denial


def readable(scope: Scope, path: str) -> Path:
    target = _locate(scope, path, "read")
    if scope.access is not Access.FULL and not within(target, _readable_folders(scope)):
        raise _outside("read", target, scope, NEEDS_READ_PATH)
    return target


def writable(scope: Scope, path: str) -> Path:
    target = _locate(scope, path, "write")
    if scope.access is Access.FULL or within(target, scratch_folders(scope)):
        return target
    if not within(target, (*scope.roots, *scope.grants.write_paths)):
        raise _outside("write", target, scope, from_write_up(NEEDS_WRITE_PATH, scope))
    if scope.access is Access.READ:
        raise _refusal("write", target, "this agent has read access only", NEEDS_WRITE)
    # By both names, as `.claude` may itself be a link to a folder with a harmless name.
    if any(is_protected(name, scope) for name in {target, Path(os.path.normpath(scope.directory / path))}):
        raise _refusal(
            "write", target, "git's own files and the assistants' settings are protected", NEEDS_FULL
        )
    return target


def from_write_up(setting: str, scope: Scope) -> str:
    """What to name for a grant, which does nothing at `read`."""
    return f"{NEEDS_WRITE} and {setting}" if scope.access is Access.READ else setting


def remedy(denial: Denial) -> str:
    """For the agent, who can pass it on."""
    return "" if denial.setting == NEVER_ALLOWED else f" Only the user can allow it, with {denial.setting}."


def within(path: Path, folders: Iterable[Path]) -> bool:
    # Paths are compared as text, because `is_relative_to` is slow, and each command asks this thousands of
    # times.
    text = _as_folder(path)
    return any(text.startswith(_as_folder(folder)) for folder in folders)


def _as_folder(path: Path) -> str:
    return os.path.normcase(path).removesuffix(os.sep) + os.sep


def real(path: Path | str) -> Path:
    """Like `Path.resolve`, which before Python 3.13 raises on a loop of links."""
    return Path(os.path.realpath(path))


def private_paths(scope: Scope) -> set[Path]:
    """A config file is often a link into a folder of dotfiles, and both ends count."""
    return {*scope.private, *map(real, scope.private)}


def is_private(path: Path, scope: Scope) -> bool:
    # Many file systems ignore case.
    return within(Path(str(path).casefold()), (Path(str(own).casefold()) for own in private_paths(scope)))


def scratch_folders(scope: Scope) -> list[Path]:
    """The run's and the call's, which may be written at any access."""
    call = scope.session.folder if scope.session else None
    return [folder for folder in (scope.scratch, call and call / "tmp") if folder]


def make_scratch(scope: Scope) -> None:
    if scope.scratch:
        scope.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)


def replaces_tmp(scope: Scope) -> bool:
    """Whether commands find the run's scratch folder at /tmp."""
    if scope.scratch is None or scope.access is Access.FULL or TMP.is_symlink():
        return False
    opened = (*scope.roots, *scope.read_paths, *scope.grants.write_paths)
    # A folder under /tmp can be carried along only whole. These are granted only in part.
    for folder in (folder for folder in opened if folder.is_relative_to(TMP)):
        in_checkout = folder in scope.roots and not os.path.lexists(folder / ".git")
        if in_checkout and any(os.path.lexists(above / ".git") for above in folder.parents):
            return False
        if any(own.is_relative_to(folder) for own in private_paths(scope)):
            return False
    return not within(TMP, opened) and namespaces_available()


def outside_view(path: Path, scope: Scope, carried: Iterable[Path] = ()) -> Path:
    """Where a path that a command would use lies for this process. Links are not followed.

    `carried` are more paths that the command finds where they really are, such as its toolchains.
    """
    mounts = scope.mounts
    if mounts and path.is_relative_to(mounts.git_folder_at):
        return mounts.git_folder / path.relative_to(mounts.git_folder_at)
    if mounts and path.is_relative_to(mounts.project):
        is_git = path.is_relative_to(mounts.git_folder)
        return path if is_git else mounts.worktree / path.relative_to(mounts.project)
    if scope.scratch and path.is_relative_to(TMP):
        ours = (*_readable_folders(scope), *scope.private, *([scope.caches] if scope.caches else []))
        is_carried = any(folder.parts[:3] == path.parts[:3] for folder in (*ours, *carried))
        if not is_carried and replaces_tmp(scope):
            return scope.scratch / path.relative_to(TMP)
    return path


def check_windows_path(path: PurePath, opened: Iterable[PurePath] | None, verb: str) -> None:
    """Before the path is resolved, as looking at `\\\\host\\share` already signs in to that host.

    `opened` is None where any folder may be used.
    """
    if any(":" in part for part in path.parts[1:]):
        raise Refusal(f"Cannot {verb} {path}: a colon names a stream, not a file. Give the file's own name.")
    is_drive = re.fullmatch(r"[A-Za-z]:", path.drive)
    if (
        opened is not None
        and not is_drive
        and not any(path.drive.lower() == at.drive.lower() for at in opened)
    ):
        setting = NEEDS_READ_PATH if verb == "read" else NEEDS_WRITE_PATH
        raise _refusal(verb, path, "it is on a share or a device outside the workspace", setting)


def _readable_folders(scope: Scope) -> list[Path]:
    folders = [*scope.roots, *scope.read_paths, *scope.granted.write_paths, *scratch_folders(scope)]
    if scope.session and scope.session.folder:
        folders.append(scope.session.folder / "output")
    for overlay in scope.mounts.overlays if scope.mounts else ():
        folders += [overlay.main, overlay.changes / "upper"]
    return folders


def _locate(scope: Scope, path: str, verb: str) -> Path:
    written = scope.directory / _expanded(scope, path)
    if sys.platform == "win32":
        check_windows_path(written, None if scope.access is Access.FULL else _readable_folders(scope), verb)
    try:
        target = _followed(scope, written, verb)
    except ValueError:
        raise Refusal(f"Cannot {verb} {path!r}: it holds a character that no file name can.") from None
    # At a loop of links, resolving gives up and leaves later links in the path.
    if any(map(os.path.islink, (target, *target.parents))):
        raise Refusal(f"Cannot {verb} {path}: its links form a loop.")
    if is_private(target, scope):
        raise _refusal(verb, target, "it belongs to mcp-workflows itself", NEVER_ALLOWED)
    if scope.scratch and target.is_relative_to(scope.scratch):
        make_scratch(scope)
        if verb == "read" and not os.path.lexists(target) and os.path.exists(written):  # noqa: PTH110
            # A file in the machine's own /tmp is meant.
            raise _outside(verb, written, scope, NEEDS_READ_PATH)
    return target


def _expanded(scope: Scope, path: str) -> str:
    found = _VARIABLE.match(path)
    if not found:
        return os.path.expanduser(path)  # noqa: PTH111 - `~name` may be a file
    name = found[1] or found[2]
    if name == "WORKFLOW_SCRATCH" and scope.scratch:
        return f"{scope.scratch}{path[found.end() :]}"
    if name == "TMPDIR" and scope.session and scope.access is not Access.FULL:
        return f"{scope.session.make_folder() / 'tmp'}{path[found.end() :]}"
    raise Refusal(f"${name} has no value here. Give the path in full.")


def _followed(scope: Scope, written: Path, verb: str) -> Path:
    target = real(outside_view(written, scope))
    for _ in range(_MAX_DETOURS):
        seen = outside_view(target, scope)
        further = real(_through_overlays(seen, scope.mounts, verb) if scope.mounts else seen)
        if further == target:
            break
        target = further
    return target


def _through_overlays(path: Path, mounts: Mounts, verb: str) -> Path:
    overlay = next((each for each in mounts.overlays if path.is_relative_to(each.mount_point)), None)
    if overlay is None:
        return path
    inner = path.relative_to(overlay.mount_point)
    changed, original = overlay.changes / "upper" / inner, overlay.main / inner
    # Overlayfs marks what was removed with a device.
    if any(each.is_char_device() for each in (changed, *changed.parents)):
        found = path
    elif os.path.lexists(changed) and not (changed.is_dir() and original.is_dir()):
        found = changed
    else:
        found = original
    is_link_out = not within(real(found), (overlay.main, overlay.changes, overlay.mount_point))
    if verb == "write" and not is_link_out:
        raise Refusal(
            f"Cannot write {path}: in a worktree, only the shell can change {overlay.mount_point.name}."
        )
    return found


def _outside(verb: str, target: Path, scope: Scope, setting: str) -> OutOfReach:
    return _refusal(verb, target, f"it is outside the workspace ({scope.directory})", setting)


def _refusal(verb: str, target: PurePath, reason: str, setting: str) -> OutOfReach:
    denial = Denial(f"{verb} {target}", setting)
    return OutOfReach(f"Cannot {verb} {target}: {reason}.{remedy(denial)}", denial)
