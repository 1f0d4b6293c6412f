"""The list and search tools. Their answers hold no times or sizes, so they change only with the files.

Both work in short steps on a few threads of their own, so a large search holds up neither a small one
nor any other tool. The `regex` package matches without the GIL and under a deadline.
"""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import regex

from mcp_workflows.agents.tools.files import open_regular, open_text
from mcp_workflows.agents.tools.ripgrep import TOKEN, Sieve
from mcp_workflows.agents.tools.tool import PAGE_CHARS, Context, Parameter, Threads, Tool
from mcp_workflows.agents.tools.walk import Found, walk
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import MIB

MATCH_SECONDS = 2.0
# A larger file is searched in parts, each of whole lines.
PART_CHARS = 16 * MIB
# More at once would only contend for the GIL, and slow the event loop down.
_THREADS = Threads(2)
_STEP_SECONDS = 0.05
_FIRST_BATCH = 256
_LARGEST_BATCH = 2048
_LISTED = 500
_HITS = 200
_LINE_CHARS = 300
_MAX_CONTEXT = 30
# Compiling unrolls counted repeats, with no deadline.
_MAX_REPEATS = 20_000
_IGNORED_HINT = " Files that git ignores were left out; ignored=true includes them."
ONE_LINE_HINT = r" A match lies within one line, unless the pattern has \n or starts with (?s)."


class _Page:
    """The results from `offset` on, as many as fit in one answer."""

    def __init__(self, offset: int, most: int) -> None:
        if offset < 0:
            raise Refusal("offset cannot be negative.")
        self._offset = self._to_skip = offset
        self._most, self._size = most, 0
        self._lines: list[str] = []
        self.is_full = False

    def add(self, results: Iterable[str]) -> None:
        for result in results:
            if self._to_skip:
                self._to_skip -= 1
                continue
            self._size += len(result) + 1
            if len(self._lines) == self._most or (self._lines and self._size > PAGE_CHARS):
                offset = self._offset + len(self._lines)
                self._lines.append(f"[More follow: narrow the call, or repeat it with offset={offset}]")
                self.is_full = True
                return
            self._lines.append(result)

    def text(self, nothing: str) -> str:
        return (
            "\n".join(self._lines)
            or f"[{f'Nothing past offset {self._offset}.' if self._offset else nothing}]"
        )


class _Batches:
    """A walk, taken in steps. They start small, as a page is often full long before its end."""

    def __init__(self, folders: Iterator[list[Found]]) -> None:
        self._folders = folders
        self._size = _FIRST_BATCH
        self._ended = False

    def __aiter__(self) -> "_Batches":
        return self

    async def __anext__(self) -> list[Found]:
        if self._ended:
            raise StopAsyncIteration
        return await _THREADS.run(self._step)

    def _step(self) -> list[Found]:
        batch: list[Found] = []
        deadline = time.thread_time() + _STEP_SECONDS
        for count, files in enumerate(self._folders, 1):
            batch += files
            if len(batch) >= self._size or (count % 64 == 0 and time.thread_time() > deadline):
                self._size = min(self._size * 2, _LARGEST_BATCH)
                return batch
        self._ended = True
        return batch


async def _list(
    context: Context, path: str = ".", glob: str = "", depth: int = 0, ignored: bool = False, offset: int = 0
) -> str:
    page = _Page(offset, _LISTED)
    async for batch in _Batches(walk(context, path, glob, ignored=ignored, depth=depth)):
        page.add(shown for shown, _ in batch)
        if page.is_full:
            break
    return page.text("No files." + _IGNORED_HINT * (not ignored))


