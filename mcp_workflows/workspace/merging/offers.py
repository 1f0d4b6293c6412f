"""What a branch's queue is asked, and what it answers."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.checks import Gate, Judgement
from mcp_workflows.workspace.merging.conflicts import Conflict


@dataclass(frozen=True)
class Terms:
    """What must hold after work has landed, and where that is tried."""

    gate: Gate | None
    setup: str
    # The call's scope in the user's checkout.
    scope: Scope
    link: Link

    def with_gate(self, gate: Gate | None, directory: str) -> "Terms":
        """A command means something else in another folder."""
        scope = replace(self.scope, directory=Path(directory)) if gate and directory else self.scope
        return replace(self, gate=gate, scope=scope)


@dataclass(frozen=True)
class Squash:
    """Lands work as one commit on a straight line."""

    message: str
    # Tells this work from other work of the same name.
    task: str
    # The name and the commit of the work that it was built on, which may have landed squashed too.
    built_on: tuple[str, str] | None = None
    # A commit of a followed branch that the work has merged in. It stays a parent.
    follows: str = ""
    # The commit of the branch that the work was cut from. Only what the work changes from there lands.
    cut_from: str = ""


@dataclass(frozen=True, eq=False)
class Offer:
    name: str
    commit: str
    terms: Terms
    # None lands it with a merge commit.
    squash: Squash | None = None
    # The work passed this gate by itself, so it may mend a branch that fails.
    passed_alone: bool = False
    # False for a change, which is not offered again once the branch holds it.
    can_be_remade: bool = True
    # Set if `commit` resolves a conflict: the work itself, and the files that an agent resolved.
    resolves: tuple[str, tuple[str, ...]] | None = None


@dataclass(frozen=True)
class Decision:
    # "held" is for work that adds nothing to what the branch has.
    outcome: Literal["landed", "held", "conflict", "gate", "unjudged"]
    # For work that landed, its commit on the branch and that commit's parent.
    commit: str = ""
    parent: str = ""
    output: str = ""
    conflict: Conflict | None = None
    # The commit of the branch that the work was tried on.
    head: str = ""
    judgement: Judgement | None = None

    @property
    def is_on_branch(self) -> bool:
        return self.outcome in ("landed", "held")
