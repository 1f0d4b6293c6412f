"""Counts calls that are alike. A status is asked for often, and a run may have 100,000 calls."""

from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import NamedTuple

from mcp_workflows.domain.errors import Cause
from mcp_workflows.domain.finding import Finding
from mcp_workflows.domain.status import CallStatus


class CallKind(NamedTuple):
    """The fields of a `CallState` that the counts go by."""

    phase: str
    function: str
    status: CallStatus
    cause: Cause | None
    finding: Finding | None
    replayed: bool


def count_kinds(calls: Iterable[object]) -> Counter[CallKind]:
    """In the order in which each kind first comes."""
    counts = Counter(map(attrgetter(*CallKind._fields), calls))
    return Counter({CallKind(*fields): count for fields, count in counts.items()})


def of_agents(kinds: Counter[CallKind]) -> Counter[CallKind]:
    return Counter({kind: count for kind, count in kinds.items() if kind.function == "agent"})


def count_by(word_for: Callable[[CallKind], str | None], kinds: Counter[CallKind]) -> Counter[str]:
    """The calls for which there is no word are left out."""
    counts = Counter[str]()
    for kind, count in kinds.items():
        if word := word_for(kind):
            counts[word] += count
    return counts
