"""What all of a run's live calls share."""

from dataclasses import dataclass

from mcp_workflows.engine.plan import Plan
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.turns.backoff import Backoff
from mcp_workflows.engine.turns.budget import Budget
from mcp_workflows.engine.turns.slots import Slots
from mcp_workflows.engine.worktrees.bases import Bases
from mcp_workflows.engine.worktrees.checkout import UsersCheckout
from mcp_workflows.engine.worktrees.names import Worktrees
from mcp_workflows.engine.worktrees.shared import Surroundings


@dataclass(frozen=True)
class Shared:
    plan: Plan
    recorder: Recorder
    slots: Slots
    backoff: Backoff
    budget: Budget
    worktrees: Worktrees

    @staticmethod
    def of(plan: Plan, recorder: Recorder) -> "Shared":
        slots = Slots(plan.settings.concurrency)
        return Shared(
            plan,
            recorder,
            slots,
            Backoff(slots, recorder, plan.config.throttle_timeout_seconds),
            Budget(recorder.state),
            Worktrees(Surroundings(plan, recorder, Bases(recorder), UsersCheckout(plan, recorder))),
        )
