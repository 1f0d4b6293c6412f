"""Brings a checkout back to a snapshot. It touches only what the run changed, and deletes nothing."""

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from anyio import to_thread

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.access.asking_git import ask_git
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.git.refs import OUR_IDENTITY, checked_out_at, is_ancestor
from mcp_workflows.workspace.git.running import git, git_items
from mcp_workflows.workspace.git.snapshots import (
    ABSENT,
    LINK,
    PACK,
    SUBMODULE,
    Snapshot,
    Version,
    kept_bytes,
    later_snapshot,
)

_Versions = dict[str, Version]


@dataclass
class Undone:
    """Files are named by their full paths."""

    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    # The files among those that were edited after the run.
    edited_later: list[str] = field(default_factory=list)
    # Each branch that was put back, with the commit that it was at, or None if it was gone.
    branches: dict[str, str | None] = field(default_factory=dict)
    stashes: list[str] = field(default_factory=list)
    # The files that are gone and were too large to keep.
    lost: list[str] = field(default_factory=list)
    # The folder that now has the files that were replaced or removed.
    replaced_in: str | None = None


async def differing(before: Snapshot, after: Snapshot) -> tuple[dict[str, tuple[Version, Version]], ...]:
    """The files that differ, and the entries of the index that do, each with its two versions."""
    if before.in_git != after.in_git:
        # The repository is gone, so only our own copies say anything.
        return {
            name: (old, after.files[name])
            for name, old in before.files.items()
            if old != after.files.get(name, old)
        }, {}
    old_head, new_head = await _committed(before, after)
    files, index = {}, {}
    for name in sorted({*before.files, *after.files, *before.staged, *after.staged, *old_head}):
        old, new = old_head.get(name, ABSENT), new_head.get(name, ABSENT)
        pair = before.files.get(name, old), after.files.get(name, new)
        if pair[0] != pair[1] and before.knows(name) and after.knows(name):
            files[name] = pair
        if (pair := (before.staged.get(name, old), after.staged.get(name, new)))[0] != pair[1]:
            index[name] = pair
    return files, index


async def has_changed(before: Snapshot, after: Snapshot) -> bool:
    if any(await differing(before, after)) or before.branch != after.branch:
        return True
    return not (
        before.branches.items() <= after.branches.items() and before.stashes.keys() <= after.stashes.keys()
    )


async def _committed(*snapshots: Snapshot) -> list[_Versions]:
    """What each snapshot's commit holds of the files that can differ between the two."""
    trees: dict[str, _Versions] = {"": {}}
    for snapshot in snapshots:
        if snapshot.head not in trees:
            listed = await git_items(Path(snapshot.root), "ls-tree", "-r", "--full-name", snapshot.head)
            entries = (item.partition("\t") for item in listed if not item.startswith(SUBMODULE))
            trees[snapshot.head] = {name: details.replace(" blob", "") for details, _, name in entries}
    old, new = (trees[snapshot.head] for snapshot in snapshots)
    names = {name for name, _ in old.items() ^ new.items()}.union(*(each.files for each in snapshots))
    return [{name: tree.get(name, ABSENT) for name in names} for tree in (old, new)]


