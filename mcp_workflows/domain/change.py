"""What a run knows of each `change()`, and of each move of a branch."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from mcp_workflows.domain.checks import Judgement, Outcome
from mcp_workflows.domain.silencing import Silenced

Stage = Literal["waiting", "writing", "checking", "reviewing", "queued", "done"]
ChangeStatus = Literal["landed", "unchanged", "ready", "blocked", "rejected", "unjudged"]
# What an agent does for the call that asked for it.
Role = Literal["writer", "reviewer", "resolver"]
SetbackCause = Literal["check", "review", "unreviewed", "agent", "unsaved", "conflict", "gate"]


@dataclass(frozen=True)
class Setback:
    """Why one try of a change did not land. "gate" is the branch's, and "check" is the change's own."""

    cause: SetbackCause
    reason: str


@dataclass(frozen=True)
class Change:
    name: str
    task: str
    into: str
    after: tuple[str, ...] = ()
    # The commands of the change's gate, as text.
    check: str = ""
    stage: Stage = "waiting"
    status: ChangeStatus | None = None
    tries: int = 0
    gate: Outcome | None = None
    review: Literal["approved", "objected"] | None = None
    review_reason: str = ""
    conflicts_with: tuple[str, ...] = ()
    # The change's diff is from `base` to `commit`. Once it has landed, `commit` is on the branch.
    repository: str = ""
    base: str = ""
    commit: str = ""
    changed_files: tuple[str, ...] = ()
    # The writer's own words, or a value if the script gave a schema.
    account: Any = None
    # Why the change did not land.
    reason: str = ""
    # The script threw the change away, so it is no error.
    discarded: bool = False
    # The numbers of the change's own call and of the calls that it made.
    calls: tuple[int, ...] = ()
    # Set once the change has ended: the path of its worktree, and the call that made that worktree.
    worktree: str = ""
    origin: int = 0
    setbacks: tuple[Setback, ...] = ()
    silenced: tuple[Silenced, ...] = ()
    # The writer's commit message.
    message: str = ""

    @property
    def is_done(self) -> bool:
        """Whether changes that need it may go ahead."""
        return self.status in ("landed", "unchanged")

    def as_value(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "status": self.status,
            "commit": self.commit or None if self.status == "landed" else None,
            "changedFiles": list(self.changed_files),
            "account": self.account,
            "reason": self.reason or None,
            "review": self.review_reason if self.review else None,
            "setbacks": [asdict(each) for each in self.setbacks],
            "silenced": [asdict(each) for each in self.silenced],
        }


@dataclass(frozen=True)
class Counts:
    """The counts of a gate's tests and diagnostics. A count is None where the output does not tell it."""

    passed: int | None
    failing: int
    skipped: int | None

    @staticmethod
    def of(judgement: Judgement | None) -> "Counts | None":
        result = judgement.result if judgement else None
        return Counts(result.passed, len(result.failures), result.skipped) if result else None


@dataclass(frozen=True)
class Landing:
    """One move of a branch, from `base` to `commit`."""

    at: float
    repository: str
    branch: str
    base: str
    commit: str
    names: tuple[str, ...]
    # The commands of the gate, as text. Empty if there was none.
    check: str = ""
    before: Counts | None = None
    after: Counts | None = None
