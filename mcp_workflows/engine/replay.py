"""Decides which recorded answers a resumed run may reuse: by content, limited by effects.

A call takes the earliest-asked unused record with its key that was asked for after every call with
effects that has been answered so far had finished. So finished work is reused in whatever order it
is asked for, and nothing is reused that a write may have outdated.
"""

import math
from collections import defaultdict, deque
from collections.abc import Sequence

from mcp_workflows.domain.backends import Backends
from mcp_workflows.domain.effects import Effect
from mcp_workflows.domain.errors import FATAL_CAUSES, Cause
from mcp_workflows.domain.launch import RunSettings
from mcp_workflows.domain.status import CallStatus, Miss
from mcp_workflows.engine.call import Call
from mcp_workflows.store.history import Record


class Replay:
    """The records of earlier runs. Each answers at most one call, and none that a write has outdated."""

    def __init__(self, records: Sequence[Record], settings: RunSettings, backends: Backends) -> None:
        self._settings = settings
        self._backends = backends
        self._unused: dict[str, deque[Record]] = defaultdict(deque)
        for record in records:
            self._unused[record.key].append(record)
        self._continued = _continued_failures(records)
        self._taken: set[int] = set()
        self._misses: dict[str, Miss] = {}
        self._barrier: float = 0
        reusable = (record for record in records if self._fault(record) is None)
        self._by_finish = deque(sorted(reusable, key=lambda record: record.finished))

    async def match(self, call: Call) -> Record | Miss:
        records = self._unused.get(call.key)
        while records:
            record = records.popleft()
            self._taken.add(record.call)
            miss = self._fault(record) or await self._objection(record, call)
            if miss is None:
                return record
            self._misses[call.key] = miss
        parent = call.agent and call.agent.parent
        new = Miss.NEW_CONVERSATION if parent and parent.record not in self._taken else Miss.NEW
        return self._misses.get(call.key, new)

    def effect_answered(self, effect: Effect, finished: float) -> None:
        """The script has seen the answer of a call with effects. A live one finished at infinity."""
        if effect and self._settings.reuse == "finished":
            self._barrier = max(self._barrier, finished)

    def next_finish(self) -> float:
        """The earliest finish among the records that a call might still take."""
        records = self._by_finish
        while records and (records[0].call in self._taken or records[0].asked < self._barrier):
            records.popleft()
        return records[0].finished if records else math.inf

    def _fault(self, record: Record) -> Miss | None:
        outcome = record.outcome
        if outcome is None:
            return Miss.UNCERTAIN if record.started else Miss.UNFINISHED
        if outcome.status is CallStatus.STOPPED:
            return Miss.UNFINISHED
        if record.succeeded or record.call in self._continued:
            return None
        # These say nothing about the call itself, and are the very reasons to resume.
        circumstantial = outcome.cause is Cause.BUDGET or outcome.cause in FATAL_CAUSES
        return Miss.FAILED if self._settings.retry_failed or circumstantial else None

    async def _objection(self, record: Record, call: Call) -> Miss | None:
        if record.started and record.started.placeholder and not call.placeholder:
            return Miss.PLACEHOLDER
        if record.asked < self._barrier:
            return Miss.AFTER_WRITE
        if self._settings.reuse != "verified" or call.function == "ask":
            return None
        observations = record.outcome.observations if record.outcome else None
        if observations is None or call.effect:
            return Miss.UNVERIFIABLE
        return None if await self._backends.still_holds(call.scope, observations) else Miss.CHANGED


def _continued_failures(records: Sequence[Record]) -> set[int]:
    """Failures that later work stands on. Running one again would throw that work away."""
    by_call = {record.call: record for record in records}
    continued: set[int] = set()
    for record in reversed(records):
        parent = by_call.get(record.continues or 0)
        if parent and parent.outcome:
            rejected_by_gate = parent.outcome.cause is Cause.GATE
            if rejected_by_gate or record.succeeded or record.call in continued:
                continued.add(parent.call)
    return continued
