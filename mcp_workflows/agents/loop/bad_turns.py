"""Turns that bring a task no further: what the agent is told after each, and when the call gives up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart

from mcp_workflows.agents.loop.conversation import notice
from mcp_workflows.agents.loop.final_text import NOTHING, unfinished_text
from mcp_workflows.agents.loop.images import images_in
from mcp_workflows.agents.requests.responses import answer_text
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.text import one_line

# How many such turns in a row are answered with a nudge.
NUDGED = {Cause.EMPTY: 2, Cause.TRUNCATED: 3}

_AFTER_EMPTY = "Your last turn was empty. Go on with the task, or give your final answer."
_AFTER_CUT_TEXT = (
    "Your message was cut off at the output limit. Write the rest, starting at the very character where "
    "it stopped. Repeat nothing and add no introduction."
)
_AFTER_CUT_TURN = (
    "Your last turn was cut off at the output limit, so none of its tool calls ran. "
    "Think less, and do the work in smaller steps."
)
_AFTER_REPEATS = (
    "You keep making the same tool call and getting the same answer. Do something else, or give your final "
    "answer and say what you could not do. If you go on repeating it, the task fails."
)
_SAME_ANSWERS = 3
_STALE_TURNS_NUDGED, _STALE_TURNS_FAILED = 2, 7


def with_nudge(response: ModelResponse, cause: Cause, earlier: Sequence[ModelMessage]) -> list[ModelMessage]:
    """What can be kept of an empty or cut-off response, and the words that get the agent going again."""
    text = answer_text(response)
    if not response.tool_calls and (text.strip() or unfinished_text(earlier)):
        nudge = notice(_AFTER_CUT_TEXT, "rest")
    elif cause is Cause.EMPTY:
        nudge = notice(_AFTER_EMPTY, "nudge")
    else:
        nudge = notice(_AFTER_CUT_TURN, "nudge")
    # Providers refuse half a thought, half a call and an empty message, and some a missing one.
    kept = TextPart(text if text.strip() else NOTHING)
    return [replace(response, parts=[kept], state="complete"), nudge]


class Repeats:
    """Notices an agent that goes round in circles: its turns make only old calls and get the old answers."""

    def __init__(self) -> None:
        self._times: Counter[int] = Counter()
        self._stale_turns = 0
        self._nudged = False

    def nudge_after(self, calls: Sequence[ToolCallPart], results: Sequence[ToolReturnPart]) -> str | None:
        """Takes one turn. Raises `CallFailure` if the agent was nudged and has gone on regardless."""
        steps = {
            hash(
                (
                    call.tool_name,
                    call.args_as_json_str(),
                    result.model_response_str(),
                    *(image.data for image in images_in(result)),
                )
            )
            for call, result in zip(calls, results, strict=True)
        }
        self._times.update(steps)
        times = min(self._times[step] for step in steps)
        if times == 1:
            self._stale_turns, self._nudged = 0, False
            return None
        self._stale_turns += 1
        if times < _SAME_ANSWERS or self._stale_turns < _STALE_TURNS_NUDGED:
            return None
        if not self._nudged:
            self._nudged = True
            return _AFTER_REPEATS
        if self._stale_turns < _STALE_TURNS_FAILED:
            return None
        raise CallFailure(
            Cause.REPEATING,
            f"The agent made the call {calls[0].tool_name} {one_line(calls[0].args_as_json_str(), 200)} "
            f"{times} times, got the same answer, and went on when told to stop. "
            "Give it a clearer task or a stronger model.",
        )
