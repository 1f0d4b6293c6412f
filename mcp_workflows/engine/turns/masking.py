"""Hides secrets in what a call stores, and leaves the shape of its JSON alone."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from mcp_workflows.store.texts import JSON_STRING

# What a checkpoint's own structure is made of: keys, kinds and times.
_STRUCTURE = re.compile(r'"(?:[a-z_-]{1,24}|\d{4}-\d\d-\d\dT[\d:.]+Z)"')


class Mask:
    """The keys and choices of `schema` stay: the script wrote them, and its answer must still meet it."""

    def __init__(self, text: Callable[[str], str], schema: dict[str, Any] | None) -> None:
        self.text = text
        self._schema = schema

    @cached_property
    def _in_schema(self) -> set[str]:
        return set(map(json.loads, JSON_STRING.findall(json.dumps(self._schema))))

    def value(self, value: Any) -> Any:
        text = json.dumps(value)
        return value if self.text(text) == text else json.loads(JSON_STRING.sub(self._string, text))

    def checkpoint(self, lines: str) -> str:
        if self.text(lines) == lines:
            return lines
        return JSON_STRING.sub(
            lambda each: each[0] if _STRUCTURE.match(each[0]) else self._string(each), lines
        )

    def _string(self, found: re.Match[str]) -> str:
        text = json.loads(found[0])
        masked = self.text(text)
        return found[0] if masked == text or text in self._in_schema else json.dumps(masked)
