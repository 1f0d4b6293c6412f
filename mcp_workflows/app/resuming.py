"""What a resume takes over from the runs before it, and what its user must be told."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import MOCK
from mcp_workflows.domain.change import Landing
from mcp_workflows.domain.effects import OUTSIDE, WORKSPACE
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Launch
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.engine.earlier_worktrees import EarlierWorktrees
from mcp_workflows.engine.plan import Plan
from mcp_workflows.store.history import History
from mcp_workflows.store.runs import RunStore, StoredRun
from mcp_workflows.workspace.allowed_folders import AllowedFolders
from mcp_workflows.workspace.git.changes import edited_since
from mcp_workflows.workspace.git.refs import branch_holds
from mcp_workflows.workspace.merging.landed import as_they_stand, missing_commits


def first_workspace(history: History, folders: AllowedFolders) -> str:
    """The workspace that the chain's keys name."""
    return history.started.settings.key_workspace or _old_workspace(history, folders)


async def resumed(plan: Plan, launch: Launch, old: StoredRun) -> Plan:
    history, settings = plan.history, plan.settings
    assert history is not None
    before, warnings = history.started, list(plan.warnings)
    if not before.settings.access.covers(settings.access) or (settings.web and not before.settings.web):
        warnings.append(
            f"{before.run_id} had less access. Launch without resuming it to have its calls redone."
        )
    if later := await anyio.to_thread.run_sync(_resumed_as, before.run_id, RunStore(plan.folders.home.runs)):
        warnings.append(
            f"{before.run_id} was already resumed as {later}, whose new answers this run does not have. "
            f"To reuse those too, resume {later} instead."
        )
    if not launch.choices.cwd and not (
        launch.project.is_relative_to(plan.workspace) or launch.project == plan.folders.project
    ):
        warnings.append(
            f"This resume works in {plan.directory}, as {before.run_id} did, and not in {launch.project}. "
            "To work here, add --cwd ."
        )
    if (elsewhere := _old_workspace(history, plan.folders)) != str(plan.workspace):
        history = _without_writes(history)
        warnings.append(
            f"This resume works in {plan.directory}, but {before.run_id} worked in {elsewhere}. "
            "Its calls that changed files there run again."
        )
    home = plan.folders.home
    ours = (*home.private, home.worktrees, home.scratch)
    if settings.reuse == "finished" and (
        edited := await edited_since(plan.directory, history.current_at, ours)
    ):
        warnings.append(
            f"The workspace was edited after {before.run_id} got its answers ({', '.join(edited)}), so "
            'they may be out of date. reuse: "current" runs again the calls that saw what changed.'
        )
    state = await anyio.to_thread.run_sync(StoredRun(old.folder).state)
    usage = await anyio.to_thread.run_sync(_usage_of_chain, state, RunStore(home.runs))
    plan = replace(plan, history=history, warnings=tuple(warnings), usage_before=usage)
    if elsewhere == str(plan.workspace) and (before.settings.access is not Access.READ or before.worktrees):
        plan = replace(plan, landings=await _landings(state))
        return await anyio.to_thread.run_sync(_with_branches, plan, history, state)
    return plan


async def _landings(state: RunState) -> tuple[Landing, ...]:
    """A kill may have come between a branch's move and its confirmation."""
    happened = [
        each
        for each in state.unconfirmed_landings.values()
        if await branch_holds(Path(each.repository), each.branch, each.commit)
    ]
    return (*state.landings, *happened)


def _with_branches(plan: Plan, history: History, state: RunState) -> Plan:
    """Adds the chain's worktrees, and what has become of them in git. It blocks."""
    kept = [tree for tree in state.worktrees.values() if tree.kept]
    commits = defaultdict(set, {base.repository: {base.commit} for base in state.bases.values()})
    for tree in (*kept, *(record.worktree for record in history.records if record.worktree)):
        commits[tree.repository] |= {tree.base, tree.tip}
    lost = frozenset(
        commit for repository, own in commits.items() for commit in missing_commits(repository, own)
    )
    standing = zip(kept, as_they_stand(kept), strict=True)
    moved = [now for then, now in standing if now.tip != then.tip and not then.dirty]
    is_forecast = state.started.settings.dry_run
    return replace(
        plan,
        earlier=EarlierWorktrees(
            kept, moved, frozenset() if is_forecast else lost, history.records, plan.landings
        ),
        bases=tuple(base for base in state.bases.values() if base.commit not in lost),
    )


def _usage_of_chain(state: RunState, store: RunStore) -> Usage:
    started, before = state.started, state.started.usage_before
    # Earlier releases did not store what the chain had used.
    if started.resumed_from and before == NO_USAGE:
        with suppress(Refusal):
            before = _usage_of_chain(store.find(started.resumed_from).state(), store)
    return before if started.settings.dry_run or started.settings.model == MOCK else before + state.usage


def _old_workspace(history: History, folders: AllowedFolders) -> str:
    old = history.started.settings
    return old.workspace or str(replace(folders, project=Path(old.project)).root_of(Path(old.directory)))


def _without_writes(history: History) -> History:
    """Another clone has none of the edits and worktrees, nor what the calls after a write saw."""
    writes = (
        at
        for record in history.records
        for area, at in record.changed.items()
        if area in (WORKSPACE, OUTSIDE)
    )
    first_write = min(writes, default=history.last_position)
    kept = [
        record
        for record in history.records
        if not (record.changed or record.worktree) and record.asked < first_write
    ]
    return replace(history, records=kept)


def _resumed_as(run_id: str, store: RunStore) -> str | None:
    """The latest resume of the run that got answers, or paid for turns, of its own."""
    for summary in store.summaries():
        real = summary.get("resumed_from") == run_id and not summary["dry_run"] and summary["model"] != MOCK
        if real and (
            summary["agents"]["succeeded"] > summary["agents"]["replayed"]
            or summary["usage"]["output_tokens"]
        ):
            return str(summary["run_id"])
    return None
