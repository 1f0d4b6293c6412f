"""Finds the long start that a prompt shares with its siblings, so that a cache marker can follow it.

Providers that take markers reuse a prefix only up to one. A prompt is cut only at the end of a line.
"""

import asyncio
from bisect import bisect_left
from collections import deque

# About the shortest prefix that a provider caches.
MIN_CHARS = 4096
_REMEMBERED_PROMPTS = 32


class SharedStarts:
    def __init__(self) -> None:
        self._recent: deque[str] = deque(maxlen=_REMEMBERED_PROMPTS)

    async def length(self, prompt: str) -> int:
        """How many of its characters the marker should follow, or 0. Neither part is blank."""
        prompt = prompt.rstrip()
        if len(prompt) <= MIN_CHARS or prompt[:MIN_CHARS].isspace():
            return 0
        self._recent.append(prompt)
        # Siblings start in the same turn of the event loop, and the first must know of the others too.
        await asyncio.sleep(0)
        others = list(self._recent)
        if prompt in others:
            others.remove(prompt)
        lengths = [length for other in others if (length := _shared_lines(prompt, other)) >= MIN_CHARS]
        # A few more lines that only some have in common are not worth a cache entry of their own.
        nearly_longest = max(lengths, default=0) - MIN_CHARS
        return min((length for length in lengths if length > nearly_longest), default=0)


def _shared_lines(prompt: str, other: str) -> int:
    """The length of the whole lines that both start with."""
    if not other.startswith(prompt[:MIN_CHARS]):
        return 0
    differs_at = bisect_left(range(len(prompt)), True, key=lambda at: not other.startswith(prompt[: at + 1]))
    return prompt.rfind("\n", 0, differs_at) + 1
