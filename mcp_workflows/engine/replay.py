"""Decides which recorded work a resumed run may reuse: by content, limited by effects.

A call takes the earliest-asked unused record with its key, unless the script has by then seen the answer of a
call that changed, after that record was asked for, something that the record saw. So finished work is reused
in whatever order it is asked for, and nothing is reused that a write may have outdated.
"""

import math
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.effects import (
    ALWAYS_SEEN,
    EVERYTHING,
    OUTSIDE,
    WORKSPACE,
)
from mcp_workflows.domain.errors import CUT_OFF_CAUSES, FATAL_CAUSES, Cause
from mcp_workflows.domain.launch import RunSettings
from mcp_workflows.domain.status import CallStatus, Miss
from mcp_workflows.engine.call import Call, Rerun
from mcp_workflows.engine.calls.work import Work
from mcp_workflows.store.history import Record

# For each area, the position of the latest change that a script, or a call that makes calls, has heard of.
Heard = dict[str, float]
_Objection = Callable[[Record], Awaitable[Miss | None]]


class Replay:
    """The records of earlier runs. Each serves at most one call, and none that a write has outdated."""

    def __init__(self, records: Sequence[Record], settings: RunSettings, backends: Backends) -> None:
        self._settings = settings
        self._backends = backends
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
        """The asker has heard from a call that changed those areas. A live one did so at infinity."""
        if self._settings.reuse == "finished":
            for area, position in changes.items():
                heard[area] = max(heard.get(area, 0), position)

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
        if record.call in self.continued_failures or (record.succeeded and not outcome.unsettled):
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
        if _is_outdated(record, heard):
            return Miss.AFTER_WRITE
        if (
            not (record.made_up and self._settings.dry_run)
            and record.outcome
            and not await work.still_holds(record)
        ):
            return Miss.CHANGED
        if self._settings.reuse != "verified" or not work.looks_at_project:
            return None
        outcome = record.outcome
        if outcome is None or outcome.observations is None or call.may_write or not call.agent:
            return Miss.UNVERIFIABLE
        holds = await self._backends.still_holds(call.scope, call.agent.type, outcome, record.finished_at)
        return None if holds else Miss.CHANGED

    async def _second_attempt(self, call: Call, objection: _Objection, record: Record, miss: Miss) -> Rerun:
        if _was_cut_off(record) and self._can_carry_on(record, call):
            against = await objection(record)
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


def _is_outdated(record: Record, heard: Heard) -> bool:
    later = record.seen_later or {}
    return bool(heard) and any(later.get(area, record.asked) < heard.get(area, 0) for area in record.seen)


def _was_cut_off(record: Record) -> bool:
    outcome = record.outcome
    if outcome is None or outcome.unsettled:
        return True
    return outcome.status is CallStatus.STOPPED or outcome.cause in CUT_OFF_CAUSES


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
