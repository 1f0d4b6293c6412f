"""What a person or an assistant can tell a live run."""

from dataclasses import dataclass, replace
from typing import Literal

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.run_state import CallState, RunState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.text import one_line

Action = Literal["stop", "pause", "continue", "skip", "retry", "message"]


@dataclass(frozen=True)
class Steering:
    action: Action = "stop"
    # A call's number.
    agent: int | None = None
    # With `continue`, for `ask()`.
    answer: str | None = None
    # With `message`, for one agent or else for every running one.
    message: str | None = None


def numbered_call(state: RunState, number: int | None) -> CallState:
    if number is None or not 1 <= number <= len(state.calls):
        have = f"from 1 to {len(state.calls)}" if state.calls else "but this run has made no call"
        raise Refusal(f"Give agent, the number of a call, {have}.")
    return state.calls[number - 1]


def checked(steering: Steering, state: RunState) -> Steering:
    """The steering, with the question that it answers named. Raises `Refusal`."""
    if steering.action == "message" or steering.message is not None:
        listeners(steering, state)
    elif steering.answer is not None:
        return _checked_answer(steering, steering.answer, state)
    elif steering.action in ("skip", "retry"):
        call = numbered_call(state, steering.agent)
        if not call.status.open and (steering.action, call.status) != ("skip", CallStatus.SKIPPED):
            raise Refusal(
                f"Call {call.number} is over ({call.status}), so it is too late to {steering.action} it. "
                "Resume the run once it has ended: calls that did not succeed then run again."
            )
    elif steering.agent is not None:
        raise Refusal(f"{steering.action} acts on the whole run. To end one call, use the action skip.")
    return steering


def listeners(steering: Steering, state: RunState) -> list[CallState]:
    """The calls that a message is for. Raises `Refusal` unless each of them can take it."""
    if steering.action != "message" or steering.answer is not None:
        raise Refusal("A message goes with the action message, and an answer with the action continue.")
    if not (steering.message or "").strip():
        raise Refusal("The action message needs a message: the text to give to the agent.")
    if steering.agent is None:
        calls = [
            call for call in state.calls if call.status is CallStatus.RUNNING and call.function == "agent"
        ]
        if not calls:
            raise Refusal("No agent of this run is running. To reach a queued one, give its number as agent.")
    else:
        calls = [numbered_call(state, steering.agent)]
    for call in calls:
        if call.function != "agent":
            raise Refusal(f"Call {call.number} is {call.function}(), not an agent, so it takes no message.")
        if not call.status.open:
            raise Refusal(f"Call {call.number} is over ({call.status}), so it is too late for a message.")
        if not call.takes_messages:
            where = " on a Temporal worker" if call.host is not None else ""
            raise Refusal(
                f"Call {call.number} runs on {call.route}{where}, which cannot take a message, "
                "so none was sent. Stop the run, edit the prompt and resume."
            )
    return calls


def _checked_answer(steering: Steering, answer: str, state: RunState) -> Steering:
    if steering.action != "continue":
        raise Refusal("An answer goes with the action continue.")
    if not state.questions:
        raise Refusal("This run is not waiting for an answer.")
    question = state.questions.get(steering.agent or min(state.questions))
    if question is None:
        raise Refusal(f"Call {steering.agent} is no open question. Open: {sorted(state.questions)}.")
    if question.choices and answer not in question.choices:
        meant = [choice for choice in question.choices if choice.casefold() == answer.strip().casefold()]
        if not meant:
            raise Refusal(f"Answer with one of: {one_line(', '.join(question.choices), 1000)}.")
        answer = meant[0]
    return replace(steering, agent=question.number, answer=answer)
