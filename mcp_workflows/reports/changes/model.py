"""The changes of a run and the branches that they went to, from `change()` and from plain worktrees alike.

Its texts come from scripts and agents, and are not yet safe for a terminal or a page.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

from mcp_workflows.domain.change import Change, Counts, Landing
from mcp_workflows.domain.errors import Cause
from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.usage import Usage
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.reports.changes.fates import LEFT_OUT, fate_of_change, fate_of_worktree, written_worktrees
from mcp_workflows.reports.changes.files import ChangedFile, Mark, by_mark, item_of, marked
from mcp_workflows.reports.wording import agent_calls, new_usage
from mcp_workflows.reports.worktrees import kept_worktrees, merge_line
from mcp_workflows.workspace.git.diffs import FileDiff, Span, files_of, own_part

_AT_WORK = ("writing", "checking", "reviewing", "queued")


@dataclass(frozen=True)
class ChangeRow:
    name: str
    task: str
    # A `ChangeStatus`; `unfinished`, `discarded` or `not merged`; or in a live run a `Stage`.
    status: str
    # Why the change has not landed.
    reason: str
    tries: int
    gate: str | None
    check: str
    review: str | None
    review_reason: str
    calls: tuple[CallState, ...]
    span: Span | None
    after: tuple[str, ...] = ()
    conflicts_with: tuple[str, ...] = ()
    account: str = ""
    # The files and folders that the change is about, if its name or its task tells.
    item: tuple[str, ...] = ()
    # None if git no longer has the change's commits.
    files: tuple[ChangedFile, ...] | None = ()

    @property
    def anchor(self) -> str:
        return "change-" + sha256(self.name.encode(errors="replace")).hexdigest()[:12]

    @property
    def last_call(self) -> int:
        """The number of the call by which to ask for the change's diff."""
        return max((call.number for call in self.calls if not call.serves), default=0)

    @property
    def usage(self) -> Usage:
        return new_usage(self.calls)

    @property
    def marks(self) -> dict[Mark, list[str]]:
        return by_mark(self.files or ())


@dataclass(frozen=True)
class Branch:
    """A branch that work was merged into."""

    name: str
    span: Span
    base_branch: str
    check: str
    # The verdict of the branch's gate on its tip.
    gate: str | None
    # That gate lets pass what already failed at the base.
    has_baseline: bool
    landings: tuple[Landing, ...]
    # What to do with the branch, and the command for that, if there is one.
    advice: str
    command: str
    files: tuple[ChangedFile, ...] | None = ()

    @property
    def before(self) -> Counts | None:
        return self.landings[0].before if self.landings else None

    @property
    def after(self) -> Counts | None:
        """The check's counts at the tip, or None if the branch has moved since its last landing."""
        last = self.landings[-1] if self.landings else None
        return last.after if last and last.commit == self.span.commit else None


@dataclass(frozen=True)
class Changes:
    # In the order asked.
    rows: list[ChangeRow]
    branches: list[Branch]
    # What to do with the work of a run that has made no branch.
    advice: str = ""
    command: str = ""

    def __bool__(self) -> bool:
        return bool(self.rows or self.branches)

    @property
    def urgent_first(self) -> list[ChangeRow]:
        def rank(row: ChangeRow) -> tuple[bool, ...]:
            return row.status not in LEFT_OUT, not row.marks, row.status not in _AT_WORK

        return sorted(self.rows, key=rank)

    @property
    def tally(self) -> str:
        statuses = Counter(row.status for row in self.rows)
        if not self.branches:
            return ", ".join(f"{count:,} {status}" for status, count in statuses.items())
        landed = f"{statuses.pop('landed', 0):,} of {len(self.rows):,} landed"
        return ", ".join([landed, *(f"{count:,} {status}" for status, count in statuses.items())])

    def of_call(self, call: CallState) -> ChangeRow | None:
        return next((row for row in self.rows if any(each.number == call.number for each in row.calls)), None)


def changes_of(state: RunState) -> Changes:
    """It asks git, and blocks. A dry run has changed nothing."""
    if state.started.settings.dry_run or not (state.changes or state.worktrees):
        return Changes([], [])
    trees = {**state.worktrees, **{tree.path: tree for tree in kept_worktrees(state)}}
    rows = [_row_of_change(change, state) for change in state.changes.values()]
    rows += _rows_of_worktrees(state, list(trees.values()))
    branches = [_branch(tree, state) for tree in trees.values() if tree.is_target and tree.tip != tree.base]
    rows, branches = _with_files(rows, branches)
    conflicted = {tree.title for tree in trees.values() if tree.verdict.rejected == "conflict"}
    conflicted |= {call.serves for call in state.calls}
    rows = [
        _with_conflicts(row, rows) if row.name in conflicted and not row.conflicts_with else row
        for row in rows
    ]
    if branches or state.status.live:
        return Changes(rows, branches)
    return Changes(rows, branches, *_next_step(written_worktrees(state, trees.values()), state.run_id))


def _next_step(trees: list[Worktree], run_id: str) -> tuple[str, str]:
    ready = [tree for tree in trees if fate_of_worktree(tree, live=False) == ("not merged", "")]
    if len(ready) > 1:
        return (
            "To merge and test them together:",
            f"mcp-workflows merge {run_id} --into BRANCH --gate COMMAND",
        )
    return (f"To merge {one_line(ready[0].title, 80)}:", merge_line(ready[0])) if ready else ("", "")


