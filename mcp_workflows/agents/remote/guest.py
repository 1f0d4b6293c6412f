"""What a worker holds for one run, and how it does that run's jobs: as they are done on any machine."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import Protocol

from anyio import to_thread

from mcp_workflows.agents.coding import is_coding_agent
from mcp_workflows.agents.remote.clone import Clone, Repository
from mcp_workflows.agents.remote.desk import Desk
from mcp_workflows.agents.remote.git_transport import failing_as
from mcp_workflows.agents.remote.messages import AgentJob, CheckJob, GitJob, Order, Result, ShellJob
from mcp_workflows.agents.remote.preparing import install
from mcp_workflows.agents.remote.servers import offered
from mcp_workflows.agents.remote.worker_link import MessagesCame, WorkerLink
from mcp_workflows.agents.tools.mcp_servers import McpServers
from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Access, Grants, Scope
from mcp_workflows.domain.backend import AgentTask, Backend, Reply
from mcp_workflows.domain.checks import Revision
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.allowed_folders import AllowedFolders
from mcp_workflows.workspace.checks.judge import Judge
from mcp_workflows.workspace.checks.runner import CheckOrder, local_runner
from mcp_workflows.workspace.commands.caches import caches_of, remove_folder
from mcp_workflows.workspace.local_place import LocalPlace
from mcp_workflows.workspace.worktrees.trials import Trials

logger = logging.getLogger(__name__)

# The run's MCP servers are shared, and warn whichever agent is using them.
_LINK: ContextVar[WorkerLink] = ContextVar("link")


class Machine(Protocol):
    """What a worker's own config decides."""

    home: Home
    config: Config
    grants: Grants

    def admit(self, order: Order) -> None:
        """Raises `Refusal`."""

    def backend(self, job: AgentJob, servers: McpServers) -> Backend: ...


