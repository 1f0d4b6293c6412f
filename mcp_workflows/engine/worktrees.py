"""A run's worktrees: their names, and each one's life among the calls that work in it."""

import re
from dataclasses import replace
from typing import Any, Literal

import anyio

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.effects import worktree_area
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.events import WorktreeChanged
from mcp_workflows.domain.place import Place
from mcp_workflows.domain.text import counted, one_line
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.workspace.git.uncommitted import uncommitted_files

# What came of an agent or a merge: its gate's verdict, or else whether it finished.
Verdict = Literal["passed", "failed", "finished", "unfinished"]

# For a change that is not the work of a call in that worktree. A resume takes a call's last note for its own.
NO_CALL = 0

_JOINS_BRANCHES = re.compile(r"\bgit\b[^|;&]*\s(merge|cherry-pick|rebase|--all|--branches)\s")


class SharedWorktree:
    """One worktree and the calls that use it, which may do so at the same time.

    The journal knows of it before it exists, and its work is saved whenever no writer is left in it.
    """

    def __init__(
        self,
        plan: Plan,
        recorder: Recorder,
        name: str,
        *,
        base: "str | SharedWorktree | None" = None,
        setup: str = "",
        branch: str | None = None,
        by_script: bool = False,
        is_target: bool = False,
    ) -> None:
        """One made `by_script` stays ready until the run ends, even if it is unchanged."""
        self.name, self.base, self.setup, self.branch, self.by_script = name, base, setup, branch, by_script
        self._is_target = is_target
        # The call that made it, once that is known. Keys and effects name it by this.
        self.origin = 0
        self.current: Worktree | None = None
        # Live calls that may still change it.
        self.writers = 0
        # Merges into it take turns.
        self.merging = anyio.Lock()
        self._plan = plan
        self._recorder = recorder
        self._lock = anyio.Lock()
        self._users = self._writers_inside = 0
        self._open = False
        # The latest finish among the replayed calls that told of it. Forks finish in any order.
        self._replayed_to = -1
        self._saved_here: Worktree | None = None
        self._gated_here = False

    @property
    def area(self) -> str:
        return worktree_area(self.origin)

    @property
    def first_base(self) -> str | None:
        """The commit that it, or the worktree that it is built on, started from."""
        if isinstance(self.base, SharedWorktree):
            return self.base.first_base
        return self.current.base if self.current else None

    def take_over(self, worktree: Worktree, position: int) -> None:
        """From the record of a call that is replayed or carried on."""
        now = self._saved_here
        # What this run has found on the branch outranks a record, and so does its gate's verdict on that.
        if position <= self._replayed_to or self._users or (now and now.commit != worktree.commit):
            return
        gate = now.gate if now and self._gated_here else worktree.gate
        self.current, self._replayed_to = replace(worktree, name=self.name, gate=gate), position

    async def enter(self, call: int, place: Place, scope: Scope, link: Link, *, is_writer: bool) -> Worktree:
        """Makes it, or opens it again, and runs its `setup`. `leave` must follow, also if this raises."""
        self._users += 1
        self._writers_inside += is_writer
        access = self._plan.settings.access
        if access is Access.READ:
            raise CallFailure(
                Cause.WORKTREE,
                "A worktree needs write access, but the run has read. "
                'Launch it with access: "write", or --access write.',
            )
        async with self._lock:
            if self.current is None:
                self.note(call, await self._planned(call, place, scope))
                await self._recorder.journal.committed()
            assert self.current is not None
            if not self._open:
                self.note(call, await place.open_worktree(self.current))
                # A merge sets its target up for each run of its gate.
                if not self._is_target:
                    await place.set_up(self.current, replace(scope, access=access), link)
                self._open = True
            return self.current

    async def leave(
        self,
        call: int,
        place: Place,
        message: str,
        verdict: Verdict | None,
        *,
        is_writer: bool,
        is_author: bool,
    ) -> None:
        """A writer may change files, if only through its gate. An author may do so itself."""
        self._users -= 1
        self._writers_inside -= is_writer
        async with self._lock:
            if self.current is None:
                return
            saved = before = self.current
            if not self._users or (is_writer and not self._writers_inside):
                self._open = self._open and self._users > 0
                saved = await place.save_worktree(before, message, keep=self.by_script or self._users > 0)
            if saved.commit != (before.commit or before.base):
                # No verdict on the earlier work holds for this.
                gate = None if is_author or before.gate == "passed" else before.gate
                saved = replace(saved, gate=gate, merged=False, rejected=None)
            elif saved.rejected == "script":
                saved = replace(saved, note=saved.note or before.note)
            if verdict == "passed" or verdict == "failed":
                saved, self._gated_here = replace(saved, gate=verdict), True
            if verdict and is_author:
                saved = replace(saved, unfinished=verdict == "unfinished")
            self._saved_here = saved
            self.note(call, saved)

    def update(self, call: int, **fields: Any) -> None:
        if self.current:
            self.note(call, replace(self.current, **fields))

    def note(self, call: int, worktree: Worktree) -> None:
        self.current = worktree
        if worktree != self._recorder.state.worktrees.get(worktree.path):
            self._recorder.record(WorktreeChanged(call, worktree))

    async def _planned(self, call: int, place: Place, scope: Scope) -> Worktree:
        state, base = self._recorder.state, self.base
        if isinstance(base, SharedWorktree):
            if base.current is None:
                raise CallFailure(Cause.WORKTREE, f"Its base, the worktree {base.name}, could not be made.")
            base = base.current.commit or base.current.base
        folder = f"{state.run_id}/{call - state.started.last_inherited_call}"
        parent = self._plan.places.home.worktrees
        planned = await place.plan_worktree(scope.directory, parent, folder, base=base, branch=self.branch)
        if base is None and not state.worktrees and (left_out := await uncommitted_files(scope.directory)):
            self._recorder.warn(
                f"Worktrees start from HEAD, so they lack the uncommitted work in "
                f"{counted(len(left_out), 'file')} ({one_line(', '.join(left_out), 200)}). "
                'Commit it, or use worktree(name, {base: "working-tree"}).'
            )
        return replace(planned, name=self.name, setup=self.setup, is_target=self._is_target)


