"""`mcp-workflows merge`: lands the work of a run that has ended on one branch."""

import asyncio
import hashlib
import os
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
from mcp_workflows.domain.tasks import first_of, to_the_end
from mcp_workflows.domain.text import counted, head_and_tail, one_line, printable
from mcp_workflows.domain.worktree import Merge, Worktree
from mcp_workflows.reports.views import as_json
from mcp_workflows.reports.worktrees import kept_worktrees
from mcp_workflows.store.runs import StoredRun
from mcp_workflows.workspace.commands.running import run_command
from mcp_workflows.workspace.commands.sessions import call_session
from mcp_workflows.workspace.git.refs import is_ancestor
from mcp_workflows.workspace.merging.landed import note_rejection
from mcp_workflows.workspace.merging.queue import merge_work
from mcp_workflows.workspace.places import Places
from mcp_workflows.workspace.worktrees.making import open_worktree, plan_worktree, remove_worktree
from mcp_workflows.workspace.worktrees.scopes import enter_worktree

_NOT_FINISHED, _INCOMPLETE = 1, 3
_OUTPUT_BYTES = 16 * 1024
_SHOWN_BYTES = 2000


def merge(
    run_id: RunId,
    into: Annotated[str, typer.Option(metavar="BRANCH", help="A new branch, or one made for this run.")],
    gate: Annotated[str | None, typer.Option(metavar="CMD", help="The combination must pass it.")] = None,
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
    candidates, held = _sort_out(run, into, gated=gate is not None)
    commands = [setup or next((work.setup for work in candidates if work.setup), ""), gate] if gate else []
    try:
        with _alone(run):
            done = asyncio.run(_merge(run, candidates, into, base, list(filter(None, commands)), access))
    except CallFailure as failure:
        raise Refusal(failure.message) from None
    if done is None:
        print(f"Stopped. {into} holds nothing that has not passed.", file=sys.stderr)
        raise typer.Exit(_NOT_FINISHED)
    causes = {rejection.name: rejection.cause for rejection in done.rejected}
    for work in candidates:
        note_rejection(work, causes.get(work.title))
    skipped = asyncio.run(_as_it_turned_out(held, done))
    if json:
        print(as_json({**vars(done), "skipped": [{"name": name, "reason": why} for name, why in skipped]}))
    else:
        print(printable("\n".join(_account(done, skipped, gate))))
    raise typer.Exit(_INCOMPLETE if done.rejected or skipped else 0)


def _sort_out(run: StoredRun, into: str, *, gated: bool) -> tuple[list[Worktree], list[tuple[Worktree, str]]]:
    """The work to merge, and the rest with the reason."""
    state = run.state()
    if state.status.live:
        raise Refusal(f"{state.run_id} is still live. Wait for it to end, or stop it.")
    candidates, skipped = [], []
    # The run's own merges first, as they hold the conflicts that its agents resolved.
    for work in sorted(kept_worktrees(state), key=lambda work: not work.is_target):
        has_nothing = work.commit == work.base and not work.note and not work.held_back
        if work.branch == into or work.left_over or has_nothing or (work.gone and work.merged):
            continue
        # An earlier merge's verdict was about that combination, so it may be tried in this one.
        again = work.rejected == "conflict" or (work.rejected == "gate" and gated)
        if (
            reason := "its branch is gone"
            if work.gone
            else (replace(work, rejected=None) if again else work).held_back
        ):
            skipped.append((work, reason))
        else:
            candidates.append(work)
    if not candidates:
        reasons = "".join(f"\n  {one_line(work.title, 80)}: {why}" for work, why in skipped[:20])
        raise Refusal(f"{state.run_id} has no work in a worktree that can be merged.{reasons}")
    return candidates, skipped


async def _as_it_turned_out(skipped: list[tuple[Worktree, str]], done: Merge) -> list[tuple[str, str]]:
    named = []
    for work, reason in skipped:
        has_commits = not work.gone and work.commit not in ("", work.base)
        if has_commits and await is_ancestor(Path(work.repository), work.commit, done.commit):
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
    candidates: list[Worktree],
    into: str,
    base: str | None,
    commands: list[str],
    access: Access | None,
) -> Merge | None:
    """None if a signal stopped it."""
    stopped, scope = exit_requested(), _scope(run, access)
    target = await open_worktree(await _target(run, candidates[0], into, base))
    outcomes: list[Merge] = []

    async def gate() -> str | None:
        async with call_session(await enter_worktree(target, scope)) as inside:
            for command in commands:
                print(printable(f"Running {one_line(command, 200)}"), file=sys.stderr)
                result = await run_command(command, inside)
                if result.code:
                    ending = "timed out" if result.timed_out else f"exited with code {result.code}"
                    output = head_and_tail(f"{result.stdout}\n{result.stderr}".strip(), _OUTPUT_BYTES)
                    hints = (f"\nDenied: {one.action}. To allow it: {one.setting}" for one in result.denials)
                    return f"`{command}` {ending}:\n{output}{''.join(hints)}"
        return None

    async def land() -> None:
        outcomes.append(await merge_work(target, candidates, gate if commands else None, None))

    try:
        await first_of(land, stopped.wait)
    finally:
        # Git lets only one checkout be on a branch, and that is to be the user's.
        await to_the_end(remove_worktree(target))
    return next(iter(outcomes), None)


async def _target(run: StoredRun, first: Worktree, into: str, base: str | None) -> Worktree:
    own = next(
        (work for work in run.state().worktrees.values() if work.branch == into and work.is_target), None
    )
    name = f"merge-{hashlib.sha256(os.fsencode(into)).hexdigest()[:12]}"
    # The mark says that an earlier merge of this run made the branch, and from which --base.
    mark, parent = run.folder.path / f"{name}.branch", Home.locate().worktrees / run.folder.run_id
    repository = Path(first.repository)
    if own and base is None:
        return own
    if mark.exists() and base in (None, mark.read_text(encoding="utf-8")):
        return replace(await plan_worktree(repository, parent, name, base=base or first.base), branch=into)
    target = await plan_worktree(repository, parent, name, base=base or first.base, branch=into)
    mark.write_text(base or "", encoding="utf-8")
    return target


def _scope(run: StoredRun, access: Access | None) -> Scope:
    """As the run had it. Its grants are the user's own flags, and the config's as they are now."""
    started, home = run.state().started, Home.locate()
    settings = started.settings
    scratch = Path(settings.scratch) if settings.scratch else None
    places = Places(Path(settings.project), home, load_config(home), scratch=scratch)
    places = replace(places, grants=users_grants(started.choices, places))
    return places.scope(Path(settings.directory), access or settings.access, web=False)


def _account(done: Merge, skipped: list[tuple[str, str]], gate: str | None) -> Iterator[str]:
    if done.merged:
        tested = f"It passes `{gate}`." if gate else "No gate has tested them together."
        names = ", ".join(done.merged)
        yield f"Merged {counted(len(done.merged), 'worktree')} into {done.branch}: {names}. {tested}"
    else:
        yield f"Nothing was merged into {done.branch}."
    for rejection in done.rejected:
        yield f"Rejected {rejection.name} ({rejection.cause}):"
        yield from (f"  {line}" for line in head_and_tail(rejection.output, _SHOWN_BYTES).split("\n"))
    for name, reason in skipped:
        yield f"Skipped {name}: {reason}."
    if done.merged:
        yield f"To take it: {shlex.join(['git', 'merge', done.branch])}"
