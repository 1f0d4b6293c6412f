"""The owner's side of the git remote: the workspace goes out, and work comes back as branches."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from mcp_workflows.agents.remote.branches import Branches, Departure
from mcp_workflows.agents.remote.git_transport import GitTransport, failing_as
from mcp_workflows.agents.remote.messages import Outcome, Pushed
from mcp_workflows.agents.remote.snapshots import Snapshots, repository_of
from mcp_workflows.domain.backend import AgentTask, RemoteLink
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal


@dataclass(frozen=True)
class Shipment:
    start: Pushed
    root: str
    directory: str
    # One of the two: the user's HEAD for an agent that only reads, or the branch of one with a worktree.
    head: str | None
    departure: Departure | None


class Shipping:
    def __init__(self, transport: GitTransport, owner: str, private: Sequence[Path]) -> None:
        self.transport = transport
        self._owner = owner
        self._private = private
        self._branches = Branches()
        self._tops: dict[Path, Path] = {}
        self._snapshots: dict[Path, Snapshots] = {}
        self._pushed: dict[str, Pushed] = {}
        self._finding, self._pushing = anyio.Lock(), anyio.Lock()
        # Work that is on the remote and nowhere else.
        self._stranded: set[str] = set()

    async def send(self, task: AgentTask) -> Shipment:
        directory = task.scope.directory
        top = await self._top(directory)
        root = max(top, *(root for root in task.scope.roots if directory.is_relative_to(root)))
        if root not in self._snapshots:
            self._snapshots[root] = Snapshots(top, root, (*self._private, *task.scope.private))
        with failing_as("The workspace could not be pushed to git_remote"):
            snapshot = await self._snapshots[root].take()
            departure = await self._branches.depart(task.worktree, snapshot) if task.worktree else None
            commit = departure.commit if departure else snapshot.commit
            # In turn, so that the history goes out only once.
            async with self._pushing:
                if commit not in self._pushed:
                    self._pushed[commit] = await self.transport.push(top, commit, self._owner)
        return Shipment(
            self._pushed[commit],
            "." if departure else root.relative_to(top).as_posix(),
            directory.relative_to(top).as_posix(),
            None if departure else snapshot.head,
            departure,
        )

    async def receive(self, shipment: Shipment, outcome: Outcome, link: RemoteLink) -> None:
        departure, work = shipment.departure, outcome.work
        if departure is None or work is None:
            return
        self._stranded.add(work.ref)
        with failing_as(f"The agent's work is at {work.ref} on git_remote, but could not be made a branch"):
            await self.transport.fetch(Path(departure.worktree.repository), work)
            worktree = await self._branches.arrive(departure, work.commit, outcome.report.host, outcome.note)
        self._stranded.discard(work.ref)
        link.returned(worktree)
        if worktree.branch != departure.worktree.branch:
            raise CallFailure(
                Cause.WORKTREE,
                f"The agent's work conflicts with what another call put on {departure.worktree.branch} "
                f"meanwhile. It is on {worktree.branch}.",
            )

    async def clear(self, is_dead: Callable[[str], Awaitable[bool]], *, in_flight: bool) -> None:
        """Deletes this owner's refs and dead owners'. The work of calls still `in_flight` is spared."""
        if (top := next(iter(self._tops.values()), None)) is None:
            return
        owners = {ref: ref.split("/")[2] for ref in await self.transport.refs(top)}
        gone = {owner for owner in set(owners.values()) if await is_dead(owner)}
        if not in_flight:
            gone.add(self._owner)
        sent = {pushed.ref for pushed in self._pushed.values()}
        refs = {ref for ref, owner in owners.items() if owner in gone or ref in sent} - self._stranded
        await self.transport.delete(top, sorted(refs))

    async def _top(self, directory: Path) -> Path:
        async with self._finding:
            if directory not in self._tops:
                try:
                    self._tops[directory] = await repository_of(directory)
                except Refusal as refusal:
                    raise CallFailure(Cause.WORKTREE, str(refusal)) from None
        return self._tops[directory]
