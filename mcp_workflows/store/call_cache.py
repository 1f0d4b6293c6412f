"""The calls of a large run that has ended, kept beside its journal so that its status needs no fold of it.

The file's first line holds what every status looks at, and its second the rest, which is parsed on first use.
"""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from mcp_workflows.domain.access import Denial
from mcp_workflows.domain.errors import Cause
from mcp_workflows.domain.finding import Finding
from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.status import CallStatus, Miss
from mcp_workflows.domain.usage import Usage
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.store.folder import journal_fingerprint, write_whole

# A smaller run is folded in a few hundredths of a second.
MIN_CALLS = 2000

_NAME = "calls.jsonl"
# These fields have few different values in a run, so each call only names one combination of them.
_COMMON = (
    "function",
    "phase",
    "model",
    "status",
    "replayed",
    "miss",
    "cause",
    "continued",
    "repairs",
    "finding",
)
_Common = tuple[str, str, str | None, CallStatus, bool, Miss | None, Cause | None, bool, int, Finding | None]
_REST = tuple(field.name for field in fields(CallState) if field.name not in (*_COMMON, "number", "usage"))


@dataclass
class _Head:
    journal: list[int]
    # Another release may have other fields.
    rest: tuple[str, ...]
    usage: Usage
    phases: list[str]
    denials: list[tuple[Denial, int]]
    worktrees: list[Worktree]
    combinations: list[_Common]
    calls: list[int]


class _Rest:
    def __init__(self, line: bytes) -> None:
        self._line = line

    @cached_property
    def rows(self) -> Any:
        return json.loads(self._line)


class _CachedCall(CallState):
    __slots__ = ("_rest",)

    def __init__(self, number: int, common: _Common, rest: _Rest) -> None:
        self.number, self._rest = number, rest
        (
            self.function, self.phase, self.model, self.status, self.replayed, self.miss, self.cause,
            self.continued, self.repairs, self.finding,
        ) = common  # fmt: skip

    def __getattr__(self, name: str) -> Any:
        if name not in (*_REST, "usage"):
            raise AttributeError(name)
        usage, *values = self._rest.rows[self.number - 1]
        self.usage = Usage(*usage)
        for field, value in zip(_REST, values, strict=True):
            setattr(self, field, value)
        return getattr(self, name)


def cache_calls(state: RunState, journal: Path) -> None:
    if len(state.calls) < MIN_CALLS:
        return
    combinations: dict[_Common, int] = {}
    calls = [
        combinations.setdefault(each, len(combinations)) for each in map(attrgetter(*_COMMON), state.calls)
    ]
    rest, usage = attrgetter(*_REST), attrgetter(*(field.name for field in fields(Usage)))
    with suppress(OSError, ValueError):
        head = _Head(
            journal_fingerprint(journal),
            _REST,
            state.usage,
            list(state.phases),
            list(state.denials.items()),
            list(state.worktrees.values()),
            list(combinations),
            calls,
        )
        # Row by row, as the event loop cannot run while one large value is encoded.
        rows = ",".join([json.dumps((usage(call.usage), *rest(call))) for call in state.calls])
        write_whole(journal.with_name(_NAME), f"{TypeAdapter(_Head).dump_json(head).decode()}\n[{rows}]")


def restore_calls(state: RunState, journal: Path) -> bool:
    """Gives the state all that the events of its calls would. False if there is no cache that still holds."""
    try:
        first, _, second = journal.with_name(_NAME).read_bytes().partition(b"\n")
        head = TypeAdapter(_Head).validate_json(first)
        if (head.journal, head.rest) != (journal_fingerprint(journal), _REST) or not second.endswith(b"]]"):
            return False
    except (OSError, ValueError):
        return False
    rest, combinations = _Rest(second), head.combinations
    state.calls = [_CachedCall(number, combinations[each], rest) for number, each in enumerate(head.calls, 1)]
    state.usage, state.phases, state.denials = (
        head.usage,
        dict.fromkeys(head.phases),
        Counter(dict(head.denials)),
    )
    state.agent_calls = sum(call.function == "agent" for call in state.calls)
    state.worktrees = {tree.path: tree for tree in head.worktrees}
    return True
