"""The edit and write tools. A file's encoding, line endings, mode and undecodable bytes all survive.

Changes are made one at a time, and none is laid over a version of the file that its agent has not seen.
"""

import difflib
import json
import os
import re
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from mcp_workflows.agents.tools import notebooks
from mcp_workflows.agents.tools.files import (
    encoding_of,
    is_binary,
    missing,
    open_regular,
    replace_file,
)
from mcp_workflows.agents.tools.read import LINE_CUT
from mcp_workflows.agents.tools.tool import Context, Parameter, Threads, Tool, off_loop
from mcp_workflows.domain.backend import ToolEffect
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import MIB
from mcp_workflows.domain.text import counted, well_formed
from mcp_workflows.workspace.access.paths import scratch_folders, within, writable

_FILE_BYTES = 32 * MIB
_HINT_LINES = 12
_HINT_CANDIDATES = 5000
_HINT_STARTS = 100
_NUMBERED = re.compile(r"\s*\d+\t")
_UNDECODABLE = re.compile("[\ud800-\udfff]")
_ONE_CHANGE_AT_A_TIME = threading.Lock()
_WRITING = Threads(1)


@dataclass(frozen=True)
class _TextFile:
    """Text that encodes back to the very same bytes. A surrogate stands for what could not be decoded."""

    text: str = ""
    status: os.stat_result | None = None
    mark: bytes = b""
    encoding: str = "utf-8"

    @classmethod
    def load(cls, target: Path, path: str) -> "_TextFile":
        with open_regular(target) as file:
            status, data = os.fstat(file.fileno()), file.read(_FILE_BYTES + 1)
        if len(data) > _FILE_BYTES or is_binary(data) or data.startswith(b"%PDF-"):
            raise Refusal(f"{path} is binary or over {_FILE_BYTES // MIB} MiB. Change it with a command.")
        mark, encoding = encoding_of(data)
        try:
            return cls(data[len(mark) :].decode(encoding, _keeping(encoding)), status, mark, encoding)
        except UnicodeDecodeError:
            raise Refusal(f"{path} is damaged {encoding.upper()}. Change it with a command.") from None

    def encoded(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding, _keeping(self.encoding))


def _keeping(encoding: str) -> str:
    return "surrogateescape" if encoding == "utf-8" else "surrogatepass"


@dataclass(frozen=True)
class _Change:
    target: Path
    old: _TextFile
    text: str
    answer: str
    # Whether the agent gave all of the text, as against a part.
    is_whole: bool


def _edit(context: Context, path: str, old_text: str, new_text: str, replace_all: bool = False) -> _Change:
    target = writable(context.scope, path)
    old_text, new_text = old_text.replace("\r\n", "\n"), well_formed(new_text).replace("\r\n", "\n")
    if not old_text:
        raise Refusal("old_text is empty. To create a file, use write.")
    if old_text == new_text:
        raise Refusal("old_text and new_text are the same, so nothing would change.")
    if not target.exists():
        raise missing(target, path, context.scope)
    file = _TextFile.load(target, path)
    old_text, new_text = context.secrets.unmask(old_text, file.text), _unmasked(context, new_text, file, path)
    if not new_text.isascii() and _is_in_unknown_encoding(file.text):
        raise Refusal(f"{path} is not UTF-8, so new_text can hold only ASCII. Use an escape, or a command.")
    pattern = re.compile(r"\r?\n".join(map(re.escape, old_text.split("\n"))))
    notebook = notebooks.Notebook.parse(file.text) if _is_notebook(target) else None
    # Text that is in none of a notebook's cells may be meant for its JSON.
    in_cells = notebook and (any(map(pattern.search, notebook.sources)) or not pattern.search(file.text))
    texts = notebook.sources if notebook and in_cells else [file.text]
    occurrences = [(index, start) for index, text in enumerate(texts) for start in _first_two(pattern, text)][
        :2
    ]
    if not occurrences:
        *shown, sought = map(context.secrets.mask, (*texts, old_text))
        raise Refusal(f"old_text is not in {path}. {_hint(shown, sought, numbered=not in_cells)}")
    unit = "cell" if in_cells else "line"
    numbers = [index + 1 if in_cells else file.text.count("\n", 0, start) + 1 for index, start in occurrences]
    if len(occurrences) > 1 and not replace_all:
        raise Refusal(
            f"old_text is in {path} more than once, first at {unit}s {numbers[0]} and {numbers[1]}. "
            "Include more of the text around it, or set replace_all."
        )

    def replacement(hit: re.Match[str]) -> str:
        # In Shift-JIS, GBK and Big5, a character's second byte can look like a letter or a backslash.
        follows_unknown = hit.start() and _UNDECODABLE.match(hit.string, hit.start() - 1)
        if follows_unknown and old_text[0] >= "@" and old_text[0] != new_text[:1]:
            raise Refusal(f"{path} is not UTF-8, and old_text may begin inside a character. Use a command.")
        return _with_endings(new_text, hit[0], _ending(hit.string, hit.start()))

    changed, counts = zip(*(pattern.subn(replacement, text) for text in texts), strict=True)
    text = notebook.with_sources(list(changed)) if notebook and in_cells else changed[0]
    if notebook:
        _require_json(text, path)
    answer = f"Edited {path}: {counted(sum(counts), 'replacement')}, from {unit} {numbers[0]}."
    return _Change(target, file, text, answer, is_whole=False)


