"""One job for the workers, as its owner knows it from attempt to attempt."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from mcp_workflows.agents.remote.messages import AgentJob, GitJob, Job, ShellJob
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import Judgement, Revision
from mcp_workflows.domain.worktree import Worktree

_EDITS_LEFT = (
    "\n\nAn earlier attempt at this task was cut off, and may have left edits. "
    "Check the files as they are now before you change them."
)


@dataclass
class Errand:
    job: Job
    # The job's scope in the user's checkout.
    scope: Scope
    link: Link
    # None for the user's own folder.
    at: Worktree | Revision | None
    # The subject for the commit of the job's edits. None if the job makes no edits.
    message: str | None = None
    # For a hook: the commit since which the changes are staged.
    since: str = ""
    try_gate: Callable[[], Awaitable[Judgement]] | None = None
    # Whether the agent's conversation can go on from a checkpoint on another machine.
    takes_messages: bool = False
    # The latest conversation that a worker has reported.
    conversation: str | None = None
    # Messages for the agent that its conversation is not known to hold.
    unread: tuple[str, ...] = ()
    reached_outside: bool = False

    @property
    def text(self) -> str:
        """The text of the job, which may name the user's branches and commits."""
        job = self.job
        if isinstance(job, AgentJob):
            return f"{job.prompt or ''} {job.instructions_from} {job.conversation or ''}"
        if isinstance(job, ShellJob):
            return " ".join([job.command, *(job.env or {}).values()])
        if isinstance(job, GitJob):
            return " ".join(job.arguments)
        return " ".join(getattr(job, "commands", ()))

    @property
    def can_be_repeated(self) -> bool:
        """A command that was cut off leaves nothing behind, unless it could reach beyond its worktree."""
        return not (isinstance(self.job, ShellJob) and self.reached_outside)

    def go_on(self) -> None:
        """Prepares the next attempt from what the last one has reported."""
        if not isinstance(job := self.job, AgentJob):
            return
        if self.takes_messages and self.conversation:
            job = replace(job, prompt=None, conversation=self.conversation, fork=False, in_new_session=True)
        elif self.conversation and self.message is not None and job.prompt:
            job = replace(job, prompt=job.prompt.removesuffix(_EDITS_LEFT) + _EDITS_LEFT)
        self.job = replace(job, messages=self.unread)
