"""A conversation and its checkpoint: a short line of JSON about the whole, then a line for each step.

Steps are only ever appended, until a compaction, so the journal stores each once. A message is sent the
same way before and after a checkpoint, so whatever goes on from it is served from the provider's cache.
"""

import json
from collections.abc import Iterable
from typing import Any, Literal

from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from mcp_workflows.agents.requests.model import estimate_tokens, message_text
from mcp_workflows.domain.errors import CallFailure, Cause

# What the agent is told besides its prompts. A `message` outlasts compaction. A `nudge` is about one
# turn, and `rest` is the nudge that asks for the rest of an answer that was cut short.
Notice = Literal["message", "nudge", "rest"]

_FORMAT = "loop-2"
# It has the answer in its first line too, and all of a turn's results in one line.
_EARLIER_FORMAT = "loop-1"

# Now, in the thread that imports this, or its first use would hold up the event loop.
ModelMessagesTypeAdapter.rebuild()


def notice(text: str, kind: Notice) -> ModelRequest:
    return ModelRequest([UserPromptPart(text)], metadata={"notice": kind})


def notice_kind(message: ModelMessage) -> Notice | None:
    return (message.metadata or {}).get("notice")


class Conversation:
    """The messages of an agent, which can be saved at any moment, even while its tools run.

    Adding a step costs the same however long the conversation is.
    """

    def __init__(self, tool_schema: dict[str, Any] | None = None) -> None:
        # The schema of the answer tool. The first call fixes it, because tools lead the cached prefix.
        self.tool_schema = tool_schema
        # The schema that the latest prompt asked for.
        self.asked: dict[str, Any] | None = None
        # Where the agent is: as its system prompt says, and a digest of what it was last told.
        self.whereabouts = self.last_told = ""
        self._new_lines: list[str]
        self.start_over([])

    @classmethod
    def load(cls, checkpoint: str) -> "Conversation":
        head, *lines = checkpoint.split("\n")
        try:
            formats = json.loads(head)
            about = formats[_FORMAT if _FORMAT in formats else _EARLIER_FORMAT]
            conversation = cls(about["tool_schema"])
            conversation.asked = about["asked"]
            conversation.whereabouts, conversation.last_told = about.get("where", ("", ""))
            for step in ModelMessagesTypeAdapter.validate_json(f"[{','.join(lines)}]"):
                conversation._take(step)
        except (ValueError, LookupError, TypeError):
            raise CallFailure(
                Cause.PROVIDER,
                "This conversation was recorded by another kind of backend, so it cannot go on here. "
                "Use the model that started it, or run its first call again.",
            ) from None
        conversation._new_lines = lines
        return conversation

    def next_checkpoint(self) -> tuple[str, int]:
        """The arguments for `Link.checkpoint`. Each line is given only once."""
        about = {
            "tool_schema": self.tool_schema,
            "asked": self.asked,
            "where": (self.whereabouts, self.last_told),
        }
        kept, added, self._new_lines = self._saved_lines, self._new_lines, []
        self._saved_lines += len(added)
        return "\n".join([json.dumps({_FORMAT: about}), *added]), kept

    def start_over(self, messages: Iterable[ModelMessage]) -> None:
        self.messages: list[ModelMessage] = []
        self._saved_lines = 0
        self._new_lines = []
        # The latest response, if only its tools' results follow it, and those by their call's position.
        self.turn: ModelResponse | None = None
        self.results: dict[int, ToolReturnPart] = {}
        # The provider's latest count of tokens, and an estimate of what it does not cover.
        self._counted = self._uncounted = 0
        self.add(*messages)

    def add(self, *steps: ModelMessage) -> None:
        for step in steps:
            self._take(step)
            self._new_lines.append(ModelMessagesTypeAdapter.dump_json([step]).decode()[1:-1])

    def add_result(self, position: int, result: ToolReturnPart) -> None:
        """Results come in any order. A call's id would not do, as some servers give all the same one."""
        self.add(ModelRequest([result], metadata={"call": position}))

    @property
    def open_calls(self) -> list[tuple[int, ToolCallPart]]:
        """The latest response's tool calls that have no result, each with its position."""
        calls = self.turn.tool_calls if self.turn else []
        return [(position, call) for position, call in enumerate(calls) if position not in self.results]

    @property
    def is_paused(self) -> bool:
        """A provider that pauses a long turn of its own tools goes on when the turn is sent back."""
        return self.turn is not None and self.turn.state == "suspended"

    def drop_paused_turn(self) -> None:
        """For a new prompt, which a provider does not take in the middle of a turn."""
        while self.messages and self.messages[-1].state == "suspended":
            self.messages.pop()
            if self._new_lines:
                self._new_lines.pop()
            else:
                self._saved_lines -= 1
            self.turn = None

    def tokens(self, preamble: int) -> int:
        """The size of the next request, whose tools and system prompt are about `preamble` tokens."""
        return (self._counted or preamble) + self._uncounted

    def _take(self, step: ModelMessage) -> None:
        self._uncounted += estimate_tokens(message_text([step]))
        if isinstance(step, ModelResponse):
            self.turn, self.results = step, {}
            # A provider that ran tools of its own adds up the counts of several passes.
            if step.usage.input_tokens and not step.native_tool_calls:
                self._counted, self._uncounted = step.usage.total_tokens, 0
        elif results := [part for part in step.parts if isinstance(part, ToolReturnPart)]:
            # Providers want all of a turn's results in one message.
            if self.results:
                self.messages.pop()
            self.results.update(enumerate(results, (step.metadata or {}).get("call", 0)))
            step = ModelRequest([self.results[position] for position in sorted(self.results)])
        else:
            self.turn, self.results = None, {}
        self.messages.append(step)
