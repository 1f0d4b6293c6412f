"""Finds out, tool by tool, what a live call changes and what it may have seen."""

import anyio

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import ToolEffect
from mcp_workflows.domain.effects import BRANCHES, NO_EFFECT, OUTSIDE, SCRATCH, Effect, effect_of_writing
from mcp_workflows.domain.events import CallAffected, CallStarted
from mcp_workflows.engine.call import Call
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.worktrees.names import Worktrees
from mcp_workflows.workspace.git.changes import NO_FILES, fingerprint


class EffectTracker:
    """Each area is journaled before the tool that may change it runs, so a crash hides no write.

    The scratch folder is the exception: any command can write there, so its files are compared afterwards.
    """

    __slots__ = ("_call", "_recorder", "_scratch", "_seen", "_worktrees", "changed")

    def __init__(self, call: Call, recorder: Recorder, worktrees: Worktrees) -> None:
        self.changed = self._seen = NO_EFFECT
        self._call = call
        self._recorder = recorder
        self._worktrees = worktrees
        # The scratch folder's fingerprint before the first tool that could write there.
        self._scratch: int | None = None

    def start(self, seen: Effect, *, after_crash: bool) -> CallStarted:
        call, self._seen = self._call, seen
        capabilities = call.agent.backend.capabilities if call.agent else None
        if capabilities and not capabilities.reports_effects:
            self.changed, self._seen = self._writing(call.scope.access), self._seen | self._visible("command")
        if after_crash:
            # A tool that was in flight may have written there unseen.
            self._scratch = NO_FILES
        portable = bool(capabilities and capabilities.verifies)
        return CallStarted(
            call.id, call.may_write, call.placeholder, tuple(self.changed), tuple(self._seen), portable
        )

    async def before(self, effect: ToolEffect, access: Access) -> None:
        writes = effect in ("edit", "command")
        if writes and self._scratch is None and self._call.scope.scratch:
            self._scratch = await anyio.to_thread.run_sync(fingerprint, self._call.scope.scratch)
        changed = (
            frozenset({OUTSIDE}) if effect == "outside" else self._writing(access) if writes else NO_EFFECT
        )
        self.add(changed, self._visible(effect))

    def tool_called(self, arguments: str) -> None:
        tree = self._call.worktree
        if tree and BRANCHES not in self._seen and self._worktrees.refer_to_another(arguments, tree):
            self.add(NO_EFFECT, frozenset({BRANCHES}))

    @property
    def must_check_scratch(self) -> bool:
        return self._scratch is not None and SCRATCH not in self.changed

    async def check_scratch(self) -> None:
        folder = self._call.scope.scratch
        if (
            self.must_check_scratch
            and folder
            and await anyio.to_thread.run_sync(fingerprint, folder) != self._scratch
        ):
            self.add(frozenset({SCRATCH}), NO_EFFECT)

    def add(self, changed: Effect, seen: Effect) -> None:
        changed, seen = changed - self.changed, seen - self._seen
        if changed or seen:
            self.changed, self._seen = self.changed | changed, self._seen | seen
            self._recorder.record(CallAffected(self._call.id, tuple(sorted(changed)), tuple(sorted(seen))))

    def _writing(self, access: Access) -> Effect:
        tree = self._call.worktree
        return effect_of_writing(self._call.scope, access, tree.area if tree else None)

    def _visible(self, effect: ToolEffect) -> Effect:
        # A command in the main checkout may read or merge any branch, as a merge script does.
        sees_branches = effect in ("git", "command") and not self._call.worktree
        return frozenset({SCRATCH, BRANCHES} if sees_branches else {SCRATCH})
