"""Hands the files of a worktree that is done with to the run's next one, which then writes only what differs.

Git tells what differs by our own copy of the index, taken before any command ran there.
"""

import contextlib
import os
import shutil
import uuid
from pathlib import Path

from anyio import to_thread

from mcp_workflows.workspace.commands.caches import remove_folder
from mcp_workflows.workspace.git.checkouts import Checkout, support_folder
from mcp_workflows.workspace.git.running import GitError, git

# With the user's own values, git could overlook an edit or write to the user's git folder.
STRICT_INDEX = [
    word
    for setting in (
        *("core.splitIndex=false", "core.untrackedCache=false", "index.sparse=false"),
        *("core.ignoreStat=false", "core.trustctime=true", "core.checkStat=default"),
    )
    for word in ("-c", setting)
]
_FIRST_INDEX = "first-index"


class Spares:
    """There are never more spares than the worktrees that the run has had at once."""

    def __init__(self, parent: Path) -> None:
        """`parent` is the run's folder of worktrees. After a kill, a resume or `clean` removes its spares."""
        self._parent = parent
        self._free: list[tuple[Path, Path]] = []

    def keep(self, common: Path, top: Path, files: Path) -> None:
        """Takes the folder `files`, which was the worktree `top`, if another worktree can use it."""
        spare = support_folder(self._parent / f"spare-{uuid.uuid4().hex}")
        try:
            spare.mkdir()
            (support_folder(top) / _FIRST_INDEX).rename(spare / "index")
            (files / ".git").unlink()
            files.rename(spare / "files")
        except OSError:
            remove_folder(spare)
        else:
            self._free.append((common, spare))

    def take(self, common: Path) -> Path | None:
        # The latest spare is likely to differ least.
        for entry in reversed(self._free):
            if entry[0] == common:
                self._free.remove(entry)
                return entry[1]
        return None

    async def close(self) -> None:
        free, self._free = self._free, []
        # One by one, as threads that remove files only take the interpreter's lock from each other.
        for _, spare in free:
            await to_thread.run_sync(remove_folder, spare)
        if free:
            with contextlib.suppress(OSError):
                self._parent.rmdir()


def remove_spares(parent: Path) -> None:
    """Removes the spares that a killed run has left in its folder of worktrees."""
    for spare in parent.glob(support_folder(parent / "spare-*").name):
        remove_folder(spare)
    with contextlib.suppress(OSError):
        parent.rmdir()


async def check_out(checkout: Checkout, spares: Spares | None) -> None:
    """Fills a worktree that has no files yet."""
    spare = spares and spares.take(checkout.common_folder)
    if not (spare and await _fill_from(spare, checkout)):
        await _read_head(checkout.top)
    if _can_be_cleaned(checkout):
        # The copy keeps the index's time, by which git tells whether it can trust a file's.
        shutil.copy2(checkout.git_folder / "index", support_folder(checkout.top) / _FIRST_INDEX)


async def _fill_from(spare: Path, checkout: Checkout) -> bool:
    top, index = checkout.top, checkout.git_folder / "index"
    try:
        await to_thread.run_sync(_move_in, spare, checkout)
        rules = _attributes(top)
        await _read_head(top)
        await git(top, *STRICT_INDEX, "clean", "--quiet", "--force", "--force", "-dx")
        if await to_thread.run_sync(_is_as_new, top, rules) and _can_be_cleaned(checkout):
            return True
    except (GitError, OSError):
        # A command can leave what git cannot remove, such as a read-only folder.
        pass
    finally:
        await to_thread.run_sync(remove_folder, spare)
    link = (top / ".git").read_bytes()
    await to_thread.run_sync(remove_folder, top)
    top.mkdir()
    (top / ".git").write_bytes(link)
    index.unlink(missing_ok=True)
    return False


def _move_in(spare: Path, checkout: Checkout) -> None:
    shutil.copy2(spare / "index", checkout.git_folder / "index")
    for entry in (spare / "files").iterdir():
        entry.rename(checkout.top / entry.name)


async def _read_head(top: Path) -> None:
    await git(top, *STRICT_INDEX, "read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD")


def _can_be_cleaned(checkout: Checkout) -> bool:
    """Git cleans no submodule, and leaves edited files outside a sparse checkout's folders."""
    return not any(
        map(Path.exists, (checkout.top / ".gitmodules", checkout.git_folder / "info/sparse-checkout"))
    )


def _is_as_new(top: Path, rules: bytes) -> bool:
    """Git leaves a nested repository, a read-only folder, and line ends that other attributes have given."""
    folders = [(folder, names + files) for folder, names, files in os.walk(top)][1:]
    is_plain = all(".git" not in names and os.stat(at).st_mode & 0o700 == 0o700 for at, names in folders)  # noqa: PTH116
    return is_plain and rules == _attributes(top)


def _attributes(top: Path) -> bytes:
    file = top / ".gitattributes"
    return file.read_bytes() if file.is_file() and not file.is_symlink() else b""
