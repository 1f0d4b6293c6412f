"""Checks and gates: what must pass, what a run of it found, and what that says of a commit."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from mcp_workflows.domain.access import Access

# Trouble on the machine gives "unjudged", which says nothing about the work.
Outcome = Literal["passed", "failed", "unjudged"]


@dataclass(frozen=True)
class Gate:
    """What work must pass to count."""

    # All commands run, also after one has failed.
    commands: tuple[str, ...]
    access: Access
    # What already fails where the work started is tolerated.
    baseline: bool = False
    # The ids of failures that must now pass.
    fixes: tuple[str, ...] = ()
    # Globs of the files that the work may not change.
    protect: tuple[str, ...] = ()
    may_drop_tests: bool = False
    # The causes that the work is for. Fewer failures must have them than where the work started.
    reduces: tuple[str, ...] = ()
    # With any command here, the work may not change that command's script, an existing test or a check's
    # configuration.
    protect_checks: tuple[str, ...] = ()

    def without_aims(self) -> "Gate":
        """The gate without `fixes` and `reduces`, for a commit other than the work that they were set for."""
        return replace(self, fixes=(), reduces=())

    def for_anyone(self) -> "Gate":
        """The gate for work that may also change what is protected, such as the user's own commits."""
        return replace(self.without_aims(), protect=(), protect_checks=())

    @property
    def protected(self) -> str:
        """What the work may not change, in words. Empty if it may change anything."""
        checks = ["an existing test, or a check's script or configuration"] * bool(self.protect_checks)
        return ", ".join([*self.protect, *checks])

    @property
    def command(self) -> str:
        """The commands as one text, for people and agents to read."""
        return "; ".join(self.commands)


@dataclass(frozen=True)
class Revision:
    """A commit to check, as a fresh clone would have it."""

    repository: str
    commit: str
    # A command that runs before each check, such as a build.
    setup: str = ""
    # Ignored files that the trial gets from the user's checkout, to find out whether a check needs them.
    borrowed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Failure:
    """A failing test or a diagnostic."""

    # The id stays the same when the file is edited.
    id: str
    file: str | None
    line: int | None
    message: str
    # Failures of one origin share a cause.
    cause: str


@dataclass(frozen=True)
class CheckResult:
    """What `check()` gives a script. The counts are None where the output does not tell them."""

    ok: bool
    code: int
    passed: int | None = None
    skipped: int | None = None
    failures: tuple[Failure, ...] = ()
    output: str = ""

    def as_value(self) -> dict[str, Any]:
        return {**asdict(self), "failures": [asdict(failure) for failure in self.failures]}


@dataclass(frozen=True)
class Judgement:
    """What a gate says of one commit."""

    outcome: Outcome
    # A child of the commit that was offered, if the gate regenerated tracked files. Empty for a folder.
    commit: str = ""
    # For a failure, what is newly wrong. For "unjudged", the cause and its setting.
    message: str = ""
    result: CheckResult | None = None
    # The ids of tests that failed and then passed on the same commit.
    flaky: tuple[str, ...] = ()
    # It passed because new tests make up in number for some that no longer run.
    has_replaced_tests: bool = False