class Undoing:
    """One checkout's way back. `plan` changes only git's store of objects, and must precede `carry_out`.

    Without `after`, the run was cut off, and its edits cannot be told from later ones.
    """

    def __init__(self, before: Snapshot, after: Snapshot | None, store: Path, done: Undone) -> None:
        self._before, self._cut_off, self._store, self._done = before, after is None, store, done
        self._after = after or before
        self._top = Path(before.top)

    async def plan(self, closed: Collection[Path]) -> None:
        before, top, done = self._before, self._top, self._done
        if (pack := self._store / PACK).exists():
            await to_thread.run_sync(lambda: ask_git(top, "unpack-objects", "-q", stdin=pack.read_bytes()))
        self._now = await later_snapshot(before, closed, self._after.files)
        self._after = self._now if self._cut_off else self._after
        by_run, staged_by_run = await differing(before, self._after)
        files, index = await differing(before, self._now)
        self._files = {name: files[name][0] for name in by_run if name in files}
        self._index = {
            name: old for name, (old, new) in staged_by_run.items() if index.get(name) == (old, new)
        }
        for name, old in self._files.items():
            (done.restored if old else done.removed).append(str(top / name))
            if (now := files[name][1]) and (self._cut_off or now != by_run[name][1]):
                done.edited_later.append(str(top / name))
        gone = (name for name in before.skipped if not os.path.lexists(top / name))
        done.lost += [str(top / name) for name in gone]

    async def carry_out(self, aside: Path) -> None:
        contents = await to_thread.run_sync(self._contents)
        await to_thread.run_sync(self._put_back, contents, aside)
        if not self._now.in_git:
            return
        await self._give_back_branches()
        # An index that was made for another commit would show that commit's changes as taken back.
        if self._index and (
            not self._before.head or await git(self._top, "rev-parse", "HEAD") == self._before.head
        ):
            nothing = f"0 {'0' * (len(self._before.head) or 40)}"
            entries = "".join(f"{version or nothing}\t{name}\0" for name, version in self._index.items())
            await git(self._top, "update-index", "-z", "--index-info", stdin=entries)
        for commit, message in reversed(self._before.stashes.items()):
            if commit not in self._after.stashes and commit not in self._now.stashes:
                await git(self._top, *OUR_IDENTITY, "stash", "store", "--quiet", "--message", message, commit)
                self._done.stashes.append(message)

    def _contents(self) -> dict[str, bytes]:
        """All contents are read before any file is touched."""
        contents = {}
        for name, version in self._files.items():
            mode, _, blob = version.partition(" ")
            if not version:
                continue
            if name in self._before.files:
                data = kept_bytes(self._store, version)
            else:
                form = ["blob"] if mode == LINK else ["--filters", f"--path={name}"]
                data = ask_git(self._top, "cat-file", *form, blob)
            if data is None:
                raise Refusal(
                    f"The earlier version of {self._top / name} is gone, so nothing there was undone."
                )
            contents[name] = data
        return contents

    def _put_back(self, contents: dict[str, bytes], aside: Path) -> None:
        for name in sorted(self._files, key=contents.__contains__):
            path = self._top / name
            above = [each for each in reversed(path.parents) if self._top in each.parents]
            # A file or a link may stand where a folder was.
            blocking = (
                each for each in above if os.path.lexists(each) and (each.is_symlink() or not each.is_dir())
            )
            self._move_aside(next(blocking, path), aside)
            if name in contents:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._write(name, contents[name])
            else:
                _remove_if_empty(reversed(above))

    def _move_aside(self, path: Path, aside: Path) -> None:
        if os.path.lexists(path):
            target = real((aside / path.relative_to(self._top)).parent) / path.name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, target)
            self._done.replaced_in = self._done.replaced_in or str(aside.parent)

    def _write(self, name: str, data: bytes) -> None:
        path, mode = self._top / name, self._files[name].partition(" ")[0]
        if mode == LINK:
            path.symlink_to(os.fsdecode(data))
            return
        own = self._before.permissions.get(name)
        path.touch(0o600 if own is not None else 0o777 if mode == "100755" else 0o666)
        path.write_bytes(data)
        if own is not None:
            path.chmod(own)

    async def _give_back_branches(self) -> None:
        before, after, now, top = self._before, self._after, self._now, self._top
        for ref, old in before.branches.items():
            name, left_at, tip = (
                ref.removeprefix("refs/heads/"),
                after.branches.get(ref),
                now.branches.get(ref),
            )
            if old in (left_at, tip):
                continue
            is_held = tip is not None and await is_ancestor(top, old, tip)
            # The user may have worked on the branch, after the run or in another checkout.
            is_free = tip is None or (
                tip == left_at and not self._cut_off and set(await checked_out_at(top, name)) <= {top}
            )
            if is_free and (ref == before.branch or not is_held):
                await git(top, *OUR_IDENTITY, "update-ref", "-m", "mcp-workflows undo", ref, old, tip or "")
                self._done.branches[name] = tip
            elif not is_held and (twin := f"{ref}-{old[:8]}") not in now.branches:
                await git(top, *OUR_IDENTITY, "update-ref", twin, old, "")
                self._done.branches[twin.removeprefix("refs/heads/")] = None
        is_as_left = (now.branch, now.head) == (after.branch, after.head)
        if is_as_left and before.branch and before.branch != now.branch:
            await git(top, *OUR_IDENTITY, "symbolic-ref", "HEAD", before.branch)
        elif is_as_left and before.head and not before.branch:
            await git(top, *OUR_IDENTITY, "update-ref", "--no-deref", "HEAD", before.head)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
