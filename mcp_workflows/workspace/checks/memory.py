"""The results that a run has for each tree. They stay in this process, out of the agents' reach."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

import anyio

from mcp_workflows.workspace.checks.results import Results

# Each tree's results hold the state of every test. Trees in use are asked for again and again, so they stay.
_MOST_TREES = 256


@dataclass
class Runs:
    """The runs of some commands on one tree, oldest first, each with the commit that it ran on."""

    results: list[tuple[str, Results]] = field(default_factory=list)
    # A run that was cut short. It serves only as a baseline.
    partial: Results | None = None
    # Held while the commands run, so that whoever asks meanwhile gets the same results.
    running: anyio.Lock = field(default_factory=anyio.Lock)

    @property
    def latest(self) -> Results | None:
        return self.results[-1][1] if self.results else self.partial


class Memory:
    def __init__(self) -> None:
        self._runs: OrderedDict[Hashable, Runs] = OrderedDict()

    def __getitem__(self, key: Hashable) -> Runs:
        if key not in self._runs:
            self._runs[key] = Runs()
        self._runs.move_to_end(key)
        if len(self._runs) > _MOST_TREES:
            self._runs.popitem(last=False)
        return self._runs[key]
