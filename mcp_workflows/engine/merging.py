"""The work of a `merge()` call: its gate, its resolvers, and what it notes about each worktree."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import anyio

from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.errors import CUT_OFF_CAUSES, CallFailure, Cause
from mcp_workflows.domain.events import CallFinished
from mcp_workflows.domain.gate_output import brief_failure
from mcp_workflows.domain.options import MergeOptions
from mcp_workflows.domain.run_state import RunState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.engine.call import Call
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.worktrees import NO_CALL, SharedWorktree
from mcp_workflows.workspace.git.refs import branch_tip, changed_files
from mcp_workflows.workspace.local_place import LocalPlace
from mcp_workflows.workspace.merging.queue import Conflict, Resolution

_RESOLVER_PROMPT = """\
Resolve a merge conflict. The work called "{name}" is being merged into a branch that holds other work.

{output}

Your folder holds the merge with git's conflict markers in the files. HEAD^1 is the branch and HEAD^2 is the \
incoming work: see `git log` and `git diff` of each for what it was meant to do. Edit the files so that both \
purposes are kept and no marker is left. A binary or deleted file has no markers, so decide on it too. \
Change nothing else, and do not weaken a test.{gate}
Answer with one or two sentences on how you resolved it."""


@dataclass(eq=False)
class ResolverRequest:
    """A merge's request for an agent. It is admitted, replayed and journaled like a script's own call."""

    merge: Call
    conflict: Conflict
    prompt: str
    answered: anyio.Event = field(default_factory=anyio.Event)
    outcome: CallFinished | None = None
    worktree: SharedWorktree | None = None
    is_withdrawn: bool = False

    def withdraw(self) -> None:
        """The merge was skipped or started again, and no longer waits."""
        self.is_withdrawn = True

    def answer(self, outcome: CallFinished, worktree: SharedWorktree | None) -> None:
        self.outcome, self.worktree = outcome, worktree
        self.answered.set()


class Merging:
    """One `merge()`. Run again after a kill, it meets the same conflicts, so no resolver is paid twice."""

    def __init__(
        self, call: Call, recorder: Recorder, link: Link, ask: Callable[[ResolverRequest], Awaitable[None]]
    ) -> None:
        assert isinstance(call.options, MergeOptions) and isinstance(call.place, LocalPlace) and call.worktree
        # A resolver failed, so a resume should try the merge again.
        self.unsettled = False
        self._call, self._options, self._place, self._target = call, call.options, call.place, call.worktree
        self._recorder = recorder
        self._link = link
        self._ask = ask
        self._resolvers: list[SharedWorktree] = []

    async def run(self, target: Worktree) -> dict[str, Any]:
        """`target` is open. Its folder is removed afterwards, so that the user can switch to its branch."""
        call, options = self._call, self._options
        candidates = [_candidate(name, tree, target) for name, tree in call.candidates]
        for work in candidates:
            tip = work.commit and not work.host and await branch_tip(Path(work.repository), work.branch)
            if tip and tip != work.commit and work.branch != target.branch:
                self._link.warn(
                    f"The branch {work.branch} of {one_line(work.name, 80)} has moved. "
                    "Only the run's own work is merged, not the later commits."
                )
        merge = await self._place.merge(
            target,
            candidates,
            self._gate if options.gate else None,
            self._resolve if options.resolve is not False else None,
            self._link,
        )
        for tree in self._resolvers:
            if tree.current:
                await self._place.remove_worktree(tree.current, branch=True)
                tree.update(NO_CALL, kept=False)
        unchanged = target.gate if merge.commit == target.commit else None
        verdict = "passed" if options.gate and merge.merged else unchanged
        self._target.update(call.id, commit=merge.commit, gate=verdict)
        rejected = [asdict(rejection) for rejection in merge.rejected]
        return {
            "branch": merge.branch,
            "commit": merge.commit,
            "merged": list(merge.merged),
            "rejected": rejected,
        }

    async def _gate(self) -> str | None:
        target, scope = self._target.current, self._call.scope
        assert target is not None and self._options.gate is not None
        target = replace(target, setup=self._target.setup)
        try:
            # Each checkout wipes what was built, or a build of the base would pass for the combination.
            await self._place.set_up(target, scope, self._link)
            async with self._place.enter(scope, target) as inside:
                await self._place.check_work(Gate((self._options.gate,), scope.access), inside, self._link)
        except CallFailure as failure:
            if failure.cause not in (Cause.GATE, Cause.SETUP):
                raise
            return failure.message
        return None

    async def _resolve(self, conflict: Conflict) -> Resolution:
        gate = f" The result must pass `{self._options.gate}`." if self._options.gate else ""
        prompt = _RESOLVER_PROMPT.format(name=conflict.name, output=conflict.output, gate=gate)
        request = ResolverRequest(self._call, conflict, prompt)
        await self._ask(request)
        outcome, tree = request.outcome, request.worktree
        assert outcome is not None
        if outcome.cause is not None and outcome.cause in CUT_OFF_CAUSES - {Cause.TURNS, Cause.TIMEOUT}:
            raise CallFailure(
                outcome.cause, f"The conflict of {conflict.name} is not resolved. {outcome.message}"
            )
        if outcome.status is not CallStatus.SUCCEEDED or not (tree and tree.current):
            self.unsettled = True
            return Resolution(None, outcome.message)
        self._resolvers.append(tree)
        commit, repository = tree.current.commit or tree.current.base, Path(tree.current.repository)
        # A binary or a deleted file has no markers to show that it was passed over.
        for parent, loser in ((2, "earlier work"), (1, one_line(conflict.name, 80))):
            differing = await changed_files(repository, f"{conflict.commit}^{parent}", commit)
            if one_sided := [name for name in conflict.files if name not in differing]:
                self._link.warn(
                    f"The resolver of {one_line(conflict.name, 80)} kept only one side of "
                    f"{one_line(', '.join(one_sided), 200)}, so what {loser} changed there is gone."
                )
        return Resolution(commit)


async def merge_nothing(call: Call, options: MergeOptions, state: RunState) -> dict[str, Any]:
    """Makes and moves no branch, but fails as a real merge would if `into` cannot be used."""
    if not any(tree.is_target and tree.branch == options.into for tree in state.worktrees.values()):
        directory = call.scope.directory
        await call.place.plan_worktree(directory, directory, "unused", base=None, branch=options.into)
    return {"branch": options.into, "commit": None, "merged": [], "rejected": []}


def _candidate(name: str, tree: SharedWorktree, target: Worktree) -> Worktree:
    """Under the name that the script gave. One that was never made has no work, and is rejected."""
    return replace(tree.current or replace(target, commit=target.base, unfinished=True), name=name)


def note_verdicts(call: Call, value: dict[str, Any]) -> list[str]:
    """For a merge that ran or was replayed. Gives an error for each rejection."""
    trees = dict(call.candidates)
    for name in value["merged"]:
        if name in trees:
            trees[name].update(NO_CALL, merged=True, rejected=None)
    errors = []
    for rejection in value["rejected"]:
        name, cause = rejection["name"], rejection["cause"]
        if (tree := trees.get(name)) and tree.current and tree.current.rejected != "script":
            tree.update(NO_CALL, merged=False, rejected=cause)
        errors.append(
            f"merge() left {name} out of {value['branch']} ({cause}): {brief_failure(rejection['output'])}"
        )
    return errors
