"""What is known of a piece of work, and the one rule of whether it may land."""

from dataclasses import dataclass, replace
from typing import Literal

from mcp_workflows.domain.checks import Gate, Judgement, Outcome

RejectionCause = Literal["conflict", "gate", "unjudged"]

_MERGE_REJECTIONS: dict[RejectionCause, str] = {
    "conflict": "it conflicts with other work",
    "gate": "it failed the gate of the merge",
    "unjudged": "the gate of the merge could not judge it",
}


@dataclass(frozen=True)
class Began:
    """An agent or a merge has started on the work."""


@dataclass(frozen=True)
class Finished:
    """That agent or merge has come to its end."""


@dataclass(frozen=True)
class Judged:
    gate: Gate
    judgement: Judgement
    # The folder of the user's checkout that stands for the folder where the gate ran.
    directory: str


@dataclass(frozen=True)
class TurnedDown:
    """The script or a reviewer rejected the work. No gate can overrule that."""

    reason: str


@dataclass(frozen=True)
class LeftOut:
    """A merge rejected the work. That was about one combination, so another merge may try again."""

    cause: RejectionCause


@dataclass(frozen=True)
class Merged:
    pass


News = Began | Finished | Judged | TurnedDown | LeftOut | Merged


@dataclass(frozen=True)
class Obstacle:
    """Why work must not land as it is."""

    cause: RejectionCause
    why: str
    # What can clear the obstacle: any new merge, a merge with a gate of its own, or only new work.
    cleared_by: Literal["merge", "gate", "work"] = "work"


@dataclass(frozen=True)
class Verdict:
    """What is known of one commit. An edit makes a new commit, of which nothing is known yet."""

    commit: str = ""
    gate: Outcome | None = None
    gate_output: str = ""
    rejected: RejectionCause | Literal["script"] | None = None
    reason: str = ""
    merged: bool = False

    # The fields from here on are about the work, and outlast its commits.
    unfinished: bool = False
    # The gate that the work was last held to, and that gate's folder.
    held_to: Gate | None = None
    held_in: str = ""
    # The last commit that was turned down. Other work may have been built on it.
    turned_down: str = ""

    def about(self, commit: str) -> "Verdict":
        if commit == self.commit:
            return self
        return replace(self, commit=commit, gate=None, gate_output="", rejected=None, reason="", merged=False)

    def after(self, news: News) -> "Verdict":
        match news:
            case Began() | Finished():
                return replace(self, unfinished=isinstance(news, Began))
            case Judged(gate, judgement, directory) if judgement.commit == self.commit:
                output = judgement.message or (judgement.result.output if judgement.result else "")
                return replace(
                    self, gate=judgement.outcome, gate_output=output, held_to=gate, held_in=directory
                )
            case Judged(gate, _, directory):
                return replace(self, held_to=gate, held_in=directory)
            case TurnedDown(reason):
                return replace(self, rejected="script", reason=reason, turned_down=self.commit)
            case _ if self.rejected == "script":
                return self
            case LeftOut(cause):
                return replace(self, rejected=cause, merged=False)
            case _:
                return replace(self, rejected=None, merged=True)

    def obstacle(self) -> Obstacle | None:
        if self.rejected == "script":
            return Obstacle("gate", "the workflow rejected it")
        if self.unfinished:
            return Obstacle("gate", "its agent did not finish")
        if self.gate == "failed":
            # Another gate would not know what this one protected or required.
            is_strict = self.held_to and self.held_to != self.held_to.for_anyone()
            return Obstacle("gate", "it failed its gate", "work" if is_strict else "gate")
        if self.gate == "unjudged":
            return Obstacle("unjudged", "its gate could not judge it", "gate")
        if self.rejected:
            cleared_by: Literal["merge", "gate"] = "merge" if self.rejected == "conflict" else "gate"
            return Obstacle(self.rejected, _MERGE_REJECTIONS[self.rejected], cleared_by)
        return None


NOTHING_KNOWN = Verdict()
