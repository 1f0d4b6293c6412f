"""Decides which recorded work a resumed run may reuse: by content, limited by effects.

A call takes the earliest-asked unused record with its key, unless the script has by then seen the answer of a
call that changed, after that record was asked for, something that the record saw. So finished work is reused
in whatever order it is asked for, and nothing is reused that a write may have outdated.

By default a record must also be about the project as it is now. The times on disk tell what someone else has
touched since. What the call saw of that is looked at again, and where that cannot be done, it runs again.
"""

import math
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import Observation
from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.effects import (
    ALWAYS_SEEN,
    EVERYTHING,
    OUTSIDE,
    SCRATCH,
    WORKSPACE,
)
from mcp_workflows.domain.errors import CUT_OFF_CAUSES, FATAL_CAUSES, Cause
from mcp_workflows.domain.status import CallStatus, Miss
from mcp_workflows.engine.call import Call, Rerun
from mcp_workflows.engine.calls.work import Work
from mcp_workflows.engine.plan import Plan
from mcp_workflows.store.history import Record
from mcp_workflows.workspace.access.paths import real, within
from mcp_workflows.workspace.git.edits import Edits, changed_in_base

# For each area, the position of the latest change that a script, or a call that makes calls, has heard of.
Heard = dict[str, float]
_Objection = Callable[[Record], Awaitable[Miss | None]]


