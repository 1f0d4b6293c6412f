"""Candidate strings and numbers for a list of schemas that must all hold, best first."""

import math
import re
import string
from collections.abc import Iterator
from fractions import Fraction
from hashlib import blake2s
from random import Random
from re import _parser  # type: ignore[attr-defined]  # the only regex parser in the standard library
from typing import Any

Parts = list[dict[str, Any]]

_FORMATS = {
    "date-time": "{date}T{time}",
    "date": "{date}",
    "time": "{time}",
    "duration": "PT{number}S",
    "email": "mock-{tag}@example.com",
    "hostname": "mock-{tag}.example.com",
    "ipv4": "192.0.2.{byte}",
    "ipv6": "2001:db8::{byte}",
    "uri": "https://mock-{tag}.example.com/",
    "url": "https://mock-{tag}.example.com/",
    "iri": "https://mock-{tag}.example.com/",
    "uuid": "{tag}-0000-4000-8000-000000000000",
    "json-pointer": "/mock-{tag}",
    "relative-json-pointer": "0/mock-{tag}",
}
_ALPHABET = string.ascii_letters + string.digits + "_- " + string.punctuation + "\n"
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}
_PATTERN_TRIES = 60
_NUMBER_TRIES = 40


def every(parts: Parts, keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def size_range(parts: Parts, noun: str) -> tuple[int, int]:
    """The bounds that keywords such as minItems and maxItems set, for the noun `Items`."""
    least, most = every(parts, f"min{noun}"), every(parts, f"max{noun}")
    return int(max(least, default=0)), int(min(most, default=2**31))


def strings(parts: Parts, name: str, seed: str) -> Iterator[str]:
    tag = blake2s(seed.encode(errors="replace"), digest_size=4).hexdigest()
    shortest, longest = size_range(parts, "Length")
    for kind in every(parts, "format"):
        if template := _FORMATS.get(kind.removeprefix("idn-")):
            yield _formatted(template, tag)
    random = Random(tag)
    labels = (f"mock {name} {tag}", f"mock {tag}")
    label = next(
        (text for text in labels if len(text) <= longest), "".join(random.choices(_ALPHABET[:62], k=12))
    )
    label = label[:longest].ljust(shortest, ".")
    yield label
    for pattern in every(parts, "pattern"):
        tree = _parser.parse(pattern)
        for attempt in range(_PATTERN_TRIES):
            # Long runs first, as they keep values apart; then any length that might fit.
            stretch = random.randint(0, max(shortest, 3)) if attempt % 2 else min(max(shortest, 6), longest)
            text = _Speller(random, stretch, exact=attempt < _PATTERN_TRIES // 4).spell(tree)
            # A pattern need not be anchored, so the label may fit on either side.
            padding = label[: max(longest - len(text), 0)]
            yield from (text + padding, padding + text, text)


def _formatted(template: str, tag: str) -> str:
    number = int(tag, 16)
    date = f"{2000 + number % 25}-{1 + number // 25 % 12:02}-{1 + number // 300 % 28:02}"
    time = f"{number % 24:02}:{number // 24 % 60:02}:{number // 1440 % 60:02}Z"
    return template.format(tag=tag, number=number, byte=number % 256, date=date, time=time)


class _Speller:
    """Spells one text from a parsed regex. Anchors and look-arounds are left to the caller's check."""

    def __init__(self, random: Random, stretch: int, *, exact: bool) -> None:
        self._random = random
        self._stretch = stretch
        self._exact = exact
        self._groups: dict[int, str] = {}

    def spell(self, tree: Any) -> str:
        return "".join(self._node(operation.name, value) for operation, value in tree)

    def _node(self, operation: str, value: Any) -> str:
        match operation:
            case "LITERAL":
                return chr(value)
            case "ANY" | "NOT_LITERAL":
                return self._random.choice(_ALPHABET[:62].replace(chr(value or 0), ""))
            case "IN":
                return self._member([(kind.name, item) for kind, item in value])
            case "BRANCH":
                return self.spell(self._random.choice(value[1]))
            case "SUBPATTERN":
                self._groups[value[0]] = self.spell(value[3])
                return self._groups[value[0]]
            case "GROUPREF":
                return self._groups.get(value, "")
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, body = value
                stretch = self._stretch
                count = max(least, min(most, stretch if self._exact else self._random.randint(0, stretch)))
                self._stretch = min(stretch, 2)  # nested repeats multiply
                text = "".join(self.spell(body) for _ in range(count))
                self._stretch = stretch
                return text
        return ""

    def _member(self, items: list[tuple[str, Any]]) -> str:
        members: list[str] = []
        for kind, item in items:
            if kind == "LITERAL":
                members.append(chr(item))
            elif kind == "RANGE":
                members += map(chr, range(item[0], min(item[1], item[0] + 127) + 1))
            elif kind == "CATEGORY":
                category = _CATEGORIES[item.name.rpartition("_")[2]]
                members += re.findall(category.upper() if "NOT" in item.name else category, _ALPHABET)
        if items[0][0] == "NEGATE":
            members = [character for character in _ALPHABET if character not in members][:62]
        return self._random.choice(members or " ")


def numbers(parts: Parts, variant: int, *, whole: bool) -> Iterator[int | float]:
    """Multiples of the step that lie in range, from the one nearest to 1, `variant` steps on."""
    steps = [Fraction(str(step)) for step in every(parts, "multipleOf")] + [Fraction(1)] * whole
    lows, highs = _bounds(parts, "minimum", "exclusiveMinimum"), _bounds(parts, "maximum", "exclusiveMaximum")
    step = Fraction(1)
    if steps:
        step = Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)))
    elif lows and highs and 0 < (span := min(highs)[0] - max(lows)[0]) < 5:
        step = span / 10
    first = max((low // step + 1 if open_ else -(-low // step) for low, open_ in lows), default=-(2**1100))
    last = min((-(-high // step) - 1 if open_ else high // step for high, open_ in highs), default=2**1100)
    if not steps and lows and highs and max(lows)[0] == min(highs)[0]:
        yield float(max(lows)[0])
    start = min(max(math.ceil(1 / step), first), last)
    for tried in range(variant, variant + min(last - first + 1, _NUMBER_TRIES)):
        ahead = tried % (last - first + 1)
        value = step * (start + ahead if start + ahead <= last else last - ahead)
        yield int(value) if value.denominator == 1 else float(value)
    if not steps:
        yield float(step * start + step / 2)


def _bounds(parts: Parts, closed: str, exclusive: str) -> list[tuple[Fraction, bool]]:
    # In draft 4 the exclusive keyword is a flag on the closed one.
    bounds = [(part[closed], part.get(exclusive) is True) for part in parts if closed in part]
    bounds += [(bound, True) for bound in every(parts, exclusive) if not isinstance(bound, bool)]
    return [(Fraction(str(bound)), open_) for bound, open_ in bounds]
