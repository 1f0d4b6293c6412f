"""A coding agent's checkpoint: a line of JSON about its session, then a line for each prompt and answer.

The program keeps the conversation. The lines say what it must still be told, and let a program without
sessions, or one that has lost the session, be told everything again.
"""

import json
from typing import Any, Literal

from mcp_workflows.agents.coding.program import Message
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.text import one_line, well_formed

Kind = Literal["task", "message", "answer"]

_OWN = "history"
_GO_ON = "You were interrupted. Go on with the task from where you were."
_STARTED_BEFORE = (
    "An earlier attempt at this was cut off, and may have left edits. Check before you repeat one."
)
_IN_FLIGHT = (
    "You were cut off while these tool calls were in flight:\n{calls}\n"
    "Each may or may not have taken effect, so check before you repeat one or rely on it."
)


class SessionLost(CallFailure):
    """The program could not open the session that a checkpoint names."""


class SessionHistory:
    """What one task's program was told and has answered. Each change is checkpointed at once."""

    def __init__(self, conversation: str | None, link: Link) -> None:
        self._link = link
        head, *self._lines = (conversation or "{}").split("\n")
        # Where the program keeps the conversation, in its own terms. Empty if it keeps none.
        self.session: Message = json.loads(head)
        if any(key.startswith("loop-") for key in self.session):
            raise CallFailure(
                Cause.PROVIDER,
                "This conversation was recorded by another kind of backend, so it cannot go on here. "
                "Use the model that started it, or run its first call again.",
            )
        own = self.session.pop(_OWN, {})
        # How many of the lines the session holds, and how many it will have read once it answers.
        self._held: int = own.get("held", 0)
        self._prompted = 0
        self._in_flight: list[str] = own.get("in_flight", [])
        self._has_worked: bool = own.get("has_worked", False)
        # The first format has no lines. For an agent without sessions, it has all of them in one text.
        if told := self.session.pop("told", None):
            self._lines, self.session = [_line("message", told)], {}
        self.is_whole: bool = own.get("is_whole", not self.session)
        self._whereabouts: str = own.get("whereabouts", "")

    @property
    def answer(self) -> str | None:
        """The answer that the conversation ends in, if it does."""
        kind, text = json.loads(self._lines[-1]) if self._lines else ("", "")
        return text if kind == "answer" else None

    def add(self, kind: Kind, text: str) -> None:
        self._lines.append(_line(kind, text))
        self.save()

    def take_messages(self, *, answered: bool = False) -> str:
        """Adds what the run has for the agent, and returns it."""
        if text := "\n\n".join(self._link.take_messages(answered=answered)).strip():
            self.add("message", text)
        return well_formed(text)

    def untold(self, whereabouts: str, heading: str = "") -> str:
        """All that the session lacks, as one prompt. `heading` goes before each task."""
        if self._in_flight:
            calls, self._in_flight = "\n".join(self._in_flight), []
            self.add("message", _IN_FLIGHT.format(calls=calls))
        if whereabouts and whereabouts != self._whereabouts:
            self._whereabouts = whereabouts
            self.add("message", whereabouts)
        self._prompted = len(self._lines)
        leads = {"task": heading, "message": "", "answer": "You answered:\n"}
        untold = [json.loads(line) for line in self._lines[self._held :]]
        texts = [leads[kind] + text for kind, text in untold]
        if self._has_worked and not self.session:
            texts.append(_STARTED_BEFORE)
        elif not untold or (self._has_worked and all(kind == "message" for kind, _ in untold)):
            texts.insert(0, _GO_ON)
        return "\n\n".join(texts)

    def reached(self, session: Message, *, told: bool = True) -> None:
        """The program is at work in that session. With `told`, the session holds every line."""
        self.session, self._has_worked = session, True
        if session and told:
            self._held = len(self._lines)
        self.save()

    def answered(self, text: str) -> None:
        """A message that came too late for the session stays to be told, so it goes after the answer."""
        if self.session:
            self._held = max(self._held, self._prompted)
            self._lines.insert(self._held, _line("answer", text))
            self._held += 1
        else:
            self._lines.append(_line("answer", text))
        self._in_flight, self._has_worked = [], False
        self.save()

    def forget_session(self) -> None:
        self.session, self._held = {}, 0

    def tool_starts(self, tool: str, arguments: Any) -> None:
        """For a tool that can change something. The checkpoint must be committed before it runs."""
        self._in_flight.append(f"- {tool} {one_line(json.dumps(arguments, ensure_ascii=False), 200)}")
        self._has_worked = True
        self.save()

    def tools_ended(self) -> None:
        """The session holds the results of all calls so far."""
        if self._in_flight:
            self._in_flight = []
            self.save()

    def save(self) -> None:
        own = {
            "held": self._held,
            "in_flight": self._in_flight,
            "has_worked": self._has_worked,
            "is_whole": self.is_whole,
            "whereabouts": self._whereabouts,
        }
        self._link.checkpoint("\n".join([json.dumps({**self.session, _OWN: own}), *self._lines]))


def _line(kind: Kind, text: str) -> str:
    return json.dumps([kind, well_formed(text)], ensure_ascii=False)