def _write(context: Context, path: str, content: str) -> _Change:
    target = writable(context.scope, path)
    content = well_formed(content)
    file = _TextFile.load(target, path) if target.exists() else _TextFile()
    if _UNDECODABLE.search(file.text):
        raise Refusal(
            f"{path} has bytes that are not {file.encoding.upper()}, which write would lose. Use edit."
        )
    if file.status and LINE_CUT in content and LINE_CUT not in file.text:
        raise Refusal("content has a line that read had cut, so the rest of it would be lost. Use edit.")
    if _is_notebook(target):
        _require_json(content, path)
    content, shown = _unmasked(context, content, file, path), context.secrets.mask(file.text)
    # A line that the new text keeps is not lost, so it counts as seen.
    context.seen.note(context.secrets.mask(content))
    if file.status and (why := context.seen.why_not_replace(target, file.status, shown, context.scope.roots)):
        raise Refusal(f"{path} {why}")
    if any(secret in file.text and secret not in content for secret in context.secrets.masks):
        raise Refusal(f"{path} holds a masked secret, which write would lose. Use edit.")
    # The read tool shows neither a byte order mark nor a CR, so the agent could not have kept them.
    if "\r\n" not in content:
        content = _with_endings(content, file.text, _ending(file.text, 0))
    content = content.removeprefix("\ufeff") if file.mark else content
    return _Change(
        target, file, content, f"{'Replaced' if file.status else 'Created'} {path}.", is_whole=True
    )


def _unmasked(context: Context, text: str, file: _TextFile, path: str) -> str:
    """A mask that the agent copied from this file stands for its value. No other mask may be written."""
    text = context.secrets.unmask(text, file.text)
    if labels := [label for label in context.secrets.labels_in(text) if label not in file.text]:
        raise Refusal(
            f"{labels[0]} only stands for a secret, so it cannot be written to {path}. "
            "Edit the text around it, or have the code read the value from where it is kept."
        )
    return text


def _effect(plan: Callable[..., _Change], context: Context, /, **arguments: Any) -> ToolEffect:
    scope, target = context.scope, plan(context, **arguments).target
    return "edit" if within(target, (*scope.roots, *scratch_folders(scope))) else "outside"


async def _carry_out(plan: Callable[..., _Change], context: Context, /, **arguments: Any) -> str:
    def change() -> str:
        # Planned again, as another agent may have changed the file since the check.
        with _ONE_CHANGE_AT_A_TIME:
            change = plan(context, **arguments)
            replace_file(change.target, change.old.encoded(change.text), change.old.status)
            if change.is_whole:
                context.seen.wrote(change.target)
            elif change.old.status:
                context.seen.edited(change.target, change.old.status)
        return change.answer

    # A cancelled call waits for this, so that no file changes after its call has ended.
    return await anyio.to_thread.run_sync(change, limiter=_WRITING.limiter)


def _is_notebook(target: Path) -> bool:
    return target.suffix.lower() == notebooks.SUFFIX


def _require_json(text: str, path: str) -> None:
    try:
        json.loads(text)
    except ValueError:
        raise Refusal(
            f"{path} would not be a notebook any more. On disk it is JSON. To change a cell, edit its text."
        ) from None


def _is_in_unknown_encoding(text: str) -> bool:
    """Such as Latin-1, as against UTF-8 with a stray byte."""
    rest, undecodable = _UNDECODABLE.subn("", text)
    return undecodable > len(rest) - len(rest.encode("ascii", "ignore"))


