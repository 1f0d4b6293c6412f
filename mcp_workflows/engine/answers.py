"""The order in which a script gets its answers.

Refusals come first, then recorded answers in their recorded order, then live ones as they finished.
A script that is replayed therefore sees what it saw before, in the order that it saw it.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from mcp_workflows.sandbox.messages import Answer

IMMEDIATE, LIVE = 0, math.inf
_BATCH = 256


@dataclass(slots=True, order=True)
class Delivery:
    # IMMEDIATE, the position of a recorded finish, or LIVE.
    finished: float
    script: int = field(compare=False)
    answer: Answer = field(compare=False)
    when_heard: Callable[[], None] | None = field(default=None, compare=False)
    # The position by which the call had changed each area.
    changes: Mapping[str, float] | None = field(default=None, compare=False)
    # The priority of the calls that the script asks for on seeing it.
    priority: int = field(default=0, compare=False)


class AnswerQueue:
    """The answers that the script has not yet seen."""

    def __init__(self) -> None:
        self._immediate: deque[Delivery] = deque()
        self._recorded: list[Delivery] = []
        self._live: deque[Delivery] = deque()

    @property
    def replaying(self) -> bool:
        return bool(self._immediate or self._recorded)

    def __bool__(self) -> bool:
        return bool(self._immediate or self._recorded or self._live)

    def put(self, delivery: Delivery) -> None:
        if delivery.finished == LIVE:
            self._live.append(delivery)
        elif delivery.finished == IMMEDIATE:
            self._immediate.append(delivery)
        else:
            heapq.heappush(self._recorded, delivery)

    def put_back(self, deliveries: list[Delivery]) -> None:
        for delivery in reversed(deliveries):
            if delivery.finished in (LIVE, IMMEDIATE):
                (self._live if delivery.finished == LIVE else self._immediate).appendleft(delivery)
            else:
                self.put(delivery)

    def take(self, next_recorded_finish: float) -> list[Delivery]:
        """The next answers that nothing the script asks for in between could overtake."""
        if self._immediate:
            return [self._immediate.popleft() for _ in range(min(len(self._immediate), _BATCH))]
        if recorded := self._recorded:
            batch = [heapq.heappop(recorded)]
            while recorded and recorded[0].finished < next_recorded_finish and not recorded[0].changes:
                batch.append(heapq.heappop(recorded))
                if len(batch) == _BATCH:
                    break
            return batch
        size = _BATCH if next_recorded_finish == math.inf else 1
        return [self._live.popleft() for _ in range(min(len(self._live), size))]
