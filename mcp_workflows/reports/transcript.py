"""One call's prompt, transcript and outcome as a row of passages, for the views that lay them out."""

import json
from dataclasses import dataclass
from typing import Any

from mcp_workflows.domain.events import MessagesWaiting
from mcp_workflows.domain.run_state import CallState
from mcp_workflows.store.reading import CallDetail, JournalReader

_ASKED = {"agent": "Prompt", "shell": "Command", "check": "Command", "ask": "Question"}
_SAID = {"user": "User", "assistant": "Agent", "tool_call": "Tool", "tool_result": "Result", "note": "Note"}


@dataclass(frozen=True)
class Passage:
    # `prompt`, `answer`, `failure`, `unread`, or the role of a transcript's entry.
    kind: str
    # Neither is safe for a terminal or a page yet.
    heading: str
    text: str


def call_passages(reader: JournalReader, call: CallState) -> list[Passage]:
    """A person's message is journaled when it is sent, so one that the agent has not read is marked."""
    found = passages(reader.detail(call.record))
    for index, heading in unread_messages(reader, call, [(part.kind, part.text) for part in found]).items():
        found[index] = Passage("unread", heading, found[index].text)
    return found


def unread_messages(reader: JournalReader, call: CallState, said: list[tuple[str, str]]) -> dict[int, str]:
    """The index of each unread message in `said`, a list of roles and texts, with its heading."""
    if not any(role == "user" for role, _ in said):
        return {}
    waiting = reader.last(MessagesWaiting, call.record)
    unread = list(waiting.messages) if waiting else []
    heading = (
        "Not read yet: it waits for the next turn" if call.status.open else "Never read: the agent ended"
    )
    by_index = {}
    for index in reversed(range(len(said))):
        if unread and said[index] == ("user", unread[-1]):
            by_index[index] = heading
            unread.pop()
    return by_index


def passages(detail: CallDetail) -> list[Passage]:
    asked, outcome, said = detail.asked, detail.finished, detail.transcript
    choices = f"\nChoices: {' | '.join(asked.choices)}" if asked.choices else ""
    found = [
        Passage("prompt", _ASKED.get(asked.function, asked.function.capitalize()), asked.prompt + choices)
    ]
    # An agent's last words are its answer, which is shown once.
    if outcome and said and said[-1].role == "assistant" and said[-1].text == outcome.value:
        said = said[:-1]
    for entry in said:
        heading = " ".join(filter(None, (_SAID[entry.role], entry.tool)))
        found.append(Passage(entry.role, heading, entry.text))
    if outcome and outcome.value is not None:
        found.append(Passage("answer", "Answer", _value_text(outcome.value)))
    if outcome and outcome.message:
        heading = f"Failed: {outcome.cause}" if outcome.cause else outcome.status.capitalize()
        found.append(Passage("failure" if outcome.cause else "note", heading, outcome.message))
    return found


def _value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