def _first_two(pattern: re.Pattern[str], text: str) -> list[int]:
    if not (first := pattern.search(text)):
        return []
    # Past the line break that the first match may start with, so that CRLF does not count twice.
    second = pattern.search(text, first.start() + 1 + first[0].startswith("\r\n"))
    return [first.start(), second.start()] if second else [first.start()]


def _ending(text: str, position: int) -> str:
    """How the line at `position` ends, or the one before it if it is the last and has no ending."""
    end = text.find("\n", position)
    end = text.rfind("\n") if end < 0 else end
    return "\r\n" if end > 0 and text[end - 1] == "\r" else "\n"


def _with_endings(new: str, old: str, usual: str) -> str:
    """In a file with mixed line endings, each line that stays keeps its own."""
    if old.count("\r\n") in (0, old.count("\n")):
        return new.replace("\n", usual)
    endings: defaultdict[str, deque[str]] = defaultdict(deque)
    for line in old.split("\n")[:-1]:
        endings[line.removesuffix("\r")].append("\r\n" if line.endswith("\r") else "\n")
    *lines, last = new.split("\n")
    return "".join(line + (endings[line].popleft() if endings[line] else usual) for line in lines) + last


def _hint(texts: list[str], old_text: str, *, numbered: bool) -> str:
    wanted = old_text.strip("\n").split("\n")
    text = "\n".join(texts)
    if all(map(_NUMBERED.match, wanted)):
        return "Leave out the line numbers that read puts before each line."
    if "\ufffd" in old_text and _UNDECODABLE.search(text):
        return "\ufffd stands for bytes that are not UTF-8. Edit the text on either side of it."
    lines = text.replace("\r\n", "\n").split("\n")
    start = _nearest(_bare(lines), _bare(wanted))
    if start is None:
        return "Read the file again and copy the text exactly."
    nearest = lines[start : start + len(wanted)]
    # In a long text, show the part where the two first differ.
    same = next((n for n, (a, b) in enumerate(zip(nearest, wanted, strict=False)) if a != b), 0)
    skipped = max(same - _HINT_LINES // 2, 0)
    shown = enumerate(nearest[skipped : skipped + _HINT_LINES], start + skipped + 1)
    return "It must match exactly, white space included. The nearest text is:\n" + "\n".join(
        f"{number}\t" * numbered + line[:500] for number, line in shown
    )


def _bare(lines: list[str]) -> list[str]:
    return [line.strip()[:200] for line in lines]


def _nearest(lines: list[str], wanted: list[str]) -> int | None:
    """Where the wanted lines most likely start. Each line votes, as any one of them may occur many times."""
    occurrences = defaultdict(list)
    for number, line in enumerate(lines):
        occurrences[line].append(number)
    alike = {line: [line] for line in wanted if line and line in occurrences}
    for line in sorted(sorted(set(wanted) - occurrences.keys()), key=len)[-3:]:
        alike[line] = difflib.get_close_matches(line, list(occurrences)[:_HINT_CANDIDATES], n=3)
    votes = Counter[int]()
    for offset, line in enumerate(wanted):
        for other in alike.get(line, ()):
            votes.update(max(number - offset, 0) for number in occurrences[other][:_HINT_CANDIDATES])

    def likeness(start: int) -> float:
        pairs = list(zip(lines[start : start + len(wanted)], wanted, strict=False))[: 5 * _HINT_LINES]
        return sum(a == b or difflib.SequenceMatcher(None, a, b).ratio() for a, b in pairs)

    return max((start for start, _ in votes.most_common(_HINT_STARTS)), key=likeness, default=None)


EDIT = Tool(
    "edit",
    "Replace exact text in a file. old_text must occur once, unless replace_all is set.",
    {
        "path": Parameter(str, required=True),
        "old_text": Parameter(str, required=True),
        "new_text": Parameter(str, required=True),
        "replace_all": Parameter(bool),
    },
    partial(_carry_out, _edit),
    effect="edit",
    kind="edit",
    check=off_loop(partial(_effect, _edit)),
)

WRITE = Tool(
    "write",
    "Create a file, with its folders, or replace all of one. To change a part, use edit.",
    {"path": Parameter(str, required=True), "content": Parameter(str, required=True)},
    partial(_carry_out, _write),
    effect="edit",
    kind="edit",
    check=off_loop(partial(_effect, _write)),
)
