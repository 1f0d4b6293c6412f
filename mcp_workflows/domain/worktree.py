"""What is known of a git worktree, and of a merge of several."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from mcp_workflows.domain.checks import CheckResult, Gate, Outcome
from mcp_workflows.domain.verdict import NOTHING_KNOWN, News, Obstacle, RejectionCause, Verdict

# The `base` that stands for HEAD with all that is uncommitted.
WORKING_TREE = "working-tree"

_MAX_NAMED = 5


@dataclass(frozen=True)
class BaseMoved:
    """The branch that a merge's branch was cut from has moved on. This is how the two fare together."""

    branch: str
    commit: str
    # None if the two branches merge cleanly and there was no gate to run.
    together: Outcome | None
    output: str = ""


@dataclass(frozen=True)
class Worktree:
    """A checkout with a branch of its own, as it was when last opened or saved."""

    repository: str
    path: str
    branch: str
    # The commit it was cut from.
    base: str = ""
    # False only once the worktree was removed, because it was unchanged, has landed or was discarded.
    kept: bool = True
    changed_files: tuple[str, ...] = ()
    # What the script calls it.
    name: str = ""
    # The tip of its branch when it was last saved.
    commit: str = ""
    # Read `verdict` instead: this may be about an earlier commit.
    last_verdict: Verdict = NOTHING_KNOWN
    # The command that makes it ready.
    setup: str = ""
    # Its branch is one that work is merged into.
    is_target: bool = False
    # The worktree belongs to a `change()`, whose work is not vouched for until it has landed.
    is_of_change: bool = False
    # The user's branch that a target was cut from.
    base_branch: str = ""
    base_moved: BaseMoved | None = None
    # Since this commit, only this chain's calls of `merge()` have moved a target's branch.
    ours_since: str = ""
    # An earlier run of the chain made it, and this one has not used it.
    left_over: bool = False
    # The machine that did the work, if not this one. There is then only the branch, and no folder.
    host: str = ""
    # Files whose uncommitted changes the branch holds too, because the agent built on them.
    carried: tuple[str, ...] = ()
    # The uncommitted files that its base lacks, because they hold a secret.
    secret_files: tuple[str, ...] = ()
    # Other branches that were created in it.
    branches: tuple[str, ...] = ()

    # A writer has been in the folder since the worktree was last saved.
    dirty: bool = False
    # Git's reason, if the last save failed.
    unsaved: str = ""
    # What is in the folder and not on the branch.
    nested: tuple[str, ...] = ()
    overlooked: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    with_secrets: tuple[str, ...] = ()
    edited_includes: tuple[str, ...] = ()
    only_in_reflog: bool = False
    # Anything else that a person should know. No code reads it.
    remark: str = ""

    # Only a later look at the repository sets these two fields: whether the branch was deleted, and whose
    # rejected commits it holds.
    gone: bool = False
    built_on_rejected: str = ""

    @property
    def title(self) -> str:
        return self.name or self.branch

    @property
    def tip(self) -> str:
        return self.commit or self.base

    @property
    def verdict(self) -> Verdict:
        return self.last_verdict.about(self.tip)

    @property
    def off_branch(self) -> tuple[str, ...]:
        return (*self.nested, *self.overlooked, *self.with_secrets, *self.edited_includes, *self.ignored)

    def after(self, news: News) -> "Worktree":
        return replace(self, last_verdict=self.verdict.after(news))

    def obstacle(self) -> Obstacle | None:
        """Why its work must not land as it is: the one rule of the queue, the command and the reports."""
        own = self.verdict.obstacle()
        if self.unsaved or (self.dirty and not own):
            return Obstacle("conflict", "some of its work is not committed")
        if self.nested:
            return Obstacle("conflict", "some of its work is only in a nested repository")
        if self.with_secrets:
            return Obstacle("conflict", f"some of its work holds a secret: {_named(self.with_secrets)}")
        if self.built_on_rejected and self.verdict.rejected != "script":
            return Obstacle("gate", f"it holds the work of {self.built_on_rejected}, which was rejected")
        if (moved := self.base_moved) and moved.together in ("failed", "unjudged"):
            return Obstacle("gate", f"{moved.branch} has moved, and the two do not pass together", "merge")
        if own and self.is_target and self.verdict.unfinished:
            return replace(own, why="its merge did not finish")
        if self.is_of_change and self.verdict.rejected != "script":
            return Obstacle("gate", "its change has not landed")
        if not own and self.left_over:
            return Obstacle("gate", "an earlier run left it, and this one did not use it")
        return own

    def obstacle_in_merge(self, *, has_gate: bool) -> Obstacle | None:
        """A new merge tries another combination, and its own gate judges the work again."""
        obstacle = self.obstacle()
        is_cleared = obstacle and obstacle.cleared_by in (("merge", "gate") if has_gate else ("merge",))
        return None if is_cleared else obstacle

    @property
    def note(self) -> str:
        """What the user must know before merging."""
        facts = (
            (self.verdict.reason, "{}"),
            (self.unsaved, "The work could not be checked or committed, and is left as it is: {}"),
            (self.remark, "{}"),
            (
                _named(self.nested),
                "Work in nested repositories is only in the folder, not on the branch: {}.",
            ),
            (_named(self.with_secrets), "These files hold a secret, so they are only in the folder: {}."),
            (_named(self.edited_includes), "Edits of included files are only in the folder: {}."),
            (_named(self.overlooked), "Git was told to overlook changes to: {}."),
            (_named(self.ignored), "Ignored files are only in the folder, not on the branch: {}."),
            (
                self.only_in_reflog,
                "The branch is unchanged, but `git reflog` in the folder shows other commits.",
            ),
        )
        return " ".join(sentence.format(fact) for fact, sentence in facts if fact)

    def as_json(self) -> dict[str, Any]:
        verdict, obstacle = self.verdict, self.obstacle()
        return {
            **{key: getattr(self, key) for key in _JSON_KEYS},
            "gate": verdict.gate,
            "merged": verdict.merged,
            "rejected": verdict.rejected,
            "unfinished": verdict.unfinished,
            "obstacle": obstacle and obstacle.why,
            "base_moved": self.base_moved and asdict(self.base_moved),
        }


_JSON_KEYS = (
    *(
        "name",
        "repository",
        "path",
        "branch",
        "base",
        "commit",
        "kept",
        "changed_files",
        "note",
        "off_branch",
    ),
    *("host", "carried", "setup", "branches", "left_over", "is_target", "gone"),
)


def _named(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


@dataclass(frozen=True)
class Rejection:
    name: str
    cause: RejectionCause
    output: str


@dataclass(frozen=True)
class Merge:
    """Each worktree that was offered is merged, unchanged or rejected."""

    branch: str
    commit: str
    merged: tuple[str, ...] = ()
    unchanged: tuple[str, ...] = ()
    rejected: tuple[Rejection, ...] = ()
    # The gate that `commit` passed, and its result.
    gate: Gate | None = None
    check: CheckResult | None = None
    # Where that gate ran.
    directory: str = ""

    def as_value(self) -> dict[str, Any]:
        """The merge as a script and the `merge` command give it."""
        return {
            "branch": self.branch,
            "commit": self.commit or None,
            "merged": list(self.merged),
            "unchanged": list(self.unchanged),
            "rejected": [asdict(rejection) for rejection in self.rejected],
            "check": self.check and self.check.as_value(),
            **({"untested": True} if self.merged and not self.gate else {}),
        }
