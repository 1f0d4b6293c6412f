"""The rows of a JSON, CSV or Markdown file, such as a backlog."""

import csv
import io
import json
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)]|#+)\s+(?:\[([ xX])\]\s+)?")
_ID = re.compile(r"[`*]*([\w./#-]+)[`*]*:\**\s")
_AFTER = re.compile(
    r"(?:\(|^[-*\s]*)(?:after|needs|depends on)(:?)\**[ \t]+([^)\n]+)", re.IGNORECASE | re.MULTILINE
)


def rows_of(name: str, text: str) -> list[Any]:
    """Raises `ValueError`."""
    ending = name.rpartition(".")[2].lower()
    if ending == "json":
        return _json_rows(json.loads(text))
    if ending in ("csv", "tsv"):
        return _csv_rows(text)
    if ending in ("md", "markdown"):
        return _markdown_rows(text)
    raise ValueError("only .json, .csv, .tsv and .md files have rows")


def _json_rows(value: Any) -> list[Any]:
    lists = [
        each for each in (value.values() if isinstance(value, dict) else [value]) if isinstance(each, list)
    ]
    if len(lists) != 1:
        raise ValueError("it must be a list, or an object with one list")
    return lists[0]


def _csv_rows(text: str) -> list[Any]:
    # Where the comma is the decimal sign, spreadsheets write semicolons.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return _by_heading([cells for cells in reader if "".join(cells).strip()])
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _by_heading(table: Sequence[Sequence[str]]) -> list[Any]:
    keys = [cell.strip().lower() for cell in table[0]] if table else []
    if repeated := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise ValueError(f"two columns are called {repeated[0]!r}")
    for number, cells in enumerate(table[1:], 1):
        if any(
            cell.strip() and not key for key, cell in zip([*keys, *[""] * len(cells)], cells, strict=False)
        ):
            raise ValueError(f"row {number} has a cell under no heading. Put text with a comma in quotes")
    return [{key: cell.strip() for key, cell in zip(keys, cells, strict=False) if key} for cells in table[1:]]


def _markdown_rows(text: str) -> list[Any]:
    """The file's checklists, else its tables of tasks, else its sections if all have prose, or its lists."""
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

    lines, blocks = text.split("\n"), SyntaxTreeNode(MarkdownIt().enable("table").parse(text)).children
    lists = [
        [lines[slice(*item.map)] for item in block.children if item.map]
        for block in blocks
        if block.type.endswith("_list")
    ]
    if checklists := [items for items in lists if any(_box_of(item[0]) for item in items)]:
        return _entries([item for items in checklists for item in items])
    tables = (
        [
            [cell.children[0].content for cell in row.children]
            for part in block.children
            for row in part.children
        ]
        for block in blocks
        if block.type == "table"
    )
    if rows := [row for table in tables for row in _by_heading(table) if "task" in row]:
        return rows
    headings = [block for block in blocks if block.type == "heading"]
    levels = Counter(heading.tag for heading in headings)
    level = min((tag for tag, count in levels.items() if count > 1), default=max(levels, default=""))
    starts = [(heading, heading.map[0]) for heading in headings if heading.tag <= level and heading.map]
    ends = [*(start for _, start in starts[1:]), len(lines)]
    sections = [
        (heading, lines[start:end])
        for (heading, start), end in zip(starts, ends, strict=False)
        if heading.tag == level
    ]
    has_prose = len(sections) > 1 and all(
        heading.next_sibling and heading.next_sibling.type == "paragraph" for heading, _ in sections
    )
    if has_prose or not lists:
        return _entries([section for _, section in sections])
    return _entries([item for items in lists for item in items])


def _box_of(line: str) -> str:
    marker = _MARKER.match(line)
    return (marker and marker[1]) or ""


def _entries(items: Sequence[Sequence[str]]) -> list[Any]:
    """An entry may start with `id:`, and may hold `(after: a, b)`."""
    texts = [
        f"{first[marker.end() :] if (marker := _MARKER.match(first)) else first}\n"
        + textwrap.dedent("\n".join(rest))
        for first, *rest in items
    ]
    names = [found[1] if (found := _ID.match(text)) else "" for text in texts]
    # A word that repeats, as in "Bug: ...", is a label and not an id.
    counts = Counter(names)
    ids = [
        name if name and counts[name] == 1 else text.partition("\n")[0].strip()
        for name, text in zip(names, texts, strict=True)
    ]
    known = set(ids)
    return [
        {
            "id": name,
            "task": text.strip(),
            "after": _needs(text, known),
            "finished": bool(_box_of(item[0]).strip()),
        }
        for name, text, item in zip(ids, texts, items, strict=True)
    ]


def _needs(text: str, known: set[str]) -> list[str]:
    """Without a colon it may be prose, as in "(after the user logs in)"."""
    lists = [
        (colon, [name.strip(" `*.") for name in names.split(",")]) for colon, names in _AFTER.findall(text)
    ]
    return [name for colon, names in lists if colon or known.issuperset(names) for name in names]
