"""Changes as plain text: in a status, as a diff, and in the view of one call."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.text import one_line, printable
from mcp_workflows.reports.changes.files import ChangedFile, marked, size
from mcp_workflows.reports.changes.model import Branch, ChangeRow, Changes, changes_of
from mcp_workflows.reports.changes.wording import (
    GONE,
    check_text,
    cost_text,
    file_line,
    listed,
    mark_phrases,
    name_text,
    origin,
    path_text,
    review_text,
    spelled_out,
    tries_text,
    why,
)
from mcp_workflows.store.reading import CallDetail
from mcp_workflows.workspace.access.secrets import mask_keys
from mcp_workflows.workspace.git.diffs import Span, files_of, patches
from mcp_workflows.workspace.git.running import GitError

# The file tools of our own agents and of coding agents.
_WRITING_TOOLS = frozenset({"write", "edit", "multiedit", "notebookedit"})
_IN_THE_PROJECT = "For edits in the project's own folder, run `git diff` there."


def branch_lines(changes: Changes, most: int) -> Iterator[str]:
    for branch in changes.branches[:most]:
        yield _branch_line(branch)
        if branch.check:
            yield f"  The check `{one_line(branch.check, 200)}` {check_text(branch)}"
        else:
            yield "  No check has run on it."
        yield from (f"  ! {phrase}" for phrase in mark_phrases(branch.files or (), most))
        yield printable(f"  {branch.advice} {branch.command}".rstrip())
    if changes.command:
        yield printable(f"{changes.advice} {changes.command}")


def _branch_line(branch: Branch) -> str:
    extent = GONE if branch.files is None else size(branch.files)
    return f"Branch {one_line(branch.name, 200)}, from {origin(branch)}: {extent}."


def change_lines(changes: Changes, most: int) -> Iterator[str]:
    rows = changes.urgent_first
    for row in rows[: most * 2]:
        yield _row_line(row)
        yield from (f"  ! {phrase}" for phrase in mark_phrases(row.files or (), most))
        if reason := why(row, 60 * min(most, 10)):
            yield f"  {reason}"
        if reason := review_text(row, 40 * min(most, 10)):
            yield f"  reviewer: {reason}"
    if len(rows) > most * 2:
        yield f"… and {len(rows) - most * 2:,} more. In all: {changes.tally}."


def _row_line(row: ChangeRow) -> str:
    facts = [
        tries_text(row),
        row.gate and f"gate {row.gate}",
        row.review and f"review {row.review}",
        size(row.files) if row.files else "",
        cost_text(row),
    ]
    told = ", ".join(fact for fact in facts if fact)
    return f"{name_text(row.name)}: {row.status}" + (f" ({told})" if told else "")


def file_patches(span: Span, files: Sequence[ChangedFile]) -> list[tuple[ChangedFile, str]]:
    """Each file with its patch, safe for a terminal. Raises `GitError`."""
    return [(file, spelled_out(mask_keys(patch))) for file, patch in zip(files, patches(span), strict=True)]


def diff_text(state: RunState, call: CallState | None) -> str:
    """The diff of the run's branches, or of each change if it has none, or of one call's change as it left
    it.
    """
    changes = changes_of(state)
    if call:
        return _call_diff(state, call, changes.of_call(call))
    parts = [_diff(_branch_line(branch), branch.span, branch.files) for branch in changes.branches]
    rest = [row for row in changes.rows if row.span and (row.status != "landed" or not changes.branches)]
    if parts and rest:
        numbers = [f"{name_text(row.name)} (agent {row.last_call})" for row in rest]
        parts.insert(0, f"Not on the branch, and shown by the call's number: {listed(numbers, 20)}.")
    elif rest:
        parts = [_diff(_row_line(row), row.span, row.files) for row in rest if row.span]
    return "\n\n".join(parts) or "This run has committed no change in a worktree. " + _IN_THE_PROJECT


def _call_diff(state: RunState, call: CallState, row: ChangeRow | None) -> str:
    if row and row.span and not call.serves and not _was_changed_later(state, call):
        return _diff(_row_line(row), row.span, row.files)
    tree = state.worktrees.get(call.worktree)
    if row and call.function == "change":
        return f"{_row_line(row)}\nIt has committed no change."
    if tree is None:
        return f"Call {call.number} has not worked in a worktree. {_IN_THE_PROJECT}"
    if call.commit in ("", call.base):
        return f"Call {call.number} has committed no change."
    span = Span(tree.repository, call.base, call.commit)
    later = f" For its last state, give agent {row.last_call}." if row and not call.serves else ""
    head = f"{name_text(tree.title)}, as call {call.number} left it.{later}"
    return _diff(head, span, _files(span, row))


def _was_changed_later(state: RunState, call: CallState) -> bool:
    later = (each for each in state.calls[call.number :] if each.worktree == call.worktree and each.commit)
    return (
        call.function == "agent" and bool(call.commit) and any(each.commit != call.commit for each in later)
    )


def _files(span: Span, row: ChangeRow | None) -> tuple[ChangedFile, ...] | None:
    diffs = files_of([span]).get(span)
    return None if diffs is None else marked(diffs, *((row.check, row.item) if row else ()))


def _diff(head: str, span: Span, files: Sequence[ChangedFile] | None) -> str:
    with suppress(GitError):
        if files is not None:
            shown = (patch for _, patch in file_patches(span, files))
            return "\n".join([head, *(f"  {file_line(file)}" for file in files), "", *shown])
    return f"{head}\nThere is no diff to show, as {GONE}."


def call_file_lines(state: RunState, call: CallState, detail: CallDetail) -> list[str]:
    """What one call changed: by git in a worktree, and otherwise by its file tools."""
    tree = state.worktrees.get(call.worktree)
    if call.function == "change":
        row = changes_of(state).of_call(call)
        return list(map(file_line, (row and row.files) or ()))
    if call.function not in ("agent", "shell"):
        return []
    if tree is None or not call.commit:
        written = list(_written_files(detail))
        note = ["(by its file tools; what its commands changed is not known)"] if written else []
        return [*map(path_text, dict.fromkeys(written)), *note]
    earlier = (
        each.commit
        for each in reversed(state.calls[: call.number - 1])
        if (each.worktree, each.base) == (call.worktree, call.base) and each.commit
    )
    span = Span(tree.repository, next(earlier, call.base), call.commit)
    if span.base == span.commit:
        return []
    files = _files(span, changes_of(state).of_call(call))
    return [f"(not known, as {GONE})"] if files is None else list(map(file_line, files))


def _written_files(detail: CallDetail) -> Iterator[str]:
    asked: dict[str, deque[str]] = defaultdict(deque)
    for entry in detail.transcript:
        if (tool := (entry.tool or "").lower()) not in _WRITING_TOOLS:
            continue
        if entry.role == "tool_call":
            asked[tool].append(entry.text)
        elif entry.role == "tool_result" and asked[tool]:
            with suppress(ValueError, AttributeError):
                arguments = json.loads(asked[tool].popleft())
                path = arguments.get("path") or arguments.get("file_path")
                if isinstance(path, str) and not entry.text.startswith(("Error", "<tool_use_error>")):
                    yield path