class Replay:
    """The records of earlier runs. Each serves at most one call, and none that a write has outdated."""

    def __init__(self, plan: Plan, backends: Backends) -> None:
        self._plan, self._settings, self._backends = plan, plan.settings, backends
        records = plan.history.records if plan.history else []
        self._edits = _edits_by_others(plan, records)
        self._unused: dict[str, deque[Record]] = defaultdict(deque)
        # Records without a usable answer, for the calls that find none.
        self._passed_over: dict[str, deque[tuple[Record, Miss]]] = defaultdict(deque)
        self._by_work: dict[str, list[Record]] = defaultdict(list)
        self._writers: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            self._unused[record.key].append(record)
            self._by_work[record.work_key].append(record)
            for area in record.changed:
                self._writers[area].append(record)
        self.continued_failures = _continued_failures(records)
        self._continued = {record.continues for record in records}
        self._taken: set[int] = set()
        self._reused: set[int] = set()
        self._misses: dict[str, Miss] = {}
        reusable = (record for record in records if self._fault(record) is None)
        self._by_finish = deque(sorted(reusable, key=lambda record: record.finished))

    async def match(self, call: Call, work: Work, heard: Heard) -> Record | Rerun:
        objection = partial(self._objection, call, work, heard)
        records = self._unused.get(call.key)
        while records:
            record = records.popleft()
            if record.call in self._taken:
                continue
            self._taken.add(record.call)
            miss = self._fault(record) or await objection(record)
            if miss is None:
                self._reused.add(record.call)
                return record
            self._passed_over[call.key].append((record, miss))
            self._misses[call.key] = miss
        if passed_over := self._passed_over.get(call.key):
            return await self._second_attempt(call, objection, *passed_over.popleft())
        if records is None and (earlier := await self._with_another_gate(call, objection)):
            return self._carry_on(earlier, Miss.NEW_GATE)
        parent = call.agent and call.agent.parent
        new = Miss.NEW_CONVERSATION if parent and parent.record not in self._taken else Miss.NEW
        return Rerun(
            self._misses.get(call.key, new),
            finds_edits=work.can_find_edits and self._left_edits_in_worktree(call),
        )

    def changes_answered(self, heard: Heard, changes: Mapping[str, float]) -> None:
        """The asker has heard from a call that changed those areas. A live call's position is infinity."""
        if self._settings.reuse in ("current", "finished"):
            for area, position in changes.items():
                heard[area] = max(heard.get(area, 0), position)

    def outdating(self, changes: Mapping[str, float], miss: Miss | None) -> Mapping[str, float]:
        """The changes of a call that outdate every record which saw their areas. `miss` is why the call ran.

        A call that ran again only because the project had changed is like the user's edit: it outdates only
        the calls that saw that edit.
        """
        if self._settings.reuse != "current" or miss is not Miss.CHANGED or WORKSPACE not in changes:
            return changes
        if changes[WORKSPACE] == math.inf:
            self._edits.forget()
        return {area: position for area, position in changes.items() if area != WORKSPACE}

    def next_finish(self, heard: Heard) -> float:
        """The earliest finish among the records that a call might still take."""
        records = self._by_finish
        while records and (records[0].call in self._taken or _is_outdated(records[0], heard)):
            records.popleft()
        return records[0].finished if records else math.inf

    def _fault(self, record: Record) -> Miss | None:
        outcome = record.outcome
        if outcome is None:
            return Miss.UNCERTAIN if record.started else Miss.UNFINISHED
        if outcome.status is CallStatus.STOPPED:
            return Miss.UNFINISHED
        goes_on = self._settings.reuse == "current" and self._settings.retry_failed
        if goes_on and record.succeeded and outcome.hurried and record.call not in self._continued:
            return Miss.HURRIED
        if record.call in self.continued_failures or (record.succeeded and not outcome.unsettled):
            return None
        # That failure was one round of its change, and the next round goes on from there.
        if record.role == "writer" and outcome.cause is Cause.GATE:
            return None
        # These say nothing about the call itself, and are the very reasons to resume.
        circumstantial = (
            outcome.unsettled
            or outcome.cause in (Cause.BUDGET, Cause.UNJUDGED)
            or outcome.cause in FATAL_CAUSES
        )
        return Miss.FAILED if self._settings.retry_failed or circumstantial else None

    async def _objection(self, call: Call, work: Work, heard: Heard, record: Record) -> Miss | None:
        if record.made_up and not call.placeholder:
            return Miss.PLACEHOLDER
        if record.fine_print not in (None, work.fine_print()):
            return Miss.NEW
        if _is_outdated(record, heard):
            return Miss.AFTER_WRITE
        if not ((record.made_up and self._settings.dry_run) or await self._is_still_there(record, work)):
            return Miss.CHANGED
        if self._settings.reuse == "current" and work.looks_at_project and record.started:
            if (
                work.speaks_of_tip
                and not _was_cut_off(record)
                and self._plan.earlier.has_seen_old_tip(record)
            ):
                return Miss.CHANGED
            return await self._change_since(record, call)
        if self._settings.reuse != "verified" or not work.looks_at_project:
            return None
        outcome, agent = record.outcome, call.agent
        if (
            not (outcome and agent)
            or outcome.observations is None
            or call.may_write
            or agent.gate
            or record.changed
        ):
            return Miss.UNVERIFIABLE
        holds = await self._backends.still_holds(call.scope, agent.type, outcome, record.finished_at)
        return None if holds else Miss.CHANGED

    async def _is_still_there(self, record: Record, work: Work) -> bool:
        """A call builds on the worktree of the record that it replays or carries on."""
        if record.worktree and await self._plan.earlier.is_lost(record.worktree):
            return False
        # A call that never ended goes on, and can make its edits again.
        return record.outcome is None or await work.still_holds(record)

    async def _change_since(self, record: Record, call: Call) -> Miss | None:
        """Whether somebody else has changed what the call looked at."""
        outcome, agent = record.outcome, call.agent
        if call.worktree:
            return Miss.CHANGED if await self._base_has_changed(record, call) else None
        is_touched = await self._is_touched(record, call)
        if agent is None:
            return Miss.CHANGED if is_touched else None
        if outcome is None or outcome.observations is None:
            # Every tool sees the scratch folder.
            return Miss.CHANGED if is_touched and SCRATCH in record.seen else None
        doubted = await self._doubted(outcome.observations, record, call, is_touched=is_touched)
        if not (is_touched or doubted):
            return None
        # The tool calls that are repeated to check a record cannot write.
        scope = replace(call.scope, access=Access.READ)
        outcome = replace(outcome, observations=tuple(doubted))
        if not await self._backends.still_holds(scope, agent.type, outcome, record.finished_at):
            return Miss.CHANGED
        return Miss.NEW_GATE if agent.gate and record.succeeded and record.key == call.key else None

    async def _is_touched(self, record: Record, call: Call) -> bool:
        top = self._plan.project_around(call.scope.directory)
        # Even `git status` rewrites the index. To ask git again is harmless unless the chain wrote.
        index = call.function == "git" and WORKSPACE not in self._writers
        return max(await self._edits.below(top), await self._edits.of_git(top, index=index)) > record.known_at

    async def _doubted(
        self, observations: Sequence[Observation], record: Record, call: Call, *, is_touched: bool
    ) -> list[Observation]:
        """The observations that an edit may have changed.

        Of a file that the agent edited, only its last state counts.
        """
        scope, doubted, edited = call.scope, [], set[Path]()
        readable = (self._plan.project_around(scope.directory), *scope.roots, *scope.read_paths)
        for seen in reversed(observations):
            if seen.path is None:
                doubted += [seen] * (seen.sees_project and is_touched)
            elif (path := scope.directory / seen.path) not in edited and within(real(path), readable):
                doubted += [seen] * (await self._edits.below(path) > record.known_at)
                edited |= {path} if seen.is_own_edit else set()
        return doubted[::-1]

    async def _base_has_changed(self, record: Record, call: Call) -> bool:
        """A worktree shows no later edit in the user's checkout.

        But a worktree that was cut from the user's work stands for that work.

        So it is made anew if that work has changed, unless it holds edits and those are to other files.
        """
        tree, made = call.worktree, record.worktree
        if not (tree and made and isinstance(tree.base, str)) or tree.origin or made.is_target:
            return False
        if tree.base in {"HEAD", *_own_branches(self._plan, ())} or not await self._is_touched(record, call):
            return False
        changed = await changed_in_base(made, tree.base, call.scope.directory)
        kept = self._plan.earlier.kept_at(made.path)
        edited = set(kept.changed_files if kept else ())
        return bool(edited.intersection(changed) if edited else changed)

    async def _second_attempt(self, call: Call, objection: _Objection, record: Record, miss: Miss) -> Rerun:
        if miss is Miss.NEW_GATE:
            return self._carry_on(record, miss)
        if miss is Miss.HURRIED:
            record = replace(record, answered=False)
        if (miss is Miss.HURRIED or _was_cut_off(record)) and self._can_carry_on(record, call):
            against = await objection(record)
            # The call's gate runs in any case.
            against = None if against is Miss.NEW_GATE else against
            if against is None and (record.answered or not self._was_overtaken(record, call)):
                return self._carry_on(record, miss)
            if record.started:
                miss = against or Miss.AFTER_WRITE
        # A call that makes a worktree starts afresh in a new one.
        in_workspace = not (call.worktree or record.succeeded) and bool(
            {WORKSPACE, OUTSIDE} & record.changed.keys()
        )
        return Rerun(
            miss,
            finds_edits=(in_workspace and not record.made_up)
            or bool(call.agent and self._left_edits_in_worktree(call)),
        )

    async def _with_another_gate(self, call: Call, objection: _Objection) -> Record | None:
        for record in self._by_work.get(call.work_key, ()) if call.agent else ():
            gated = record.answered or (record.outcome and record.outcome.cause is Cause.GATE)
            if (
                record.call not in self._taken
                and (gated or (_was_cut_off(record) and not self._was_overtaken(record, call)))
                and self._can_carry_on(record, call)
                and await objection(record) is None
            ):
                return record
        return None

    def _can_carry_on(self, record: Record, call: Call) -> bool:
        if call.placeholder or record.made_up:
            return False
        agent = call.agent
        if agent is None or record.answered or (record.route and record.route.model == agent.route.model):
            return True
        # A resume may name another model because the first one's quota is spent.
        return bool(record.started and record.started.portable and agent.backend.capabilities.verifies)

    def _carry_on(self, record: Record, miss: Miss) -> Rerun:
        self._taken.add(record.call)
        self._reused.add(record.call)
        return Rerun(miss, record)

    def _was_overtaken(self, record: Record, call: Call) -> bool:
        """Whether a call that was asked for only after it had ended wrote where it works."""
        if self._settings.reuse == "all" or not (record.finished and record.started):
            return False
        # A new worktree has no area yet, but its first call has seen the one that it had.
        own = {area for area in record.seen if area not in EVERYTHING} if call.worktree else ALWAYS_SEEN
        writers = (writer for area in own for writer in self._writers.get(area, ()))
        return any(writer.asked > record.finished and not writer.made_up for writer in writers)

    def _left_edits_in_worktree(self, call: Call) -> bool:
        writers = self._writers.get(call.worktree.area, ()) if call.worktree else ()
        return any(writer.call not in self._reused and not writer.made_up for writer in writers)