def _row_of_change(change: Change, state: RunState) -> ChangeRow:
    status, reason = fate_of_change(change, state)
    account = change.account
    has_work = change.commit not in ("", change.base) and change.base
    return ChangeRow(
        name=change.name,
        task=change.task,
        status=status,
        reason=reason,
        tries=change.tries,
        gate=change.gate,
        check=change.check,
        review=change.review,
        review_reason=change.review_reason,
        calls=tuple(state.calls[number - 1] for number in change.calls),
        span=Span(change.repository, change.base, change.commit) if has_work else None,
        after=change.after,
        conflicts_with=change.conflicts_with,
        account=account
        if isinstance(account, str)
        else json.dumps(account, ensure_ascii=False) * bool(account),
    )


def _rows_of_worktrees(state: RunState, trees: list[Worktree]) -> Iterator[ChangeRow]:
    calls_in, resolvers = defaultdict(list), defaultdict(list)
    for call in state.calls:
        if call.worktree:
            calls_in[call.worktree].append(call)
        if call.serves:
            resolvers[call.serves].append(call)
    targets = (tree.verdict.held_to for tree in trees if tree.is_target)
    merge_check = next((gate.command for gate in targets if gate), "")
    for tree in written_worktrees(state, trees):
        calls, verdict = calls_in[tree.path], tree.verdict
        status, reason = fate_of_worktree(tree, live=state.status.live)
        agents = agent_calls(calls)
        reviews = [call for call in agents if call.finding in ("approved", "objected")]
        review = reviews[-1] if reviews and reviews[-1].commit == tree.tip else None
        yield ChangeRow(
            name=tree.title,
            task=agents[0].title if agents else "",
            status=status,
            reason=reason,
            tries=_tries(agents, tree.base),
            gate=verdict.gate,
            check=verdict.held_to.command if verdict.held_to else merge_check,
            review=review.finding if review else None,
            review_reason=review.message if review else "",
            calls=(*calls, *resolvers[tree.name]),
            span=Span(tree.repository, tree.base, tree.tip) if tree.tip != tree.base else None,
        )


def _tries(agents: Sequence[CallState], base: str) -> int:
    """An agent that changed nothing and met no gate made no try, unless it has the first agent's label."""
    commits = [base, *(call.commit for call in agents)]
    return sum(
        call.commit != before
        or call.cause is Cause.GATE
        or (call.title == agents[0].title and not call.finding)
        for call, before in zip(agents, commits, strict=False)
    )


def _branch(tree: Worktree, state: RunState) -> Branch:
    verdict, obstacle = tree.verdict, tree.obstacle()
    landings = tuple(
        each for each in state.landings if (each.repository, each.branch) == (tree.repository, tree.branch)
    )
    if state.status.live:
        advice, command = "Work is still landing on it.", ""
    elif verdict.merged:
        advice, command = "It is merged. To tidy up:", "mcp-workflows clean --merged"
    elif tree.gone:
        advice, command = "It has been deleted.", ""
    elif obstacle:
        advice, command = f"Do not merge it as it is: {obstacle.why}.", ""
    else:
        advice, command = "To merge it:", merge_line(tree)
        if moved := tree.base_moved:
            together = "still pass together" if moved.together else "merge cleanly, untested"
            advice = f"{moved.branch} has moved, and the two {together}. {advice}"
    check = verdict.held_to.command if verdict.held_to else landings[-1].check if landings else ""
    span = own_part(Span(tree.repository, tree.base, tree.tip), tree.base_branch)
    has_baseline = bool(verdict.held_to and verdict.held_to.baseline)
    return Branch(
        tree.branch, span, tree.base_branch, check, verdict.gate, has_baseline, landings, advice, command
    )


def _with_files(rows: list[ChangeRow], branches: list[Branch]) -> tuple[list[ChangeRow], list[Branch]]:
    spans = [span for span in (*(each.span for each in branches), *(row.span for row in rows)) if span]
    diffs = files_of(spans)
    # One listing of a repository serves all of its changes.
    starts = {span.repository: span.base for span in reversed(spans)}

    def filled(row: ChangeRow) -> ChangeRow:
        if row.span is None or row.span not in diffs:
            return replace(row, files=None if row.span else ())
        item = item_of(row.name, row.task, row.check, row.span.repository, starts[row.span.repository])
        return replace(row, item=item, files=marked(diffs[row.span], row.check, item))

    rows = list(map(filled, rows))
    landed: dict[str, set[Mark]] = defaultdict(set)
    for file in (file for row in rows if row.status == "landed" for file in row.files or ()):
        landed[file.path].update(file.marks)

    def on_branch(diff: FileDiff, check: str) -> ChangedFile:
        """A branch also has what resolvers, gates and earlier runs did, but only a change knows its item."""
        (file,) = marked([diff], "" if diff.path in landed else check)
        inherited = landed.get(diff.path, set()) - {Mark.DELETED}
        return ChangedFile(diff, tuple(mark for mark in Mark if mark in file.marks or mark in inherited))

    return rows, [
        replace(branch, files=tuple(on_branch(diff, branch.check) for diff in diffs[branch.span]))
        if branch.span in diffs
        else replace(branch, files=None)
        for branch in branches
    ]


def _with_conflicts(row: ChangeRow, rows: list[ChangeRow]) -> ChangeRow:
    """A merge says only that a worktree conflicted. This names the landed work that has the same files."""
    own = {file.path for file in row.files or ()}
    others = (
        other.name
        for other in rows
        if other is not row
        and other.status == "landed"
        and any(file.path in own for file in other.files or ())
    )
    return replace(row, conflicts_with=tuple(others))