class Worktrees:
    """The names by which scripts refer to worktrees. A name always means the same one."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._by_name: dict[str, SharedWorktree] = {}
        self._by_script_and_name: dict[tuple[int, str], SharedWorktree] = {}
        self._shared_labels: dict[tuple[int, str], str] = {}
        self._by_branch: dict[str, SharedWorktree] = {}

    def add(self, tree: SharedWorktree, script: int, origin: int) -> None:
        """Gives it a number after its name if that is taken."""
        wanted, number = tree.name, 1
        while tree.name in self._by_name:
            number += 1
            tree.name = f"{wanted}-{number}"
        tree.origin, self._by_name[tree.name] = origin, tree
        # A workflow cannot know that another, or a copy of itself, runs beside it with the same labels.
        if self._by_script_and_name.setdefault((script, wanted), tree) is not tree:
            self._shared_labels[script, wanted] = tree.name
        if tree.branch:
            self._by_branch[tree.branch] = tree

    def find(self, name: str, script: int) -> SharedWorktree | None:
        if other := self._shared_labels.get((script, name)):
            self._recorder.warn(
                f"Several calls with the label {one_line(name, 80)!r} have worktrees. That name means "
                f"the first; the others are numbered, as {one_line(other, 90)!r} is. "
                "Give each its own label."
            )
        return self._by_script_and_name.get((script, name)) or self._by_name.get(name)

    def named(self, name: str, script: int) -> SharedWorktree:
        if tree := self.find(name, script):
            return tree
        known = one_line(", ".join(list(self._by_name)[-10:]), 300) or "none"
        raise Refusal(
            f"There is no worktree {one_line(name, 80)!r}. Make it with `await worktree(name)`, "
            f'or give a call that label and isolation: "worktree". Latest names: {known}.'
        )

    def on_branch(self, branch: str | None) -> SharedWorktree | None:
        return self._by_branch.get(branch or "")

    def refer_to_another(self, text: str, own: SharedWorktree | None) -> bool:
        """Whether a prompt or a tool call in one worktree may be about the work of another."""
        others = (tree.current for tree in self._by_name.values() if tree is not own and tree.current)
        names = (name for other in others for name in (other.branch, other.path, *other.branches))
        return bool(_JOINS_BRANCHES.search(text)) or any(name in text for name in names)

    async def remove_unchanged(self, place: Place) -> None:
        """Those that were kept ready for further calls."""
        for tree in self._by_name.values():
            if (
                tree.by_script
                and (current := tree.current)
                and current.kept
                and not (current.changed_files or tree.writers)
            ):
                tree.note(NO_CALL, await place.save_worktree(current, tree.name, keep=False))


def worktree_value(worktree: Worktree, name: str) -> dict[str, Any]:
    """A worktree as a script sees it."""
    return {
        "name": name,
        "path": worktree.path,
        "branch": worktree.branch,
        "base": worktree.base,
        "commit": worktree.commit or worktree.base,
        "changedFiles": list(worktree.changed_files),
        **({"note": worktree.note} if worktree.note else {}),
    }
