"""The backend of agents that work on Temporal workers."""

from collections.abc import Iterator
from dataclasses import replace

from anyio import to_thread

from mcp_workflows.agents.coding import is_coding_agent
from mcp_workflows.agents.providers import SAMPLING
from mcp_workflows.agents.remote import require_temporal
from mcp_workflows.agents.remote.errand import Errand
from mcp_workflows.agents.remote.messages import AgentJob
from mcp_workflows.agents.remote.workers import RemoteWorkers
from mcp_workflows.domain.backend import AgentTask, Capabilities, Link, Reply
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.access.secrets import secrets_of
from mcp_workflows.workspace.git.changes import INPUTS_FOLDER


def check_remote_model(spec: str) -> None:
    """Keys and programs are the workers' concern."""
    if spec == SAMPLING:
        raise Refusal(
            "The model sampling cannot run on a worker, as it needs the MCP client. "
            "Configure another model, or remove [temporal] from the config."
        )
    require_temporal()


class RemoteBackend:
    def __init__(self, workers: RemoteWorkers, spec: str, *, economy: bool = False) -> None:
        check_remote_model(spec)
        # A coding agent keeps its sessions on one machine, and by folder.
        portable = not is_coding_agent(spec)
        self.capabilities = Capabilities(
            streams=False,
            continues=portable,
            forks=portable,
            verifies=portable,
            reports_effects=portable,
            takes_messages=portable,
        )
        self._workers, self._economy = workers, economy

    async def run(self, task: AgentTask, link: Link) -> Reply:
        scope = task.scope
        job = AgentJob(
            prompt=task.prompt,
            route=replace(task.route, fallback=()),
            schema=task.schema,
            instructions=task.instructions,
            instructions_from=scope.instructions_from,
            tools=None if task.tools is None else tuple(task.tools),
            conversation=task.conversation,
            fork=task.fork,
            in_new_session=task.in_new_session,
            mcp=task.mcp,
            gate=task.gate,
            may_try_gate=task.try_gate is not None,
            stall_seconds=task.stall_seconds,
            web=scope.web,
            economy=self._economy,
            messages=(),
            inputs=await to_thread.run_sync(lambda: dict(_named_scratch_files(task))),
        )
        errand = Errand(
            job,
            scope,
            link,
            task.worktree,
            (task.commit_message or "Edits") if scope.access.can_write else None,
            try_gate=task.try_gate,
            takes_messages=self.capabilities.takes_messages,
        )
        while True:
            reply = (await self._workers.do(errand)).reply
            errand.unread = tuple(link.take_messages(answered=True)) if errand.takes_messages else ()
            if reply and not errand.unread:
                return reply
            errand.go_on()

    async def close(self) -> None:
        """The connection belongs to the run."""


def _named_scratch_files(task: AgentTask) -> Iterator[tuple[str, str]]:
    """A worker has a scratch folder of its own, so the files that the agent must read travel with it."""
    scratch, told = task.scope.scratch, f"{task.prompt} {task.conversation}"
    if scratch is None:
        return
    # A conversation names an input where a worker has put it.
    files = {file for file in scratch.glob(f"{INPUTS_FOLDER}/*") if file.name in told}
    if str(scratch) in told:
        files.update(file for file in scratch.rglob("*") if str(file) in told)
    for file in sorted(file for file in files if file.is_file() and real(file) == file):
        yield str(file), secrets_of(task.scope).find().mask(file.read_text("utf-8", "replace"))
