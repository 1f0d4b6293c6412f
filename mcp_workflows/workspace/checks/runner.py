"""Runs commands on a commit or in a folder. Nothing else about checks depends on the machine that does it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import Revision
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.workspace.checks.commands import run_commands
from mcp_workflows.workspace.checks.results import Results
from mcp_workflows.workspace.checks.slots import CheckSlots
from mcp_workflows.workspace.worktrees.trials import Trials


@dataclass(frozen=True)
class CheckOrder:
    commands: tuple[str, ...]
    # None stands for the scope's own folder, which must have been entered.
    revision: Revision | None
    # The seconds that each command may take.
    limits: Sequence[float]
    # No other check may run meanwhile.
    alone: bool = False


class CheckRunner(Protocol):
    async def run(self, order: CheckOrder, scope: Scope, link: Link) -> Results:
        """Raises `CallFailure` if the commands could not be run at all."""


class LocalRunner:
    def __init__(self, trials: Trials, slots: CheckSlots) -> None:
        self._trials, self._slots = trials, slots

    async def run(self, order: CheckOrder, scope: Scope, link: Link) -> Results:
        async with self._slots.take(alone=order.alone):
            if order.revision is None:
                return Results(await run_commands(order.commands, scope, link, order.limits))
            try:
                async with self._trials.checkout(order.revision, scope, link) as trial:
                    commands = await run_commands(order.commands, trial.scope, link, order.limits)
                    return Results(commands, await trial.regenerated() or "")
            except CallFailure as failure:
                if failure.cause is not Cause.SETUP:
                    raise
                return Results(failed_setup=failure.message)


def local_runner(trials: Trials, home: Home, config: Config) -> LocalRunner:
    return LocalRunner(trials, CheckSlots(home.data_dir / "check-slots", config.max_checks))
