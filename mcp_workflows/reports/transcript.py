"""One call's prompt, transcript and outcome as a row of passages, for the views that lay them out."""

import json
from dataclasses import dataclass
from typing import Any

from mcp_workflows.store.reading import CallDetail

_ASKED = {
    "agent": "Prompt",
    "shell": "Command",
    "ask": "Question",
    "git": "Git",
    "worktree": "Worktree",
    "merge": "Merge",
}
_SAID = {"user": "User", "assistant": "Agent", "tool_call": "Tool", "tool_result": "Result", "note": "Note"}


@dataclass(frozen=True)
class Passage:
    # `prompt`, `answer`, `failure`, or the role of a transcript's entry.
    kind: str
    # Neither is safe for a terminal or a page yet.
    heading: str
    text: str


def passages(detail: CallDetail) -> list[Passage]:
    asked, outcome, said = detail.asked, detail.finished, detail.transcript
    choices = f"\nChoices: {' | '.join(asked.choices)}" if asked.choices else ""
    found = [Passage("prompt", _ASKED[asked.function], asked.prompt + choices)]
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
