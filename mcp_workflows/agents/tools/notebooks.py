"""Jupyter notebooks as cells. They are read and edited by their source, not by the JSON around it."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mcp_workflows.domain.text import head_and_tail, printable

SUFFIX = ".ipynb"

_OUTPUT_BYTES = 8000
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXT_TYPES = ("text/markdown", "text/plain", "text/html", "text/latex", "application/json")
_SOURCE_KEY = re.compile(r'(?<!\\)"source"\s*:\s*')
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass(frozen=True)
class Notebook:
    json_text: str
    cells: list[dict[str, Any]]

    @classmethod
    def parse(cls, text: str) -> "Notebook | None":
        """None for anything else, such as a notebook with a merge conflict, which is then plain text."""
        try:
            cells = json.loads(text)["cells"]
            notebook = cls(text, cells)
            return notebook if isinstance(cells, list) and notebook.sources else None
        except (ValueError, TypeError, KeyError, RecursionError):
            return None

    @property
    def sources(self) -> list[str]:
        return ["".join(cell["source"]) for cell in self.cells]

    def lines(self) -> Iterator[str | bytes]:
        """What `read` shows. An image takes one line."""
        for number, (cell, source) in enumerate(zip(self.cells, self.sources, strict=True), 1):
            yield f"[Cell {number}: {cell.get('cell_type')}]"
            yield from _split(source)
            for attachment in (cell.get("attachments") or {}).values():
                yield from _shown(attachment)
            for output in cell.get("outputs") or ():
                yield f"[Output of cell {number}]"
                if output.get("output_type") == "error":
                    error = f"{output.get('ename')}: {output.get('evalue')}"
                    yield from _output("\n".join(output.get("traceback") or [error]))
                else:
                    yield from _shown(output.get("data") or {"text/plain": output.get("text", "")})

    def with_sources(self, sources: list[str]) -> str:
        """The file's text. Outside the sources that differ, every character stays."""
        text, position, decoder = self.json_text, 0, json.JSONDecoder()
        for cell, old, new in zip(self.cells, self.sources, sources, strict=True):
            # A cell's metadata may have a key of the same name.
            for key in _SOURCE_KEY.finditer(text, position):
                value, position = decoder.raw_decode(text, key.end())
                if value == cell["source"]:
                    break
            if new != old:
                written = _in_style_of(text[key.end() : position], new)
                text, position = text[: key.end()] + written + text[position:], key.end() + len(written)
        return text


def _in_style_of(old_json: str, source: str) -> str:
    if not (layout := re.fullmatch(r"\[(\s*).*\S(\s*)\]", old_json, re.DOTALL)):
        return json.dumps(source, ensure_ascii=False)
    items = [json.dumps(line, ensure_ascii=False) for line in _LINE.findall(source)]
    return f"[{layout[1]}{f',{layout[1]}'.join(items)}{layout[2]}]" if items else "[]"


def _shown(forms: dict[str, Any]) -> Iterator[str | bytes]:
    """The best of the forms that an output is stored in."""
    if kind := next((kind for kind in _IMAGE_TYPES if kind in forms), None):
        try:
            yield base64.b64decode("".join(forms[kind]))
        except ValueError:
            yield b""
        return
    kind = next((kind for kind in _TEXT_TYPES if kind in forms), None)
    if kind:
        yield from _output(json.dumps(forms[kind]) if kind.endswith("json") else "".join(forms[kind]))
    if unshown := [each for each in forms if not each.startswith("text/") and each != kind]:
        yield f"[Not shown: {', '.join(unshown)}]"


def _output(text: str) -> list[str]:
    return _split(head_and_tail(printable(text), _OUTPUT_BYTES))


def _split(text: str) -> list[str]:
    return [line.removesuffix("\n") for line in _LINE.findall(text)]
