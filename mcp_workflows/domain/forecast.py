"""What a dry run predicts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CallGroup:
    phase: str
    model: str
    calls: int


@dataclass(frozen=True)
class Scenario:
    """The agents that would run live if every list in every answer had `list_length` items."""

    list_length: int
    groups: tuple[CallGroup, ...]
    # What the prompts alone cost; None if a price is unknown.
    least_usd: float | None
    least_tokens: int
    # At what a call of each phase cost in earlier runs of this workflow.
    usual_usd: float | None = None
    error: str | None = None

    @property
    def calls(self) -> int:
        return sum(group.calls for group in self.groups)


@dataclass(frozen=True)
class Forecast:
    scenarios: tuple[Scenario, ...]
    earlier_runs: int
