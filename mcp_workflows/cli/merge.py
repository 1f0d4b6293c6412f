"""`mcp-workflows merge`: lands the work of a run that has ended on one branch."""

import asyncio
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from filelock import FileLock, Timeout

from mcp_workflows.app.planning import users_grants
from mcp_workflows.app.signals import exit_requested
from mcp_workflows.cli.inspect import open_store, run_id_of
from mcp_workflows.cli.options import Json, RunId
from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.errors import CallFailure, Refusal
from mcp_workflows.domain.options import GateOptions, MergeOptions, gate_of, read_options
from mcp_workflows.domain.quiet_link import quiet_link
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.tasks import first_of
from mcp_workflows.domain.text import counted, head_and_tail, one_line, printable
from mcp_workflows.domain.worktree import Merge, Worktree
from mcp_workflows.reports.views import as_json
from mcp_workflows.reports.worktrees import kept_worktrees
from mcp_workflows.store.runs import StoredRun
from mcp_workflows.workspace.allowed_folders import AllowedFolders
from mcp_workflows.workspace.git.refs import is_ancestor
from mcp_workflows.workspace.local_place import local_place
from mcp_workflows.workspace.merging.branches import Branch
from mcp_workflows.workspace.merging.land import MergeOrder, land
from mcp_workflows.workspace.merging.landed import note_merge
from mcp_workflows.workspace.merging.offers import Terms
from mcp_workflows.workspace.merging.queue import BranchQueue
from mcp_workflows.workspace.worktrees.making import plan_worktree

_NOT_FINISHED, _INCOMPLETE = 1, 3
_SHOWN_BYTES = 2000


def merge(
    run_id: RunId,
    into: Annotated[str, typer.Option(metavar="BRANCH", help="A new branch, or one that a run made.")],
    gate: Annotated[str | None, typer.Option(metavar="CMD", help="The combination must pass it.")] = None,
    baseline: Annotated[bool, typer.Option("--baseline", help="Tolerate what fails on the base.")] = False,
    fixes: Annotated[list[str] | None, typer.Option(metavar="ID", help="A test that must now pass.")] = None,
    protect: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Files to leave alone.")] = None,
    may_drop_tests: Annotated[bool, typer.Option("--may-drop-tests", help="Let fewer tests run.")] = False,
    setup: Annotated[str | None, typer.Option(metavar="CMD", help="Runs before each gate.")] = None,
    base: Annotated[str | None, typer.Option(metavar="REF", help="Default: where the work began.")] = None,
    access: Annotated[Access | None, typer.Option(help="For the gate. Default: the run's.")] = None,
    json: Json = False,
) -> None:
    """Merge a run's work that passed, without touching your checkout. Exits 3 if any is left out."""
    run = open_store().find(run_id_of(run_id))
    if any(command is not None and not command.strip() for command in (gate, setup)):
        raise Refusal("An empty command would pass whatever the work. Give one, or leave out its flag.")
    if gate is None and (setup or access):
        raise Refusal("--setup and --access are for the gate, so give --gate too.")
    rules = {"baseline": baseline, "fixes": fixes, "protect": protect, "may_drop_tests": may_drop_tests}
    if gate is None and (rule := next((name for name in rules if rules[name]), None)):
        raise Refusal(f"--{rule.replace('_', '-')} is for the gate, so give --gate too.")
    option = read_options(MergeOptions, "merge", {"gate": gate and {"check": gate, **rules}})[0].gate
    state = run.state()
    works = kept_worktrees(state)
    candidates, skipped = _sort_out(state, works, into, gated=gate is not None)
    try:
        with _alone(run):
            done = asyncio.run(_merge(run, works, candidates, into, base, option, setup, access))
    except CallFailure as failure:
        raise Refusal(failure.message) from None
    if done is None:
        print(f"Stopped. {into} holds nothing that has not passed.", file=sys.stderr)
        raise typer.Exit(_NOT_FINISHED)
    causes = {rejection.name: rejection.cause for rejection in done.rejected}
    for work in candidates:
        if work.title not in done.unchanged:
            note_merge(work, causes.get(work.title))
    reasons = asyncio.run(_as_it_turned_out(skipped, done))
    if json:
        print(
            as_json({**done.as_value(), "skipped": [{"name": name, "reason": why} for name, why in reasons]})
        )
    else:
        print(printable("\n".join(_account(done, reasons))))
    raise typer.Exit(_INCOMPLETE if done.rejected or reasons else 0)