class Guest:
    def __init__(self, owner: str, clone: Clone, machine: Machine) -> None:
        self._clone, self._machine, self._folder = clone, machine, clone.runs / owner
        home, config = machine.home, machine.config
        self._trials = Trials(self._folder)
        self._runner = local_runner(self._trials, home, config)
        self._place = LocalPlace(self._trials, Judge(self._trials, home, config))
        self._servers = McpServers(config.mcp_servers, Path.cwd(), _warn)
        self._backends: dict[tuple[str, bool], Backend] = {}
        self._folders: dict[Path, AllowedFolders] = {}
        self._desks: dict[str, Desk] = {}
        self._scratch = home.scratch_of(f"worker-{owner}")

    @asynccontextmanager
    async def staying(self) -> AsyncIterator[None]:
        try:
            async with self._servers:
                yield
        finally:
            await to_the_end(self._leave())

    async def release(self, name: str) -> None:
        if desk := self._desks.pop(name, None):
            if desk.worktree.unsaved or desk.worktree.nested:
                self._keep(desk)
            await desk.remove()

    async def check(self, order: Order, link: WorkerLink) -> Result:
        """For a check or a hook, which work in a trial checkout."""
        job, site = order.job, order.site
        repository = await self._prepared(order, link)
        scope = self._scope(order, repository.top, order.access)
        revision = Revision(str(repository.top), site.start.commit, site.setup)
        if isinstance(job, CheckJob):
            asked = CheckOrder(job.commands, revision, job.limits, job.alone)
            results = await self._runner.run(asked, scope, link)
            result, made = Result(results=results), results.regenerated or revision.commit
        else:
            judgement = await self._place.run_hooks(revision, site.base, scope, link)
            result, made = Result(judgement=judgement), judgement.commit
        return (
            result
            if made == revision.commit
            else replace(result, made=await repository.push(made, order.owner))
        )

    @asynccontextmanager
    async def desk(self, order: Order, link: WorkerLink) -> AsyncIterator[Desk]:
        """The order's worktree, at its start."""
        repository, name = await self._prepared(order, link), order.site.worktree or order.attempt
        if name not in self._desks:
            self._desks[name] = Desk(repository, self._folder / name, order)
        async with AsyncExitStack() as stack:
            if order.site.worktree is None:
                stack.push_async_callback(lambda: to_the_end(self.release(name)))
            await stack.enter_async_context(self._desks[name].visited(order))
            yield self._desks[name]

    async def work(self, order: Order, desk: Desk, link: WorkerLink) -> Result:
        job, site, top = order.job, order.site, Path(desk.worktree.repository)
        async with desk.arranging:
            await self._place.set_up(desk.worktree, self._scope(order, top, site.setup_access), link)
        has_own_shell = isinstance(job, AgentJob) and is_coding_agent(job.route.model)
        place = self._place.for_coding_agents() if has_own_shell else self._place
        async with place.enter(self._scope(order, top, order.access), desk.worktree) as inside:
            scope = _within_root(inside, desk.worktree, site.root)
            if isinstance(job, AgentJob):
                if site.message is not None:
                    link.push_edits = partial(desk.push_draft, site.message)
                return Result(await self._answer(job, scope, desk.worktree if site.worktree else None, link))
            if isinstance(job, ShellJob):
                await link.before_tool("command")
                done = await place.run_command(job.command, scope, link, job.seconds, job.stdin, job.env)
            elif isinstance(job, GitJob):
                done = await place.query_git(job.arguments, scope, link, None)
            else:
                return Result()
            return Result(command=replace(done, saved=()))

    async def hand_in(self, order: Order, desk: Desk, link: WorkerLink) -> Worktree:
        """Work that cannot be pushed is kept on this worker."""
        try:
            link.hand_in(await desk.save(order.site.message or ""))
        except CallFailure as failure:
            kept = self._keep(desk)
            await desk.remove()
            raise CallFailure(failure.cause, f"{kept} {failure.message}".strip()) from None
        return desk.worktree

    def _keep(self, desk: Desk) -> str:
        folder = self._clone.kept / Path(desk.worktree.path).name
        if not desk.move_files(folder):
            return ""
        logger.warning("Work that could not be handed in is kept in %s", folder)
        return f"The files are kept in {folder}."

    async def _answer(
        self, job: AgentJob, scope: Scope, worktree: Worktree | None, link: WorkerLink
    ) -> Reply:
        _LINK.set(link)
        if (kind := (job.route.model, job.economy)) not in self._backends:
            self._backends[kind] = self._machine.backend(job, self._servers)
        task = AgentTask(
            prompt=await to_thread.run_sync(_with_inputs_here, job, scope),
            route=job.route,
            scope=replace(scope, web=job.web, instructions_from=job.instructions_from),
            schema=job.schema,
            instructions=job.instructions,
            tools=None if job.tools is None else frozenset(job.tools),
            conversation=job.conversation,
            fork=job.fork,
            mcp=offered(job.mcp, self._machine.config.mcp_servers, link.warn),
            gate=job.gate,
            worktree=worktree,
            lasting_folder=worktree is not None,
            in_new_session=job.in_new_session,
            try_gate=link.try_gate if job.may_try_gate else None,
        )
        while True:
            try:
                return await link.watchdog.watch(self._backends[kind].run(task, link))
            except MessagesCame:
                conversation = link.conversation
                task = replace(task, prompt=None, conversation=conversation, fork=False, in_new_session=False)

    async def _prepared(self, order: Order, link: WorkerLink) -> Repository:
        async def install_in(top: Path) -> None:
            logger.info("Preparing %s", top)
            # The worktree's setup may write, also for a job that may only read.
            access = Access.WRITE if order.site.setup_access is Access.READ else order.site.setup_access
            await install(order.site, replace(self._scope(order, top, access), directory=top), link)

        with link.busy():
            return await self._clone.prepared(order.site, install_in)

    def _scope(self, order: Order, top: Path, access: Access) -> Scope:
        """The order's scope in a prepared checkout, with this machine's own grants and limits."""
        home, config = self._machine.home, self._machine.config
        if top not in self._folders:
            self._folders[top] = AllowedFolders(top, home, config, self._machine.grants, self._scratch)
        scope = self._folders[top].scope(top / order.site.directory, access, web=False)
        readable = (*config.read_paths, self._clone.objects)
        # Build caches outlast a change of the lock files.
        return replace(scope, read_paths=readable, caches=caches_of(home, top.parents[1] / top.name))

    async def _leave(self) -> None:
        for name in list(self._desks):
            await self.release(name)
        for backend in self._backends.values():
            await backend.close()
        await self._trials.close()
        for folder in (self._folder, self._scratch):
            await to_thread.run_sync(remove_folder, folder)


def _warn(text: str) -> None:
    if link := _LINK.get(None):
        link.warn(text)


def _within_root(scope: Scope, worktree: Worktree, name: str) -> Scope:
    root = real(Path(worktree.path, name))
    if not (root.is_relative_to(worktree.path) and scope.directory.is_relative_to(root)):
        raise CallFailure(Cause.WORKTREE, f"The workspace {name} leads out of the repository.")
    return replace(scope, roots=(root,))


def _with_inputs_here(job: AgentJob, scope: Scope) -> str | None:
    """Puts the files in this worker's scratch folder, and gives the prompt that names them there."""
    prompt = job.prompt
    for path, text in job.inputs.items():
        assert scope.scratch is not None
        file = scope.scratch / PurePath(path.replace("\\", "/")).name
        with failing_as("An input could not be saved"):
            scope.scratch.mkdir(parents=True, exist_ok=True)
            if not file.is_symlink() and not file.exists():
                file.write_bytes(text.encode(errors="replace"))
        prompt = prompt and prompt.replace(path, str(file))
    return prompt
