"""The answers that a dry run is given for its agents, by their labels."""

import json
from collections import Counter
from fnmatch import fnmatchcase
from typing import Any
from unicodedata import normalize

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.options import near_miss
from mcp_workflows.domain.text import one_line

_EXAMPLE = 'Write a JSON object such as {"plan": {"steps": ["a"]}, "verify:*": null}.'


class GivenAnswers:
    """Remembers which answers were used, as a mistyped label would leave a path of the script untried."""

    def __init__(self, text: str) -> None:
        """Raises `Refusal`."""
        try:
            values = json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_refuse_constant)
        except (ValueError, RecursionError) as error:
            raise Refusal(f"answers is not valid JSON: {error}. {_EXAMPLE}") from None
        if not isinstance(values, dict):
            raise Refusal(f"answers must give a value or null for each label. {_EXAMPLE}")
        self.values: dict[str, Any] = values
        self._patterns = sorted(values, key=_vagueness)
        self._used: set[str] = set()
        self._labels: set[str] = set()

    def key_for(self, label: str) -> str | None:
        """The key whose answer this label gets: the label itself, or a pattern."""
        self._labels.add(label)
        # Labels are often paths: a bracket in app/[id] stands for itself, and a Mac may split an accent off.
        name = normalize("NFC", label)
        fitting = (
            key for key in self._patterns if fnmatchcase(name, normalize("NFC", key).replace("[", "[[]"))
        )
        key = label if label in self.values else next(fitting, None)
        if key is not None:
            self._used.add(key)
        return key

    def unused(self) -> list[str]:
        """A sentence for each answer that no agent got."""
        labels = sorted(filter(None, self._labels))
        known = f"The labels were: {one_line(', '.join(labels), 200)}." if labels else "No agent had a label."
        return [
            f"No agent got the answer for {one_line(key, 80)!r}. "
            + (f"Did you mean {meant}?" if (meant := near_miss(key, labels)) else known)
            for key in self.values
            if key not in self._used
        ]


def _vagueness(key: str) -> tuple[int, int]:
    """The pattern that spells out the most wins, wherever it stands."""
    return key.count("*") + key.count("?") - len(key), key.count("*")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise Refusal(f"answers has the key {one_line(key, 80)!r} twice. Keep one.")
    return dict(pairs)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is no JSON value")
