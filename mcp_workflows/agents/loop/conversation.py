"""A conversation and its checkpoint: a line of JSON about the whole, then a line for each message.

A message is serialized once, and is sent the same way before and after a checkpoint, so that whatever
goes on from it is served from the provider's cache.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter

from mcp_workflows.domain.errors import CallFailure, Cause

_FORMAT = "loop-1"

# Now, in the thread that imports this, or its first use would hold up the event loop.
ModelMessagesTypeAdapter.rebuild()


@dataclass
class Conversation:
    # The schema of the answer tool. The first call fixes it, because tools lead the cached prefix.
    tool_schema: dict[str, Any] | None = None
    # The schema that the latest prompt asked for, and the answer to that prompt once there is one.
    asked: dict[str, Any] | None = None
    answer: str | None = None
    messages: list[ModelMessage] = field(default_factory=list)
    _lines: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, checkpoint: str) -> "Conversation":
        head, *lines = checkpoint.split("\n")
        try:
            about = json.loads(head)[_FORMAT]
            messages = ModelMessagesTypeAdapter.validate_json(f"[{','.join(lines)}]")
            return cls(about["tool_schema"], about["asked"], about["answer"], messages, lines)
        except (ValueError, LookupError, TypeError):
            raise CallFailure(
                Cause.PROVIDER,
                "This conversation was recorded by another kind of backend, so it cannot go on here. "
                "Use the model that started it, or run its first call again.",
            ) from None

    def add(self, *messages: ModelMessage) -> None:
        self.messages += messages
        self._lines += [ModelMessagesTypeAdapter.dump_json([message]).decode()[1:-1] for message in messages]

    def start_over(self, message: ModelMessage) -> None:
        self.messages, self._lines = [], []
        self.add(message)

    def dump(self) -> str:
        about = {"tool_schema": self.tool_schema, "asked": self.asked, "answer": self.answer}
        return "\n".join([json.dumps({_FORMAT: about}), *self._lines])
