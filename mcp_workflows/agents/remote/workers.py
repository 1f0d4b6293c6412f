"""A run's workers, as its place and its backends see them: they do an errand, whoever is lost on the way."""

import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

import anyio

from mcp_workflows.agents.remote import load_temporal
from mcp_workflows.agents.remote.errand import Errand
from mcp_workflows.agents.remote.git_transport import GitTransport, failing_as
from mcp_workflows.agents.remote.messages import AgentJob, Host, Order, Outcome, Pushed, Result, Site
from mcp_workflows.agents.remote.shipping import Shipping, root_of
from mcp_workflows.agents.remote.snapshots import repository_of
from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Temporal
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import Entry, RemoteLink
from mcp_workflows.domain.checks import Revision
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.text import one_line
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.git.refs import branch_tip

if TYPE_CHECKING:
    from temporalio.client import Client

    from mcp_workflows.agents.remote.dispatcher import Dispatcher

# A call that has outlived this many workers may be what kills them.
_MAX_LOST_WORKERS = 4
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 8
# A slot on the worker that holds the worktree is worth about as much waiting as a new checkout costs.
_HOLDER_PATIENCE_SECONDS = 5


async def reach_workers(settings: Temporal, directory: Path) -> tuple["Client", GitTransport]:
    """Raises `Refusal` if the server, the git remote or the workspace will not do."""
    top = await repository_of(directory)
    await load_temporal()
    from mcp_workflows.agents.remote.connection import connect

    return await connect(settings), await GitTransport.reach(settings.git_remote, top)


@dataclass
class Holding:
    """What the owner knows of a worktree's folders, which are on workers."""

    name: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    # The worker that last wrote in the worktree, and the worktree's state there.
    holder: Host | None = None
    saved: Worktree | None = None
    # All workers that have a folder for the worktree.
    hosts: set[Host] = field(default_factory=set)
    setup_access: Access = Access.WRITE
    is_set_up: bool = False
    # Writers take turns, as they may be on different machines.
    writing: anyio.Lock = field(default_factory=anyio.Lock)

    @property
    def has_more_than_its_branch(self) -> bool:
        return bool(self.saved and (self.saved.off_branch or self.saved.unsaved))


