"""Has agents resolve the conflicts of a merge, and holds each resolution to its rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from mcp_workflows.workspace.git.refs import changed_files
from mcp_workflows.workspace.git.running import git
from mcp_workflows.workspace.merging.combining import commit_tree, entries_of, with_entries
from mcp_workflows.workspace.merging.conflicts import Conflict, concerns_about, new_markers
from mcp_workflows.workspace.merging.offers import Decision, Offer
from mcp_workflows.workspace.merging.queue import BranchQueue

# The branch may keep changing under a resolution.
_MOST_RESOLUTIONS = 3


@dataclass(frozen=True)
class Resolution:
    # None if the resolver failed, and then `output` says why.
    commit: str | None
    output: str = ""


class Resolvers(Protocol):
    # The commits that resolvers of earlier runs started from.
    earlier_starts: Sequence[str]

    async def resolve(self, conflict: Conflict) -> Resolution:
        """Has an agent work on top of the conflict's commit."""

    async def objection(self, conflict: Conflict, concerns: Sequence[str]) -> str | None:
        """None if a second agent consents to the resolution."""

    async def dismiss(self, conflict: Conflict) -> None:
        """The resolver's worktree is no longer needed."""


async def resolved(queue: BranchQueue, offer: Offer, decision: Decision, resolvers: Resolvers) -> Decision:
    """The last word on an offer that had a conflict."""
    for _ in range(_MOST_RESOLUTIONS):
        if not (decision.conflict and decision.conflict.files):
            break
        async with queue.resolving(decision.conflict.files):
            if decision.head != await queue.tip():
                [decision] = await queue.offer([offer])
            if (conflict := decision.conflict) and conflict.files:
                tree, fault = await _resolution(queue, conflict, resolvers, resolvers.earlier_starts)
                if fault:
                    return replace(decision, output=f"{conflict.output}\n{fault}")
                # A new commit, so that the one with the markers stays out of the history.
                parents = (conflict.head, conflict.work)
                commit = await commit_tree(queue.branch.repository, tree, parents, "Resolve conflicts")
                offer = replace(offer, commit=commit, resolves=(conflict.work, conflict.files))
                [decision] = await queue.offer([offer])
    return decision


async def _resolution(
    queue: BranchQueue, conflict: Conflict, resolvers: Resolvers, earlier_starts: Sequence[str]
) -> tuple[str, str]:
    """The resolved tree, or else what is wrong."""
    repository = queue.branch.repository
    asked = await _as_first_met(queue, conflict, earlier_starts)
    resolution = await resolvers.resolve(asked)
    if resolution.commit is None:
        return "", f"It was not resolved: {resolution.output}"
    fault = await _fault_in(repository, asked, resolution.commit, resolvers)
    await resolvers.dismiss(asked)
    if fault:
        return "", fault
    names = sorted({*asked.files, *await changed_files(repository, asked.tree, resolution.commit)})
    entries = await entries_of(repository, resolution.commit, names)
    # The earlier conflict's other edits must not undo what has landed since.
    if set(names) & set(await changed_files(repository, asked.head, conflict.head)):
        return await _resolution(queue, conflict, resolvers, ())
    return await with_entries(repository, conflict.tree, {name: entries.get(name) for name in names}), ""


async def _fault_in(repository: Path, conflict: Conflict, commit: str, resolvers: Resolvers) -> str | None:
    if marked := await new_markers(repository, commit, conflict.head, conflict.work):
        return f"The resolution still holds conflict markers in {', '.join(marked)}."
    concerns = await concerns_about(repository, conflict, commit)
    if concerns and (objection := await resolvers.objection(conflict, concerns)):
        return f"The resolution was not approved. {' '.join(concerns)} {objection}"
    return None


async def _as_first_met(queue: BranchQueue, conflict: Conflict, earlier_starts: Sequence[str]) -> Conflict:
    """The conflict as an earlier run met it, before other work landed, so that its resolver is reused."""
    if not earlier_starts:
        return conflict
    repository = queue.branch.repository
    options = ("--no-walk", "--ignore-missing", "--no-show-signature", "--format=%H %T %P")
    for line in (await git(repository, "log", *options, *earlier_starts, "--")).splitlines():
        commit, tree, *parents = line.split()
        if parents[1:] == [conflict.work] and set(conflict.files).isdisjoint(
            await changed_files(repository, parents[0], conflict.head)
        ):
            return replace(conflict, head=parents[0], commit=commit, tree=tree)
    return conflict
