"""The edit and write tools. Line endings, a BOM, the mode and bytes that are not UTF-8 all survive.

Changes are made one at a time, and none is laid over a version of the file that its agent has not seen.
"""

import difflib
import os
import re
import threading
from functools import partial
from pathlib import Path

from mcp_workflows.agents.tools.files import SNIFF_BYTES, missing, open_regular, replace_file, version
from mcp_workflows.agents.tools.tool import Context, Parameter, Tool, off_loop
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import MIB
from mcp_workflows.domain.text import counted, well_formed
from mcp_workflows.workspace.paths import writable

_BOM = "\ufeff"
_FILE_BYTES = 32 * MIB
_HINT_LINES = 12
_HINT_CANDIDATES = 5000
_NUMBERED = re.compile(r"\s*\d+\t")
_ONE_CHANGE_AT_A_TIME = threading.Lock()


def _edit(
    context: Context,
    path: str,
    old_text: str,
    new_text: str,
    replace_all: bool = False,
    *,
    for_real: bool = True,
) -> str:
    target = writable(context.scope, path)
    old_text, new_text = old_text.replace("\r\n", "\n"), well_formed(new_text).replace("\r\n", "\n")
    if not old_text:
        raise Refusal("old_text is empty. To create a file, use write.")
    if old_text == new_text:
        raise Refusal("old_text and new_text are the same, so nothing would change.")
    pattern = re.compile(r"\r?\n".join(map(re.escape, old_text.split("\n"))))
    with _ONE_CHANGE_AT_A_TIME:
        if not target.exists():
            raise missing(target, path, context.scope)
        text, status = _load(target, _FILE_BYTES + 1)
        if status.st_size > _FILE_BYTES or "\0" in text[:SNIFF_BYTES]:
            raise Refusal(f"{path} is binary or over {_FILE_BYTES // MIB} MiB, so edit cannot change it.")
        first = pattern.search(text)
        if not first:
            raise Refusal(f"old_text is not in {path}. {_hint(text, old_text)}")
        # Past the line break that the first match may start with, so that CRLF does not count twice.
        second = pattern.search(text, first.start() + 1 + first[0].startswith("\r\n"))
        if second and not replace_all:
            lines = " and ".join(str(_line_at(text, match.start())) for match in (first, second))
            raise Refusal(
                f"old_text is in {path} more than once, first at lines {lines}. "
                "Include more of the text around it, or set replace_all."
            )
        if not for_real:
            return ""
        changed, count = pattern.subn(lambda hit: new_text.replace("\n", _ending(text, hit.start())), text)
        was_current = context.seen.get(target) == version(status)
        _store(context, target, changed, status)
        if was_current:
            context.seen[target] = version(target.stat())
    return f"Edited {path}: {counted(count, 'replacement')}, from line {_line_at(text, first.start())}."


def _write(context: Context, path: str, content: str, *, for_real: bool = True) -> str:
    target = writable(context.scope, path)
    content = well_formed(content)
    with _ONE_CHANGE_AT_A_TIME:
        old, status = _load(target, MIB) if target.exists() else ("", None)
        if status and context.seen.get(target, version(status)) != version(status):
            raise Refusal(f"{path} has changed since you read it. Read it again first, or use edit.")
        if not for_real:
            return ""
        # The read tool shows neither a BOM nor a CR, so the agent could not have kept them.
        if "\r\n" not in content:
            content = content.replace("\n", _ending(old, 0))
        if old.startswith(_BOM):
            content = _BOM + content.removeprefix(_BOM)
        _store(context, target, content, status)
        context.seen[target] = version(target.stat())
    return f"{'Replaced' if status else 'Created'} {path}."


def _load(target: Path, most: int) -> tuple[str, os.stat_result]:
    with open_regular(target) as file:
        status = os.fstat(file.fileno())
        return file.read(most).decode(errors="surrogateescape"), status


def _store(context: Context, target: Path, text: str, old: os.stat_result | None) -> None:
    context.stop_if_abandoned()
    replace_file(target, text.encode(errors="surrogateescape"), old)


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _ending(text: str, position: int) -> str:
    """How the line at `position` ends, or the one before it if it is the last and has no ending."""
    end = text.find("\n", position)
    end = text.rfind("\n") if end < 0 else end
    return "\r\n" if end > 0 and text[end - 1] == "\r" else "\n"


def _hint(text: str, old_text: str) -> str:
    wanted = old_text.strip("\n").split("\n")
    if all(map(_NUMBERED.match, wanted)):
        return "Leave out the line numbers that read puts before each line."
    lines = text.removeprefix(_BOM).replace("\r\n", "\n").split("\n")
    bare = [line.strip()[:200] for line in lines]
    # The longest line says the most about where the text was meant to be.
    anchor = max(wanted, key=lambda line: len(line.strip()))
    key = anchor.strip()[:200]
    close = [key] if key in bare else difflib.get_close_matches(key, bare[:_HINT_CANDIDATES], n=1)
    if not close:
        return "Read the file again and copy the text exactly."
    start = max(bare.index(close[0]) - wanted.index(anchor), 0)
    nearest = lines[start : start + len(wanted)]
    # In a long text, show the part where the two first differ.
    same = next((n for n, (a, b) in enumerate(zip(nearest, wanted, strict=False)) if a != b), 0)
    skipped = max(same - _HINT_LINES // 2, 0)
    shown = enumerate(nearest[skipped : skipped + _HINT_LINES], start + skipped + 1)
    return "It must match exactly, white space included. The nearest text is:\n" + "\n".join(
        f"{number}\t{line[:500]}" for number, line in shown
    )


EDIT = Tool(
    "edit",
    "Replace exact text in a file. old_text must occur once, unless replace_all is set.",
    {
        "path": Parameter(str, required=True),
        "old_text": Parameter(str, required=True),
        "new_text": Parameter(str, required=True),
        "replace_all": Parameter(bool),
    },
    off_loop(_edit),
    effect="edit",
    kind="edit",
    check=off_loop(partial(_edit, for_real=False)),
)

WRITE = Tool(
    "write",
    "Create a file, with its folders, or replace all of one. To change a part, use edit.",
    {"path": Parameter(str, required=True), "content": Parameter(str, required=True)},
    off_loop(_write),
    effect="edit",
    kind="edit",
    check=off_loop(partial(_write, for_real=False)),
)
