"""The text of an answer, which may be spread over several responses and mixed with web searches."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai.messages import ModelMessage, ModelResponse, ModelResponsePart, NativeToolCallPart

from mcp_workflows.agents.loop.conversation import notice_kind
from mcp_workflows.agents.requests.responses import answer_text

# Longer text before a search is more than "Let me look that up", and may be part of the answer.
_NARRATION_CHARS = 400
# Stands for a turn that had no text.
NOTHING = "(nothing)"
# The metadata of a response which showed that the pieces before it were no part of the answer.
STARTS_ANSWER = {"starts_answer": True}


def final_text(messages: Sequence[ModelMessage]) -> str:
    """What the last of the messages says, after the pieces of the same answer that were cut short."""
    return _joined(messages, wanted=True)


def unfinished_text(messages: Sequence[ModelMessage]) -> str:
    """The text whose rest the messages end by asking for, if they do."""
    return _joined(messages, wanted=False)


def _joined(messages: Sequence[ModelMessage], *, wanted: bool) -> str:
    pieces: list[str] = []
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            if not wanted:
                break
            if (text := _without_narration(message)) != NOTHING or message is messages[-1]:
                pieces.append(text)
            if message.metadata == STARTS_ANSWER:
                break
            wanted = False
        elif kind := notice_kind(message):
            wanted |= kind == "rest"
        else:
            break
    return "".join(reversed(pieces))


def _without_narration(response: ModelResponse) -> str:
    between_searches: list[list[ModelResponsePart]] = [[]]
    for part in response.parts:
        if isinstance(part, NativeToolCallPart):
            between_searches.append([])
        else:
            between_searches[-1].append(part)
    texts = [answer_text(replace(response, parts=parts)) for parts in between_searches]
    # Gemini lists its searches after the answer.
    *earlier, last = [text for text in texts if text.strip()] or texts[:1]
    return "\n\n".join([*(text for text in earlier if len(text) > _NARRATION_CHARS), last])
