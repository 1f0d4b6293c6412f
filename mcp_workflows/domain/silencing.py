"""Finds where a diff silences a compiler or a linter."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from mcp_workflows.domain.text import one_line

_TS, _C = r"[cm]?tsx?|vue|svelte", r"[ch](pp|xx)?|cc|mm?"
# The markers, by the endings of the files in which they count.
_MARKERS = {
    r"pyi?|ipynb": r"#\s*(type:\s*ignore|(ruff:\s*|flake8:\s*)?noqa|(pyright|mypy):|pylint:\s*disable|nosec)"
    r"|\bno_type_check\b|\bcast(?=\()|^(?!\s*(from|import)\s)[^#]*[:\[,|>]\s*(\w+\.)?Any\b",
    rf"[cm]?jsx?|{_TS}": r"@ts-(ignore|expect-error|nocheck)|\b(es|ts|ox)lint[-:]disable|\bbiome-ignore",
    _TS: r"(\bas\s+|[:<,|=]\s*)any\b(?!\s+\w)|\bas\s+(unknown\s+as|never)\b",
    r"rs": r"#!?\[(allow|expect)\(",
    r"go": r"//\s*(nolint|lint:(file-)?ignore)",
    _C: r"\bNOLINT|#\s*pragma\s.*\b(ignored|disable)\b",
    r"java|kts?|cs": r"@Suppress(Warnings)?\(|#pragma warning disable",
    r"rb|sh|php": r"rubocop:(disable|todo)|shellcheck\s+disable|@phpstan-ignore",
}
_FILE = re.compile(r"^diff --git .*\n(?:(?!diff |@@ ).*\n)*?\+\+\+ \"?b/([^\t\n\"]+).*\n", re.MULTILINE)
_HUNK = re.compile(r"@@ \S+ \+(\d+)")


@dataclass(frozen=True)
class Silenced:
    file: str
    line: int
    text: str


def silenced_in(diff: str) -> list[Silenced]:
    """A marker that the diff only moves within its file, or keeps on a changed line, does not count."""
    _, *parts = _FILE.split(diff)
    return [
        each for file, hunks in zip(parts[::2], parts[1::2], strict=True) for each in _in_file(file, hunks)
    ]


def _in_file(file: str, hunks: str) -> Iterator[Silenced]:
    ending = file.rpartition(".")[2]
    if not (patterns := [each for endings, each in _MARKERS.items() if re.fullmatch(endings, ending)]):
        return
    marker, lines = re.compile("|".join(patterns)), hunks.partition("\ndiff --git ")[0].split("\n")

    def kinds(line: str) -> Counter[str]:
        return Counter(re.findall(r"\w+", found[0])[-1] for found in marker.finditer(line[1:1000]))

    removed = sum((kinds(line) for line in lines if line.startswith("-")), Counter[str]())
    number = 0
    for line in lines:
        if hunk := _HUNK.match(line):
            number = int(hunk[1])
        elif line.startswith("+") and (added := kinds(line)):
            if added - removed:
                yield Silenced(file, number, one_line(line[1:], 200))
            removed -= added
        number += line.startswith(("+", " "))
