"""Which launch a view belongs to, while its host has not told it.

A host gives a view the arguments at once, but no result while the launch waits or is a task. By then the user
may not have allowed the launch, and another with the same arguments may be live. So a view is given a run
only where no other view or launch could be meant.
"""

import time
from dataclasses import dataclass, field

from mcp_workflows.server.parameters import WorkflowParameters
from mcp_workflows.store.runs import StoredRun

# A host may send a launch this long before its view has loaded.
_LOADING_SECONDS = 5
# A view that has not asked for this long no longer waits.
_SILENT_SECONDS = 5


@dataclass(eq=False)
class Launching:
    given: WorkflowParameters
    began: float = field(default_factory=time.monotonic)
    # None while it starts.
    run: StoredRun | None = None
    # A view has this launch, or the launch's reply has named the run.
    is_taken: bool = False


class Launches:
    """The launches of this server whose runs are starting or live."""

    def __init__(self) -> None:
        self._launches: list[Launching] = []
        self._waiting_views: dict[str, tuple[WorkflowParameters, float]] = {}

    def count(self) -> int:
        self._launches = [each for each in self._launches if each.run is None or each.run.is_live()]
        return len(self._launches)

    def add(self, given: WorkflowParameters) -> Launching:
        self._launches.append(launching := Launching(given))
        return launching

    def remove(self, launching: Launching) -> None:
        self._launches.remove(launching)

    def mark_taken(self, run: StoredRun, view: str = "") -> None:
        self._waiting_views.pop(view, None)
        for each in self._launches:
            if each.run and each.run.folder.run_id == run.folder.run_id:
                each.is_taken = True

    def run_of(self, view: str, given: WorkflowParameters, age: float) -> StoredRun | None:
        """`age` is the seconds since the view loaded."""
        now = time.monotonic()
        self._waiting_views = {
            name: asked for name, asked in self._waiting_views.items() if now - asked[1] < _SILENT_SECONDS
        } | {view: (given, now)}
        free = [
            each
            for each in self._launches
            if each.given == given and not each.is_taken and each.began > now - age - _LOADING_SECONDS
        ]
        views = sum(asked == given for asked, _ in self._waiting_views.values())
        if len(free) != 1 or views != 1 or (run := free[0].run) is None:
            return None
        self.mark_taken(run, view)
        return run

    def alike(self, given: WorkflowParameters) -> list[StoredRun]:
        return [
            each.run for each in self._launches if each.given == given and each.run and each.run.is_live()
        ]