class RemoteWorkers:
    """A run's connection to the task queue, made when it is first needed. It lasts for its `async with`."""

    def __init__(
        self, settings: Temporal, directory: Path, home: Home, notice: Callable[[str], None]
    ) -> None:
        # By the worktree's path.
        self.holdings: dict[str, Holding] = defaultdict(Holding)
        self._settings = settings
        self._directory = directory
        self._private = (*home.private, home.worktrees)
        self._notice = notice
        self._lock = anyio.Lock()
        self._dispatcher: Dispatcher | None = None

    async def dispatcher(self) -> "Dispatcher":
        async with self._lock:
            if self._dispatcher is None:
                try:
                    client, transport = await reach_workers(self._settings, self._directory)
                except Refusal as refusal:
                    raise CallFailure(Cause.WORKER, str(refusal)) from None
                from mcp_workflows.agents.remote.dispatcher import Dispatcher, new_owner

                owner = new_owner()
                shipping = Shipping(transport, owner, self._private)
                self._dispatcher = Dispatcher(
                    client, self._settings, owner, shipping, self._notice, self._tasks
                )
            return self._dispatcher

    async def do(self, errand: Errand) -> Result:
        """Raises `CallFailure`.

        When it returns, the errand's edits are on the branch or in the user's folder.
        """
        dispatcher, link, at = await self.dispatcher(), errand.link, errand.at
        holding = self.holdings[at.path] if isinstance(at, Worktree) else Holding()
        lost, pause, prefers_holder = 0, _FIRST_PAUSE_SECONDS, True
        while lost < _MAX_LOST_WORKERS:
            async with AsyncExitStack() as stack:
                if errand.message is not None:
                    await stack.enter_async_context(holding.writing)
                outcome = await self._attempt(dispatcher, errand, holding, prefers_holder=prefers_holder)
            if outcome and outcome.failure:
                raise outcome.failure.exception()
            if outcome and outcome.result:
                return outcome.result
            prefers_holder = False
            if outcome is None:
                lost += 1
                link.record(Entry("note", "The worker was lost, and with it what it had not reported."))
            else:
                link.record(Entry("note", f"The worker {outcome.report.host.name} handed the call back."))
                await anyio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            errand.go_on()
            if isinstance(errand.job, AgentJob):
                await cast(RemoteLink, link).wait_for_backoff()
        raise CallFailure(
            Cause.WORKER,
            f"{lost} workers in turn went silent during this call. See their logs, "
            "or if they are only slow, raise silence_seconds under [temporal].",
        )

    async def release(self, worktree: Worktree) -> None:
        if (holding := self.holdings.pop(worktree.path, None)) and (dispatcher := self._dispatcher):
            for host in holding.hosts & dispatcher.hosts:
                await dispatcher.release(host, holding.name)

    async def _attempt(
        self, dispatcher: "Dispatcher", errand: Errand, holding: Holding, *, prefers_holder: bool
    ) -> Outcome | None:
        from mcp_workflows.agents.remote.attempt import RemoteAttempt

        shipping, at, scope = dispatcher.shipping, errand.at, errand.scope
        if isinstance(errand.job, AgentJob):
            cast(RemoteLink, errand.link).moved("")
        top = Path(at.repository) if at else await shipping.top(scope.directory)
        site = replace(await _site(shipping, top, errand, holding), message=errand.message)
        taken = site.start.commit

        async def take_edits(edits: Pushed) -> None:
            nonlocal taken
            await shipping.fetch(top, edits)
            if isinstance(at, Worktree):
                await shipping.move_branch(top, at.branch, taken, edits.commit)
            else:
                await shipping.apply(top, taken, edits.commit)
            taken = edits.commit

        def ended(outcome: Outcome) -> None:
            _note(holding, errand, outcome)

        insists = holding.has_more_than_its_branch
        host = holding.holder if holding.holder in dispatcher.hosts and (prefers_holder or insists) else None
        attempt = RemoteAttempt(errand, take_edits)
        order = Order(
            dispatcher.owner,
            attempt.id,
            self._settings.silence_seconds,
            scope.access,
            site,
            errand.job,
            _HOLDER_PATIENCE_SECONDS if host and not insists else None,
        )
        outcome = await dispatcher.send(order, attempt, host, ended)
        if attempt.failure:
            raise attempt.failure
        if outcome and outcome.result and outcome.result.made:
            await shipping.fetch(top, outcome.result.made)
        is_cut_off = not (outcome and (outcome.result or outcome.failure))
        if is_cut_off and attempt.host and not errand.can_be_repeated:
            raise CallFailure(
                Cause.WORKER,
                f"The worker {attempt.host.name} left during the command, which may have had effects outside "
                "its worktree. Resume the run to run it again.",
            )
        return outcome

    async def __aenter__(self) -> Self:
        self._tasks = await anyio.create_task_group().__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._dispatcher:
                await to_the_end(self._dispatcher.close())
        finally:
            self._tasks.cancel_scope.cancel()
            await self._tasks.__aexit__(None, None, None)


async def _site(shipping: Shipping, top: Path, errand: Errand, holding: Holding) -> Site:
    at, scope = errand.at, errand.scope
    if isinstance(at, Revision):
        site = await shipping.site(top, at.commit, errand.since or at.commit, scope, errand.text)
        return replace(site, setup=at.setup, setup_access=scope.access)
    if at:
        with failing_as(f"The branch {at.branch} could not be read"):
            tip = await branch_tip(top, at.branch) or at.tip
        site = await shipping.site(top, tip, at.base, scope, errand.text)
        return replace(site, worktree=holding.name, setup=at.setup, setup_access=holding.setup_access)
    snapshot = await shipping.snapshot(scope)
    if snapshot.withheld:
        errand.link.warn(
            "Workers do not get uncommitted files that hold a secret: "
            f"{one_line(', '.join(snapshot.withheld), 200)}."
        )
    site = await shipping.site(top, snapshot.commit, snapshot.head, scope, errand.text)
    return replace(site, root=root_of(scope, top).relative_to(top).as_posix())


def _note(holding: Holding, errand: Errand, outcome: Outcome) -> None:
    host, before = outcome.report.host, holding.saved
    holding.hosts.add(host)
    if not outcome.saved:
        return
    if before and host != holding.holder and holding.has_more_than_its_branch:
        say = errand.link.warn if isinstance(errand.job, AgentJob) else errand.link.doubt
        say(f"A worker has left, and with it what a worktree held beside its branch. {before.note}")
    holding.holder, holding.saved = host, outcome.saved
    if errand.at is None and outcome.saved.note:
        errand.link.doubt(
            f"Not all that an agent did on a worker came back to your folder. {outcome.saved.note}"
        )
