"""Replaces a long conversation by its prompts, the model's own notes on it, and its latest results.

The notes are written from a plain transcript that is cut to fit, so compaction also works on a
conversation that has already overflowed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from mcp_workflows.agents.loop.conversation import notice_kind
from mcp_workflows.agents.requests.model import (
    BYTES_PER_TOKEN,
    Model,
    Request,
    estimate_tokens,
    preamble_text,
    prompt_text,
)
from mcp_workflows.agents.requests.responses import answer_text, check_finish
from mcp_workflows.domain.backend import Entry, Link
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.text import head_and_tail

NOTE_TAKER = (
    "You are an agent whose context is nearly full. From the transcript of your work, write the notes "
    "that you will go on from: the tasks, what you found (exact paths, lines, names and figures), what you "
    "changed, the answers you gave, and what is left to do. Write only the notes."
)
_NOTES_HEADING = "[Your conversation so far was compacted. Go on from your notes on it.]"

# Shares of the context window.
_FULL = 0.8
_WORTH_FREEING = 0.2
_TRANSCRIPT = 0.6
_LATEST_RESULTS = 0.1
# The window may be smaller than we were told, and the transcript is halved each time that shows.
_TRIES = 4


def is_due(request: Request, size: int, window: int) -> bool:
    """`size` is the request's, in tokens."""
    if len(request.messages) < 2 or size < window * _FULL:
        return False
    kept = estimate_tokens(preamble_text(request) + "".join(_kept_prompts(request.messages)))
    return size - kept > window * _WORTH_FREEING


async def compact(request: Request, size: int, model: Model, link: Link) -> list[ModelRequest]:
    """The messages from which the conversation goes on."""
    room = min(model.context_window, size) * BYTES_PER_TOKEN
    for tries_left in reversed(range(_TRIES)):
        # The steps are a second copy of the conversation, so they are not kept while the model writes.
        text = _fitted(list(_steps(request.messages)), int(room * _TRANSCRIPT))
        transcript = ModelRequest([UserPromptPart(text)])
        try:
            response = await model.respond(Request(NOTE_TAKER, [transcript], effort=request.effort), link)
            break
        except CallFailure as failure:
            if failure.cause is not Cause.CONTEXT or not tries_left:
                raise
            room //= 2
    # Notes that were cut short are still better than none.
    check_finish(replace(response, finish_reason="stop") if response.finish_reason == "length" else response)
    link.record(Entry("note", f"Compacted about {size:,} tokens into these notes:\n{answer_text(response)}"))

    notes = f"{_NOTES_HEADING}\n{answer_text(response)}"
    if latest := _latest_step(request.messages):
        notes += f"\n\nYour latest step:\n{_fitted(list(_steps(latest)), int(room * _LATEST_RESULTS))}"
    first, *current = _kept_prompts(request.messages)
    start = ModelRequest([UserPromptPart(text) for text in (first, notes, *current)])
    return [start, *_messages_since_prompt(request.messages)]


def _is_prompt(message: ModelMessage) -> bool:
    return any(isinstance(part, UserPromptPart) for part in message.parts) and notice_kind(message) is None


def _latest_step(messages: Sequence[ModelMessage]) -> Sequence[ModelMessage]:
    """The latest response and all that followed it, unless a prompt did."""
    for index in reversed(range(len(messages))):
        if isinstance(messages[index], ModelResponse):
            return messages[index:]
        if _is_prompt(messages[index]):
            break
    return []


def _kept_prompts(messages: Sequence[ModelMessage]) -> list[str]:
    """The first prompt and the current one, word for word."""
    parts = [part for message in messages if _is_prompt(message) for part in message.parts]
    first, *later = (prompt_text(part) for part in parts if isinstance(part, UserPromptPart))
    return [first, *[text for text in later if not text.startswith(_NOTES_HEADING)][-1:]]


def _messages_since_prompt(messages: Sequence[ModelMessage]) -> list[ModelRequest]:
    """What a person or the engine has said to the agent about its current task."""
    since = takewhile(lambda message: not _is_prompt(message), reversed(messages))
    return [each for each in since if isinstance(each, ModelRequest) and notice_kind(each) == "message"][::-1]


def _steps(messages: Sequence[ModelMessage]) -> Iterator[str]:
    for message in messages:
        for part in message.parts:
            if isinstance(part, UserPromptPart):
                yield f"[task] {prompt_text(part)}"
            elif isinstance(part, TextPart):
                yield f"[you said] {part.content}"
            elif isinstance(part, ToolCallPart):
                yield f"[you called {part.tool_name}] {part.args_as_json_str()}"
            elif isinstance(part, ToolReturnPart):
                lost = "\n[Its images are no longer here.]" if part.files else ""
                yield f"[{part.tool_name} gave] {part.model_response_str()}{lost}"


def _fitted(steps: list[str], max_bytes: int) -> str:
    """The steps within `max_bytes`. Short ones stay whole, and long ones share what is left equally."""
    left = share = max_bytes
    for taken, size in enumerate(sorted(len(step.encode()) for step in steps)):
        share = left // (len(steps) - taken)
        if size > share:
            break
        left -= size
    return head_and_tail("\n".join(head_and_tail(step, share) for step in steps), max_bytes + len(steps))
