"""Looks after the user's own checkouts while a run writes there, and undoes that run on request."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import anyio

from mcp_workflows.config.home import Home
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.files import move_over
from mcp_workflows.domain.text import counted
from mcp_workflows.workspace.access.secrets import Secrets
from mcp_workflows.workspace.git.running import GitError
from mcp_workflows.workspace.git.scrubbing import move_branches, scrub
from mcp_workflows.workspace.git.snapshots import Snapshot, first_snapshot, later_snapshot, users_branches
from mcp_workflows.workspace.git.undoing import Undoing, Undone, has_changed

_MAX_NAMED = 10


class UsersWork:
    """One run's snapshots. `folder` gets a numbered folder for each checkout and submodule."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder, self._warn = folder, warn
        self._snapshots: dict[Path, Snapshot] = {}
        # Each checkout's branches when they were last found clean.
        self._clean: dict[Path, dict[str, str]] = {}
        self._in_turn = anyio.Lock()

    async def keep(self, root: Path) -> None:
        """Must precede each call that may write in `root`. Only the first use takes any time."""
        async with self._in_turn:
            try:
                await self._keep(root)
            except (GitError, OSError) as error:
                raise CallFailure(
                    Cause.WORKTREE,
                    f"The uncommitted work in {root} could not be saved to {self._folder} ({error}), so "
                    "nothing was written there. Mend that, or work in a worktree.",
                ) from error

    async def _keep(self, root: Path) -> None:
        if root in self._snapshots:
            return
        store = self._store(len(self._snapshots))
        store.mkdir(parents=True, exist_ok=True)
        snapshot = await first_snapshot(root, store, _our_folders())
        _save(store / "before.json", snapshot)
        self._snapshots[root], self._clean[root] = snapshot, snapshot.branches
        if too_large := [name for name, is_spare in snapshot.skipped.items() if not is_spare]:
            self._warn(f"Too large or unreadable, so undo cannot bring it back: {_named(too_large)}.")
        for name in snapshot.submodules:
            await self._keep(Path(snapshot.top, name))

    async def take_out_secrets(self, root: Path, secrets: Secrets) -> list[str]:
        """Cleans the commits made in `root` since the snapshot.

        Gives the files that they no longer change.
        """
        snapshot = self._snapshots[root]
        if not (snapshot.in_git and (top := Path(snapshot.top)).joinpath(".git").exists()):
            return []
        async with self._in_turn:
            tips, known = await users_branches(top), list(self._clean[root].values())
            new = {ref: tip for ref, tip in tips.items() if tip not in known}
            if not new:
                return []
            known = [*filter(None, [snapshot.head]), *known]
            scrubbed = await scrub(top, list(new.values()), known, await secrets.found())
            await move_branches(top, new, scrubbed)
            self._clean[root] = {ref: scrubbed.commits.get(tip, tip) for ref, tip in tips.items()}
        return sorted(scrubbed.with_secrets)

    async def close(self) -> bool:
        """Notes what the run has left, and tells whether there is anything to undo."""
        changed = False
        for number, before in enumerate(self._snapshots.values()):
            try:
                after = await later_snapshot(before, _our_folders())
                _save(self._store(number) / "after.json", after)
                changed = changed or await has_changed(before, after)
            except (GitError, OSError):
                changed = True
        if self._snapshots and not changed:
            await anyio.to_thread.run_sync(shutil.rmtree, self._folder, True)
        return changed

    def _store(self, number: int) -> Path:
        return self._folder / str(number)


async def undo(folder: Path, *, force: bool) -> Undone:
    """`folder` is the one that a run's `UsersWork` had. Raises `Refusal` before any file is touched."""
    done = Undone()
    undoings = [
        (Path(before.top).name, Undoing(before, after, store, done))
        for store, before, after in _stored(folder)
    ]
    try:
        for _, undoing in undoings:
            await undoing.plan(_our_folders())
        if done.edited_later and not force:
            is_cut_off = any(after is None for _, _, after in _stored(folder))
            raise Refusal(
                f"{counted(len(done.edited_later), 'file')} {'may have ' * is_cut_off}changed after the run"
                f"{', which was cut off' * is_cut_off}: {_named(done.edited_later)}. Nothing was undone. "
                "To undo the run all the same, add --force. Today's versions are then kept in its folder."
            )
        aside = Path(tempfile.mkdtemp(prefix="replaced-", dir=folder))
        for name, undoing in undoings:
            await undoing.carry_out(aside / name)
    except GitError as error:
        raise Refusal(f"The run could not be undone: {error}. Its snapshot stays in {folder}.") from None
    return done


def _stored(folder: Path) -> Iterator[tuple[Path, Snapshot, Snapshot | None]]:
    for file in sorted(folder.glob("*/before.json")):
        later = file.with_name("after.json")
        after = Snapshot(**json.loads(later.read_bytes())) if later.exists() else None
        yield file.parent, Snapshot(**json.loads(file.read_bytes())), after


def _save(file: Path, snapshot: Snapshot) -> None:
    draft = file.with_suffix(".draft")
    draft.write_bytes(json.dumps(asdict(snapshot)).encode())
    move_over(draft, file)


def _our_folders() -> list[Path]:
    home = Home.locate()
    return [*home.private, home.worktrees, home.scratch, home.caches]


def _named(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
