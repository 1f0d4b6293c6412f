"""A run's spending limits. They count new spend only: replayed calls cost nothing."""

from dataclasses import dataclass, field

import anyio

from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.usage import Usage

# An agent is told to wrap up when the money left would not give each running agent this many more turns.
_LAST_TURNS = 2


@dataclass(eq=False)
class _Waiter:
    expected: Usage
    # None in mid-call, else the priority of the call that waits to send its first request.
    priority: int | None
    woken: anyio.Event = field(default_factory=anyio.Event)


class Budget:
    """Holds each request's expected cost from before it is sent until it is paid.

    A request that does not fit waits for those in flight, and the last one may go alone. So a limit is
    overshot by about one request. A call's first request must fit twice: the rest is kept for finishing.
    """

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._settings = state.started.settings
        self.in_flight = 0
        self._usd = 0.0
        self._unpriced = self._output = 0
        self._waiters: list[_Waiter] = []

    def overspent(self) -> CallFailure | None:
        settings, usage = self._settings, self._state.usage
        if settings.budget_tokens is not None and usage.output >= settings.budget_tokens:
            spent = f"{usage.output:,} of {settings.budget_tokens:,} output tokens (budget_tokens)"
        elif settings.budget_usd is not None and usage.usd >= settings.budget_usd:
            spent = f"{usage.usd:.4g} of {settings.budget_usd:g} USD (budget_usd)"
        elif settings.max_unpriced_tokens is not None and usage.unpriced >= settings.max_unpriced_tokens:
            spent = (
                f"{usage.unpriced:,} of {settings.max_unpriced_tokens:,} tokens "
                "at an unknown price (max_unpriced_tokens)"
            )
        else:
            return None
        return CallFailure(Cause.BUDGET, f"The budget is spent: {spent}. Resume the run to spend more.")

    def is_nearly_spent(self, turn: Usage, agents: int) -> bool:
        settings, usage, turns = self._settings, self._state.usage, _LAST_TURNS * agents
        return not self.overspent() and any(
            limit is not None and spent + turns * each >= limit
            for limit, spent, each in (
                (settings.budget_usd, usage.usd, turn.usd),
                (settings.budget_tokens, usage.output, turn.output),
                (settings.max_unpriced_tokens, usage.unpriced, turn.unpriced),
            )
        )

    def unpriced_warning(self) -> str | None:
        """For a request of unknown price, if someone chose a `budget_usd` and would rely on it."""
        if self._settings.budget_usd in (None, Config.model_fields["budget_usd"].default):
            return None
        return (
            "budget_usd cannot limit a model whose price is unknown. "
            "Give its price under [prices] in the config, or use budget_tokens."
        )

    def reserve(self, expected: Usage, priority: int | None) -> bool:
        """False if it must `wait`. Raises `CallFailure` once the budget is spent."""
        if failure := self.overspent():
            raise failure
        if not self._fits(expected, priority):
            return False
        self.in_flight += 1
        self._usd += expected.usd
        self._output += expected.output
        self._unpriced += expected.unpriced
        return True

    def release(self, expected: Usage) -> None:
        self.in_flight -= 1
        self._usd -= expected.usd
        self._output -= expected.output
        self._unpriced -= expected.unpriced
        for waiter in self._waiters:
            if waiter.priority is None:
                waiter.woken.set()

    async def wait(self, expected: Usage, priority: int | None) -> None:
        self._waiters.append(waiter := _Waiter(expected, priority))
        try:
            await waiter.woken.wait()
        finally:
            self._waiters.remove(waiter)

    @property
    def waiting_priority(self) -> int | None:
        """The highest among the calls that wait to begin."""
        if not self._waiters:
            return None
        return max((each.priority for each in self._waiters if each.priority is not None), default=None)

    def wake(self, priority: int) -> None:
        """Lets the calls of that priority try again to begin. All may, once that can only fail."""
        spent = self.overspent() is not None
        for waiter in self._waiters:
            if spent or (waiter.priority == priority and self._fits(waiter.expected, priority)):
                waiter.woken.set()

    def _fits(self, expected: Usage, priority: int | None) -> bool:
        if not self.in_flight:
            return True
        settings, usage, times = self._settings, self._state.usage, 1 if priority is None else 2
        return all(
            limit is None or spent + times * held <= limit
            for limit, spent, held in (
                (settings.budget_usd, usage.usd, self._usd + expected.usd),
                (settings.budget_tokens, usage.output, self._output + expected.output),
                (settings.max_unpriced_tokens, usage.unpriced, self._unpriced + expected.unpriced),
            )
        )
