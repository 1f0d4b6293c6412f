"""Tokens and money."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """`input` leaves out what `cache_read` and `cache_write` count."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    # What the priced requests cost. It is the whole cost only if `unpriced` is 0.
    usd: float = 0.0
    # Uncached tokens of the requests whose price is unknown.
    unpriced: int = 0
    # Tokens were not counted by the provider, or the price is that of an older model of the family.
    estimated: bool = False
    # What `usd` would be higher by with no cache, and at the standard tier. A cache write is a loss.
    cache_saved_usd: float = 0.0
    flex_saved_usd: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        if other is NO_USAGE:
            return self
        if self is NO_USAGE:
            return other
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.usd + other.usd,
            self.unpriced + other.unpriced,
            self.estimated or other.estimated,
            self.cache_saved_usd + other.cache_saved_usd,
            self.flex_saved_usd + other.flex_saved_usd,
        )

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    @property
    def cost(self) -> float | None:
        """The cost in USD, or None if any part of it is unknown."""
        return None if self.unpriced else self.usd


NO_USAGE = Usage()
