"""The list and search tools. Their answers hold no times or sizes, so they change only with the files.

The `regex` package matches without the GIL and under a deadline, so no pattern can stall the server.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

import regex

from mcp_workflows.agents.tools.files import SNIFF_BYTES, open_regular
from mcp_workflows.agents.tools.tool import PAGE_CHARS, SLOW_THREADS, Context, Parameter, Tool, off_loop
from mcp_workflows.agents.tools.walk import Found, walk
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import MIB

MATCH_SECONDS = 2.0
_LISTED = 500
_HITS = 200
_FILE_BYTES = 32 * MIB
_LINE_CHARS = 300
_MAX_CONTEXT = 30
# Compiling unrolls counted repeats, with no deadline.
_MAX_REPEATS = 20_000
_IGNORED_HINT = " Files that git ignores were left out; ignored=true includes them."


def _page(results: Iterable[str], offset: int, most: int, nothing: str) -> str:
    if offset < 0:
        raise Refusal("offset cannot be negative.")
    page: list[str] = []
    size = 0
    for result in islice(results, offset, None):
        size += len(result) + 1
        if len(page) == most or size > PAGE_CHARS:
            page.append(f"[More follow: narrow the call, or repeat it with offset={offset + len(page)}]")
            break
        page.append(result)
    return "\n".join(page) or (f"[Nothing past offset {offset}.]" if offset else f"[{nothing}]")


def _list(
    context: Context, path: str = ".", glob: str = "", depth: int = 0, ignored: bool = False, offset: int = 0
) -> str:
    names = (found.shown for found in walk(context, path, glob, ignored=ignored, depth=depth))
    return _page(names, offset, _LISTED, "No files." + _IGNORED_HINT * (not ignored))


def _search(
    context: Context,
    /,
    pattern: str,
    path: str = ".",
    glob: str = "",
    context_lines: int = 0,
    files_only: bool = False,
    ignored: bool = False,
    offset: int = 0,
) -> str:
    compiled = _compile(pattern)
    around = min(max(context_lines, 0), _MAX_CONTEXT)

    def results() -> Iterator[str]:
        for found in walk(context, path, glob, ignored=ignored):
            context.stop_if_abandoned()
            try:
                text = _text(found)
            except (Refusal, OSError) as error:
                yield f"[{found.shown} was not searched: {getattr(error, 'strerror', error)}]"
                continue
            try:
                hits = _hits(context, compiled, text)
                if files_only:
                    yield from (found.shown for _ in islice(hits, 1))
                else:
                    yield from _excerpts(found.shown, text, hits, around)
            except TimeoutError:
                raise Refusal(
                    f"The pattern took too long on {found.shown}. Avoid nested or leading repeats."
                ) from None

    nothing = "No matches." + _IGNORED_HINT * (not ignored)
    return _page(results(), offset, _LISTED if files_only else _HITS, nothing)


def _compile(pattern: str) -> "regex.Pattern[str]":
    if (
        math.prod(max(int(count), 1) for count in regex.findall(r"(?<!\\[xu]?)\{(\d+)", pattern))
        > _MAX_REPEATS
    ):
        raise Refusal("The pattern's repeat counts are too large. Use + or * for some of them.")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except regex.error as error:
        raise Refusal(f"Bad regex: {error}. Put a backslash before a literal ( [ {{ . * + or ?.") from None


def _text(found: Found) -> str:
    """Empty for a binary file."""
    with open_regular(found.path) as file:
        data = file.read(SNIFF_BYTES)
        if b"\0" in data:
            return ""
        if len(data) == SNIFF_BYTES:
            data += file.read(_FILE_BYTES)
    if len(data) > _FILE_BYTES:
        raise Refusal(f"it is over {_FILE_BYTES // MIB} MiB. Use read or a command.")
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _hits(context: Context, pattern: "regex.Pattern[str]", text: str) -> Iterator[tuple[int, int]]:
    """The index of each line that matches, and where in it. One scan is far faster than one a line."""
    seconds = MATCH_SECONDS * (1 + len(text) / (4 * MIB))
    position = index = 0
    while position < len(text) and (
        match := pattern.search(text, position, concurrent=True, timeout=seconds)
    ):
        context.stop_if_abandoned()
        start = text.rfind("\n", 0, match.start()) + 1
        if start == len(text):
            return
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        index += text.count("\n", position, start)
        # A match that runs past the line's end counts only if the line matches alone.
        if match.end() <= end or pattern.search(text, start, end, concurrent=True, timeout=seconds):
            yield index, match.start() - start
        position, index = end + 1, index + 1


def _excerpts(name: str, text: str, hits: Iterator[tuple[int, int]], around: int) -> Iterator[str]:
    """One text for each hit, as grep writes it. No line is shown twice."""
    hit = next(hits, None)
    lines = text.removesuffix("\n").split("\n") if hit else []
    unshown = 0
    while hit:
        (index, column), hit = hit, next(hits, None)
        first, unshown = max(index - around, unshown), min(index + around + 1, hit[0] if hit else len(lines))
        yield "\n".join(
            f"{name}:{at + 1}:{_clip(lines[at], column)}"
            if at == index
            else f"{at + 1}-{_clip(lines[at], 0)}"
            for at in range(first, unshown)
        )


def _clip(line: str, column: int) -> str:
    if len(line) <= _LINE_CHARS:
        return line
    start = max(column - _LINE_CHARS // 3, 0)
    return f"{line[start : start + _LINE_CHARS]} [cut from column {start + 1}; read gives the whole line]"


_COMMON = {
    "glob": Parameter(str, "Such as *.py, src/**/*.{js,ts} or !*.md"),
    "ignored": Parameter(bool, "Include files that git ignores"),
    "offset": Parameter(int, "Results to skip"),
}

LIST = Tool(
    "list",
    "List the files below a folder (default: the working directory).",
    {"path": Parameter(str), "depth": Parameter(int, "1 for only its own files and folders"), **_COMMON},
    off_loop(_list, SLOW_THREADS),
    effect="read",
    kind="search",
)

SEARCH = Tool(
    "search",
    "Find the lines that match a regex, in a file or below a folder. Gives path:line:text.",
    {
        "pattern": Parameter(str, "Start with (?i) to ignore case", required=True),
        "path": Parameter(str),
        "context_lines": Parameter(int),
        "files_only": Parameter(bool),
        **_COMMON,
    },
    off_loop(_search, SLOW_THREADS),
    effect="read",
    kind="search",
)
