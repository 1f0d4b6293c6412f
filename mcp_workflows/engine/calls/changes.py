"""A run's changes by name: which wait for which, and how many are at work."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import anyio

from mcp_workflows.domain.change import Change
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.events import ChangeNoted, ErrorsWithdrawn
from mcp_workflows.domain.text import one_line
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.worktrees.shared import SharedWorktree


class Changes:
    def __init__(self, recorder: Recorder, concurrency: int, on_wait: Callable[[], None]) -> None:
        self._on_wait = on_wait
        # Each change at work has a worktree on the disk.
        self.room = anyio.Semaphore(concurrency)
        # Each change's own worktree. It is kept here, as a branch or another worktree may have the same name.
        self.worktrees: dict[str, SharedWorktree] = {}
        self._recorder = recorder
        self._known = recorder.state.changes
        # For each change that waits: what it waits for, and what wakes it.
        self._waiting: dict[str, tuple[str, anyio.Event]] = {}
        self._waiters_of: dict[str, set[str]] = {}

    def __getitem__(self, name: str) -> Change:
        return self._known[name]

    def has(self, name: str) -> bool:
        return name in self._known

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def check_new(self, change: Change) -> None:
        if self._is_open(change.name):
            raise Refusal(
                f"A change named {one_line(change.name, 80)!r} is still at work. Give each its own name."
            )
        for name in change.after:
            if self.has(name) and self[name].into != change.into:
                raise Refusal(
                    f"after names {one_line(name, 80)!r}, which lands on {self[name].into} and not on "
                    f"{change.into}. Give both the same into."
                )
        if circle := self._circle(change):
            raise Refusal(
                f"These changes wait for each other in a circle: {one_line(' → '.join(circle), 500)}."
            )

    def check_ended(self, name: str) -> None:
        if self._is_open(name):
            raise Refusal(f"The change {one_line(name, 80)!r} is still at work. Await it first.")

    def note(self, change: Change) -> None:
        if change != self._known.get(change.name):
            self._recorder.record(ChangeNoted(change))
        if change.status:
            self._wake(change.name)

    def update(self, name: str, **facts: Any) -> None:
        self.note(replace(self[name], **facts))

    def discard(self, name: str) -> None:
        if self.has(name):
            self.update(name, discarded=True)
            self._recorder.record(ErrorsWithdrawn(about_change(name)))

    async def ended(self, name: str, waiter: str) -> Change | None:
        """Waits for the change of that name. None if the script has not asked for it and no longer can."""
        if not self.has(name) or self._is_open(name):
            self._waiting[waiter] = name, (woken := anyio.Event())
            self._waiters_of.setdefault(name, set()).add(waiter)
            self._on_wait()
            try:
                await woken.wait()
            finally:
                self._waiting.pop(waiter, None)
                self._waiters_of.get(name, set()).discard(waiter)
        return self._known.get(name)

    def give_up_on_unknown_names(self) -> None:
        """For when every open call is a change that waits, so that the script can ask for nothing more."""
        for name in [name for name in self._waiters_of if not self.has(name)]:
            self._wake(name)

    def _wake(self, name: str) -> None:
        for waiter in self._waiters_of.pop(name, ()):
            self._waiting.pop(waiter)[1].set()

    def _is_open(self, name: str) -> bool:
        return self.has(name) and self[name].status is None

    def _circle(self, change: Change) -> list[str] | None:
        paths, seen = [[change.name, name] for name in change.after], set()
        while paths:
            if (last := (path := paths.pop())[-1]) == change.name:
                return path
            if last not in seen and self._is_open(last):
                seen.add(last)
                paths += [[*path, name] for name in self[last].after]
        return None


def about_change(name: str) -> str:
    """The value of `about` for the errors of that change."""
    return f"change {name}"