async def _search(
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
    page = _Page(offset, _LISTED if files_only else _HITS)
    compiled = await _THREADS.run(partial(_compile, pattern))
    spans_lines, crosses_lines = _about_lines(compiled)
    query = _Query(compiled, spans_lines, min(max(context_lines, 0), _MAX_CONTEXT), files_only)
    sieve = await _THREADS.run(partial(Sieve, compiled, spans_lines=spans_lines))

    def search_some(files: list[Found]) -> None:
        deadline = time.monotonic() + _STEP_SECONDS
        while files and not page.is_full and time.monotonic() < deadline:
            page.add(query.results(own, *files.pop()))

    with context.for_one_call() as own:
        async for batch in _Batches(walk(context, path, glob, ignored=ignored)):
            files = (await sieve.sift(batch))[::-1]
            while files and not page.is_full:
                await _THREADS.run(partial(search_some, files))
            if page.is_full:
                break
    return page.text("No matches." + _IGNORED_HINT * (not ignored) + ONE_LINE_HINT * crosses_lines)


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


def _about_lines(pattern: "regex.Pattern[str]") -> tuple[bool, bool]:
    """Whether it asks for a line break, and else whether its author may have expected it to match one."""
    atoms = [token[0] for token in TOKEN.finditer(pattern.pattern) if token.lastgroup == "one"]
    asks = r"(?!\[\^)(?:\\.|[^\\])*?(?:\\n|\n|\\x0[aA])|\[(?:\\s\\S|\\S\\s|\\w\\W|\\W\\w|\\d\\D|\\D\\d)\]"
    if (
        pattern.flags & regex.DOTALL
        or regex.search(r"(?<!\\)(?:\\R|\(\?[a-z]*s[a-z]*:)", pattern.pattern)
        or any(regex.match(asks, atom) for atom in atoms)
    ):
        return True, False
    return False, any(regex.search(r"^\[\^|\\[sWD]", atom) for atom in atoms)


@dataclass(frozen=True)
class _Hit:
    # The indexes of its first and last lines, and where it starts in the first.
    first: int
    last: int
    column: int


@dataclass(frozen=True)
class _Query:
    pattern: "regex.Pattern[str]"
    spans_lines: bool
    around: int
    files_only: bool

    def results(self, context: Context, shown: str, path: str) -> Iterator[str]:
        try:
            with open_regular(Path(path)) as file:
                lines_before = 0
                text = open_text(file)
                while text and (part := text.read(PART_CHARS)):
                    context.stop_if_abandoned()
                    is_cut = len(part) == PART_CHARS
                    part = (part + text.readline(PART_CHARS) if is_cut else part).replace("\r\n", "\n")
                    # Before the search, as an excerpt could show a secret in part.
                    part = context.secrets.mask(part)
                    hits = self._hits(context, part)
                    if not self.files_only:
                        yield from self._excerpts(shown, part, hits, lines_before)
                    elif next(hits, None):
                        yield shown
                        return
                    lines_before += part.count("\n") if is_cut else 0
        except TimeoutError:
            raise Refusal(f"The pattern took too long on {shown}. Avoid nested or leading repeats.") from None
        except (Refusal, OSError) as error:
            context.stop_if_abandoned()
            yield f"[{shown} was not searched: {getattr(error, 'strerror', error)}]"

    def _hits(self, context: Context, text: str) -> Iterator[_Hit]:
        """One scan of the text is far faster than one a line."""
        find = partial(
            self.pattern.search, text, concurrent=True, timeout=MATCH_SECONDS * (1 + len(text) / (4 * MIB))
        )
        position = index = 0
        while position < len(text) and (match := find(position)):
            context.stop_if_abandoned()
            start = text.rfind("\n", 0, match.start()) + 1
            if start == len(text):
                return
            end = text.find("\n", start)
            end = len(text) if end < 0 else end
            index += text.count("\n", position, start)
            if self.spans_lines:
                last = index + text.count("\n", start, max(match.end() - 1, start))
                yield _Hit(index, last, match.start() - start)
                # Another match may start in the last line of this one.
                if last > index:
                    end, index = text.rfind("\n", 0, match.end() - 1), last - 1
            # A match that runs past the line's end counts only if the line matches alone.
            elif match.end() <= end or find(start, end):
                yield _Hit(index, index, match.start() - start)
            position, index = end + 1, index + 1

    def _excerpts(self, name: str, text: str, hits: Iterator[_Hit], lines_before: int) -> Iterator[str]:
        """One text for each hit, as grep writes it. No line is shown twice."""
        following = next(hits, None)
        lines = text.removesuffix("\n").split("\n") if following else []
        unshown = 0
        while hit := following:
            following = next(hits, None)
            first = max(hit.first - self.around, unshown)
            unshown = min(hit.last + self.around + 1, following.first if following else len(lines))
            shown = (
                f"{name}:{lines_before + at + 1}:{_clip(lines[at], hit.column * (at == hit.first))}"
                if hit.first <= at <= hit.last
                else f"{lines_before + at + 1}-{_clip(lines[at], 0)}"
                for at in range(first, unshown)
            )
            most = 2 * _MAX_CONTEXT + 1
            cut = f"\n[The match goes on to line {lines_before + hit.last + 1}.]" * (hit.last >= first + most)
            yield "\n".join(islice(shown, most)) + cut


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
    _list,
    effect="read",
    kind="search",
)

SEARCH = Tool(
    "search",
    "Find the lines that match a regex, in a file or below a folder. Gives path:line:text.",
    {
        "pattern": Parameter(str, r"(?i) ignores case; \n spans lines", required=True),
        "path": Parameter(str),
        "context_lines": Parameter(int),
        "files_only": Parameter(bool),
        **_COMMON,
    },
    _search,
    effect="read",
    kind="search",
)