def _sort_out(
    state: RunState, works: list[Worktree], into: str, *, gated: bool
) -> tuple[list[Worktree], list[tuple[Worktree, str]]]:
    """The work to merge, and the rest with the reason."""
    if state.status.live:
        raise Refusal(f"{state.run_id} is still live. Wait for it to end, or stop it.")
    candidates, skipped = [], []
    # The run's own merges first, as they hold the conflicts that its agents resolved.
    for work in sorted(works, key=lambda work: not work.is_target):
        has_nothing = work.tip == work.base and not work.note and not work.obstacle()
        if work.branch == into or work.left_over or has_nothing or (work.gone and work.verdict.merged):
            continue
        if work.gone:
            skipped.append((work, "its branch is gone"))
        # Only a merge's own verdict is tried again. The run's gate may have asked for more than this
        # command's gate does.
        elif obstacle := work.obstacle_in_merge(has_gate=gated and work.verdict.gate != "failed"):
            skipped.append((work, obstacle.why))
        else:
            candidates.append(work)
    if not candidates:
        reasons = "".join(f"\n  {one_line(work.title, 80)}: {why}" for work, why in skipped[:20])
        raise Refusal(f"{state.run_id} has no work in a worktree that can be merged.{reasons}")
    return candidates, skipped


async def _as_it_turned_out(skipped: list[tuple[Worktree, str]], done: Merge) -> list[tuple[str, str]]:
    named = []
    for work, reason in skipped:
        has_commits = not work.gone and work.tip != work.base
        if has_commits and await is_ancestor(Path(work.repository), work.tip, done.commit):
            reason += f". Its commits are on {done.branch} all the same, as other work was built on them"
        named.append((work.title, reason))
    return named


@contextmanager
def _alone(run: StoredRun) -> Iterator[None]:
    try:
        with FileLock(run.folder.path / "merge.lock", blocking=False):
            yield
    except Timeout:
        raise Refusal(f"Another merge of {run.folder.run_id} is under way. Wait for it to end.") from None


async def _merge(
    run: StoredRun,
    works: list[Worktree],
    candidates: list[Worktree],
    into: str,
    base: str | None,
    gate: str | GateOptions | None,
    setup: str | None,
    access: Access | None,
) -> Merge | None:
    """None if a signal stopped it."""
    stopped, (folders, scope) = exit_requested(), _scope(run, access)
    link = quiet_link(lambda text: print(printable(text), file=sys.stderr))
    setup = setup or next((work.setup for work in candidates if work.setup), "")
    terms = Terms(gate_of(gate, scope.access), setup, scope, link)
    branch = await _branch(works, candidates[0], into, base)
    # A branch that was there already is brought up to the base that is named.
    order = MergeOrder(candidates, [work for work in works if work not in candidates], terms, onto=base)
    outcomes: list[Merge] = []
    async with local_place(folders, run.folder.run_id) as place:

        async def merge_all() -> None:
            outcomes.append(await land(BranchQueue(branch, place), order))

        await first_of(merge_all, stopped.wait)
    return next(iter(outcomes), None)


async def _branch(works: list[Worktree], first: Worktree, into: str, base: str | None) -> Branch:
    repository = Path(first.repository)
    start = await plan_worktree(repository, repository, "merge", base=base or _root_base(first, works))
    branch = Branch(repository, into)
    if await branch.check_usable(is_known=any(work.is_target and work.branch == into for work in works)):
        await branch.check_free()
    else:
        await branch.create(start.base, "")
    return branch


def _root_base(work: Worktree, works: list[Worktree]) -> str:
    """Where the work began, below all the worktrees that it is built on."""
    parent = next((each for each in works if each.tip == work.base != each.base), None)
    return _root_base(parent, works) if parent else work.base


def _scope(run: StoredRun, access: Access | None) -> tuple[AllowedFolders, Scope]:
    """As the run had it. Its grants are the user's own flags, and the config's as they are now."""
    started, home = run.state().started, Home.locate()
    settings = started.settings
    scratch = Path(settings.scratch) if settings.scratch else None
    folders = AllowedFolders(Path(settings.project), home, load_config(home), scratch=scratch)
    folders = replace(folders, grants=users_grants(started.choices, folders))
    return folders, folders.scope(Path(settings.directory), access or settings.access, web=False)


def _tested(done: Merge) -> str:
    if done.gate is None:
        return "It is untested: no gate has run on it."
    if done.check and not done.check.ok:
        return f"`{done.gate.command}` still fails there, but only as it did before."
    return f"It passes `{done.gate.command}`."


def _account(done: Merge, skipped: list[tuple[str, str]]) -> Iterator[str]:
    if done.merged:
        names = ", ".join(done.merged)
        yield f"Merged {counted(len(done.merged), 'worktree')} into {done.branch}: {names}. {_tested(done)}"
    else:
        yield f"Nothing was merged into {done.branch}."
    for rejection in done.rejected:
        yield f"Rejected {rejection.name} ({rejection.cause}):"
        yield from (f"  {line}" for line in head_and_tail(rejection.output, _SHOWN_BYTES).split("\n"))
    if done.unchanged:
        yield f"Unchanged: {', '.join(done.unchanged)}."
    for name, reason in skipped:
        yield f"Skipped {name}: {reason}."
    if done.merged:
        yield f"To take it: {shlex.join(['git', 'merge', done.branch])}"
