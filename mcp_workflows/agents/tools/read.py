"""The read tool: numbered lines, a page at a time, in bounded memory whatever the file's size."""

import io
import os

from mcp_workflows.agents.tools.files import SNIFF_BYTES, missing, open_regular, version
from mcp_workflows.agents.tools.tool import PAGE_CHARS, Context, Parameter, Tool, off_loop
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import counted
from mcp_workflows.workspace.paths import readable

_PAGE_LINES = 2000
_LINE_CHARS = 2000
_CHUNK_CHARS = 2**20


def _read(context: Context, path: str, offset: int = 1, limit: int = 0, column: int = 0) -> str:
    if min(offset, limit, column) < 0:
        raise Refusal("offset, limit and column cannot be negative.")
    target = readable(context.scope, path)
    if not target.exists():
        raise missing(target, path, context.scope)
    with open_regular(target) as file:
        status = os.fstat(file.fileno())
        if b"\0" in file.read(SNIFF_BYTES):
            raise Refusal(
                f"{path} is not UTF-8 text: it holds {counted(status.st_size, 'byte')} of binary data."
            )
        file.seek(0)
        context.seen[target] = version(status)
        # Only LF ends a line, so that the numbers agree with git's and the search tool's.
        text = io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="\n")
        offset = max(offset, 1)
        passed = 0
        while passed < offset - 1 and _skip_line(context, text):
            passed += 1
        if column > 1:
            page = _rest_of_line(context, text, offset, column)
        else:
            page = _page(context, text, offset, limit or _PAGE_LINES)
    if page or offset == 1:
        return page or "[The file is empty.]"
    raise Refusal(f"{path} has only {counted(passed, 'line')}.")


def _skip_line(context: Context, text: io.TextIOWrapper) -> bool:
    """Whether there was anything to skip."""
    skipped = False
    while chunk := text.readline(_CHUNK_CHARS):
        context.stop_if_abandoned()
        skipped = True
        if chunk.endswith("\n"):
            break
    return skipped


def _line(context: Context, text: io.TextIOWrapper, number: int, column: int, width: int) -> str | None:
    chunk = text.readline(width + len("\r\n"))
    if not chunk:
        return None
    line = chunk.removesuffix("\n").removesuffix("\r")
    if len(line) > width:
        line = f"{line[:width]} [Line cut: read on with offset={number} column={column + width}]"
        if not chunk.endswith("\n"):
            _skip_line(context, text)
    return f"{number}\t{line}"


def _page(context: Context, text: io.TextIOWrapper, offset: int, limit: int) -> str:
    lines: list[str] = []
    size = 0
    while line := _line(context, text, offset + len(lines), 1, _LINE_CHARS):
        size += len(line) + 1
        if len(lines) == limit or size > PAGE_CHARS:
            lines.append(f"[More lines follow: read on with offset={offset + len(lines)}]")
            break
        lines.append(line)
    return "\n".join(lines)


def _rest_of_line(context: Context, text: io.TextIOWrapper, number: int, column: int) -> str:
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
    "Read a text file, a page at a time. A line number and a tab are added before each line.",
    {
        "path": Parameter(str, required=True),
        "offset": Parameter(int, "First line, from 1"),
        "limit": Parameter(int, "Number of lines"),
        "column": Parameter(int, "Only to read on in a line that was cut"),
    },
    off_loop(_read),
    effect="read",
    kind="read",
)