def _edits_by_others(plan: Plan, records: Sequence[Record]) -> Edits:
    home = plan.folders.home
    # To mend the script is not to change the project.
    scripts = (*plan.library.folders, *filter(None, [plan.script.path]))
    own_paths = (*home.private, home.data_dir, home.worktrees, *scripts)
    return Edits(plan.history.own_spans if plan.history else (), own_paths, _own_branches(plan, records))


def _own_branches(plan: Plan, records: Sequence[Record]) -> set[str]:
    trees = (*plan.earlier.kept, *(record.worktree for record in records if record.worktree))
    return {branch for tree in trees for branch in (tree.branch, *tree.branches)}


def _is_outdated(record: Record, heard: Heard) -> bool:
    later = record.seen_later or {}
    return bool(heard) and any(later.get(area, record.asked) < heard.get(area, 0) for area in record.seen)


def _was_cut_off(record: Record) -> bool:
    outcome = record.outcome
    if outcome is None or outcome.status is CallStatus.STOPPED:
        return True
    return outcome.unsettled or outcome.cause in CUT_OFF_CAUSES


def _continued_failures(records: Sequence[Record]) -> set[int]:
    """Failures that later work stands on. Running one again would throw that work away."""
    by_call = {call: record for record in records for call in (*record.carried_on, record.call)}
    continued: set[int] = set()
    given_up: set[str] = set()
    for record in reversed(records):
        if record.outcome and (worktree := record.outcome.worktree):
            # The script saw the gate's verdict and turned the work down.
            if record.outcome.cause is Cause.GATE and worktree.path in given_up:
                continued.add(record.call)
            elif worktree.verdict.rejected == "script":
                given_up.add(worktree.path)
        parent = by_call.get(record.continues or 0)
        if parent and parent.outcome:
            rejected_by_gate = parent.outcome.cause is Cause.GATE
            if rejected_by_gate or record.succeeded or record.call in continued:
                continued.add(parent.call)
    return continued
