"""What a program uses, reported request by request and then squared with the program's own total.

The price is the user's `[prices]` entry, else the program's own figure, else the list price of the model.
"""

from dataclasses import replace
from functools import cache
from typing import Any, Self

import anyio

from mcp_workflows.agents.prices import priced
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.usage import NO_USAGE, Usage

_MAKERS = ("anthropic", "openai", "google")


@cache
def _load_price_list() -> None:
    priced("openai:gpt-5", Usage(input=1), Config())


class Meter:
    """Tells the run what one program spends. Once settled, the sum is the program's own total."""

    def __init__(self, link: Link, spec: str, config: Config) -> None:
        self._link, self._spec, self._config = link, spec, config
        self._reported = NO_USAGE
        self._requests = 0

    @classmethod
    async def open(cls, link: Link, spec: str, config: Config) -> Self:
        await anyio.to_thread.run_sync(_load_price_list, abandon_on_cancel=True)
        return cls(link, spec, config)

    def add(self, tokens: Usage, model: str | None) -> None:
        """One request."""
        self._requests += 1
        self._report(self._price(tokens, model), model)

    def settle(self, tokens: Usage, model: str | None, usd: float | None) -> None:
        """Reports what makes all that was reported add up to `tokens`. Its counts may be negative."""
        total = replace(tokens, usd=usd or 0)
        if usd is None or self._spec in self._config.prices:
            # Each token of a large request costs more, so the sum is priced as that many requests.
            parts = self._requests + 1
            total = sum((self._price(_share(tokens, part, parts), model) for part in range(parts)), NO_USAGE)
        rest = Usage(*(a - b for a, b in zip(_figures(total), _figures(self._reported), strict=True)))
        rest = replace(rest, estimated=tokens.estimated or total.estimated)
        if replace(rest, usd=round(rest.usd, 9)) != NO_USAGE:
            self._report(rest, model)

    def _report(self, usage: Usage, model: str | None) -> None:
        self._reported += usage
        self._link.spent(usage, model)

    def _price(self, tokens: Usage, model: str | None) -> Usage:
        usage = priced(self._spec, tokens, self._config)
        if model and usage.unpriced:
            specs = [model.replace("/", ":", 1)] if "/" in model else [f"{each}:{model}" for each in _MAKERS]
            candidates = (priced(spec, tokens, self._config) for spec in specs)
            # Another maker's list has only a guess for it.
            return min(candidates, key=lambda each: (each.unpriced > 0, each.estimated))
        return usage


def _figures(usage: Usage) -> tuple[Any, ...]:
    return (usage.input, usage.output, usage.cache_read, usage.cache_write, usage.usd, usage.unpriced)


def _share(tokens: Usage, part: int, parts: int) -> Usage:
    """The shares of all parts add up to `tokens` exactly."""
    return Usage(*((count + part) // parts for count in _figures(tokens)[:4]))
