"""The read tool: numbered lines, a page at a time, in bounded memory whatever a text file's size.

It also shows images, PDFs and notebooks.
"""

import io
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from mcp_workflows.agents.tools import notebooks
from mcp_workflows.agents.tools.files import missing, open_regular, open_text
from mcp_workflows.agents.tools.images import Gallery, open_image
from mcp_workflows.agents.tools.pdf import read_pdf
from mcp_workflows.agents.tools.tool import (
    PAGE_CHARS,
    QUICK_THREADS,
    SLOW_THREADS,
    Context,
    Parameter,
    Tool,
    ToolAnswer,
)
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import MIB
from mcp_workflows.domain.text import counted
from mcp_workflows.workspace.access.paths import readable

LINE_CUT = " [Line cut: read on with offset="
_CUT_AT = re.compile(rf"{re.escape(LINE_CUT)}\d+ column=(\d+)\]$")
_MORE_LINES = "[More lines follow"
_PAGE_LINES = 2000
_LINE_CHARS = 2000
_CHUNK_CHARS = 2**20
# Past a page, lines are counted this far and no further.
_COUNTED_CHARS = 128 * MIB
_NOTEBOOK_BYTES = 128 * MIB


async def _read(context: Context, path: str, offset: int = 1, limit: int = 0, column: int = 0) -> ToolAnswer:
    if min(offset, limit, column) < 0:
        raise Refusal("offset, limit and column cannot be negative. To read from the start, give only path.")
    with context.for_one_call() as own:
        read = partial(_read_file, own, path, max(offset, 1), limit, column)
        # Plain text must not wait behind somebody's PDF.
        answer = await QUICK_THREADS.run(partial(read, only_text=True)) or await SLOW_THREADS.run(read)
    assert answer is not None
    return answer


def _read_file(
    context: Context, path: str, offset: int, limit: int, column: int, only_text: bool = False
) -> ToolAnswer | None:
    target = readable(context.scope, path)
    if not target.exists():
        raise missing(target, path, context.scope)
    answer = _contents(context, target, path, offset, limit, column, only_text)
    return answer and replace(answer, file=target)


def _contents(
    context: Context, target: Path, path: str, offset: int, limit: int, column: int, only_text: bool
) -> ToolAnswer | None:
    with open_regular(target) as file:
        status = os.fstat(file.fileno())
        is_pdf = file.read(5) == b"%PDF-"
        is_notebook = target.suffix.lower() == notebooks.SUFFIX and status.st_size <= _NOTEBOOK_BYTES
        text = open_text(file)
        if only_text and (is_pdf or is_notebook or text is None):
            return None
        context.seen.opened(target, status)
        if is_pdf:
            return read_pdf(context, file, path, offset, limit, column)
        if text is None:
            return _image(file, path, status.st_size)
        window = partial(_window, context, target, path, offset, limit, column)
        if not is_notebook:
            return ToolAnswer(window(text))
        whole = text.read()
    if notebook := notebooks.Notebook.parse(whole):
        return _cells(notebook, window)
    return ToolAnswer(window(io.StringIO(whole, newline="\n")))


def _image(file: io.BufferedReader, path: str, size: int) -> ToolAnswer:
    try:
        image, words = open_image(file)
    except Refusal as refusal:
        raise Refusal(
            f"{path} is not text: it holds {counted(size, 'byte')} of binary data. As an image, it {refusal}."
        ) from None
    return ToolAnswer(f"[{path}: {words}.]", (image,))


def _cells(notebook: notebooks.Notebook, window: Callable[[io.TextIOBase], str]) -> ToolAnswer:
    lines = list(notebook.lines())
    text = "".join(f"{line}\n" if isinstance(line, str) else "[Image]\n" for line in lines)
    page, gallery = window(io.StringIO(text, newline="\n")).split("\n"), Gallery()
    # Only the images on this page are opened.
    for index, shown in enumerate(page):
        number = shown.partition("\t")[0]
        if number.isdecimal() and isinstance(image := lines[int(number) - 1], bytes):
            page[index] = f"{number}\t{gallery.add(image)}"
    return ToolAnswer("\n".join(page), tuple(gallery.images))


def _window(
    context: Context, target: Path, path: str, offset: int, limit: int, column: int, text: io.TextIOBase
) -> str:
    passed = 0
    while passed < offset - 1 and _skip_line(context, text):
        passed += 1
    if column > 1:
        page = _rest_of_line(context, text, offset, column)
    else:
        page = _page(context, text, offset, limit or _PAGE_LINES)
    if page or offset == 1:
        _note_shown(context, target, page, max(column, 1), is_last=not text.read(1))
        return page or "[The file is empty.]"
    raise Refusal(f"{path} has only {counted(passed, 'line')}.")


def _note_shown(context: Context, target: Path, page: str, column: int, *, is_last: bool) -> None:
    number = 0
    for line in filter(None, page.split("\n")):
        if line.startswith(_MORE_LINES):
            return
        number, cut = int(line.partition("\t")[0]), _CUT_AT.search(line)
        context.seen.shown(target, number, column, int(cut[1]) if cut else None)
    if is_last:
        context.seen.ended(target, number)


def _skip_line(context: Context, text: io.TextIOBase) -> bool:
    """Whether there was anything to skip."""
    skipped = False
    while chunk := text.readline(_CHUNK_CHARS):
        context.stop_if_abandoned()
        skipped = True
        if chunk.endswith("\n"):
            break
    return skipped


def _line(context: Context, text: io.TextIOBase, number: int, column: int, width: int) -> str | None:
    chunk = text.readline(width + len("\r\n"))
    if not chunk:
        return None
    line = chunk.removesuffix("\n").removesuffix("\r")
    if len(line) > width:
        line = f"{line[:width]}{LINE_CUT}{number} column={column + width}]"
        if not chunk.endswith("\n"):
            _skip_line(context, text)
    return f"{number}\t{line}"


def _page(context: Context, text: io.TextIOBase, offset: int, limit: int) -> str:
    lines: list[str] = []
    size = 0
    while line := _line(context, text, offset + len(lines), 1, _LINE_CHARS):
        size += len(line) + 1
        if len(lines) == limit or size > PAGE_CHARS:
            following = offset + len(lines)
            total = _total(context, text, following)
            lines.append(f"{_MORE_LINES}, {total} in all: read on with offset={following}]")
            break
        lines.append(line)
    return "\n".join(lines)


def _total(context: Context, text: io.TextIOBase, lines: int) -> str:
    """`lines` have been read."""
    last = "\n"
    for _ in range(_COUNTED_CHARS // _CHUNK_CHARS):
        context.stop_if_abandoned()
        if not (chunk := text.read(_CHUNK_CHARS)):
            return str(lines + (last != "\n"))
        lines, last = lines + chunk.count("\n"), chunk[-1]
    return f"over {lines}"


def _rest_of_line(context: Context, text: io.TextIOBase, number: int, column: int) -> str:
    ahead = column - 1
    while ahead:
        context.stop_if_abandoned()
        chunk = text.readline(min(ahead, _CHUNK_CHARS))
        if not chunk or chunk.endswith("\n"):
            raise Refusal(f"Line {number} ends before column {column}.")
        ahead -= len(chunk)
    return _line(context, text, number, column, PAGE_CHARS) or f"{number}\t"


READ = Tool(
    "read",
    "Read a text file, notebook, image or PDF. A line number and a tab are added before each line.",
    {
        "path": Parameter(str, required=True),
        "offset": Parameter(int, "First line or PDF page, from 1"),
        "limit": Parameter(int, "Number of lines"),
        "column": Parameter(int, "Only to read on in a line that was cut"),
    },
    _read,
    effect="read",
    kind="read",
)
