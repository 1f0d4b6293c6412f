"""What the screens of one run share: its snapshot, and the keys that act on a call or a question."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from mcp_workflows.domain.run_state import CallState
from mcp_workflows.domain.status import CallStatus
from mcp_workflows.domain.steering import Steering
from mcp_workflows.inspector.dialogs import ChoiceDialog, TextDialog
from mcp_workflows.inspector.following import FollowedRun, RunView
from mcp_workflows.inspector.screen import LiveScreen, Reading, errand, steering_keys


class InsideRun(LiveScreen[Reading]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "skip"),
        Binding("r", "retry"),
        Binding("a", "answer"),
        Binding("m", "message"),
    ]

    def __init__(self, run: FollowedRun) -> None:
        super().__init__()
        self.followed = run
        self.snapshot: RunView | None = None

    def call(self) -> CallState | None:
        """The call that the keys act on."""
        return None

    def target(self) -> FollowedRun:
        return self.followed

    def may_change(self) -> bool:
        return self.snapshot is None or self.snapshot.status.live

    def keys(self) -> dict[str, str]:
        keys = steering_keys(self.snapshot.status) if self.snapshot else {}
        if (call := self.call()) and call.status.open:
            keys |= {"s": "skip", **({"r": "retry"} if _can_restart(call) else {})}
            keys |= {"m": "message"} if call.function == "agent" and call.takes_messages else {}
        return keys

    def _chosen_call(self) -> CallState | None:
        if (call := self.call()) is None:
            self.tell("Choose a call first.")
        return call

    @errand
    async def action_skip(self) -> None:
        if call := self._chosen_call():
            done = f"Call {call.number} is skipped: the script gets null."
            await self.steer(self.followed, Steering("skip", call.number), done)

    @errand
    async def action_retry(self) -> None:
        if (call := self._chosen_call()) is None:
            return
        if call.status.open and not _can_restart(call):
            self.tell(f"Call {call.number} is waiting, so there is nothing to start again.")
        else:
            await self.steer(
                self.followed, Steering("retry", call.number), f"Call {call.number} starts again."
            )

    @errand
    async def action_answer(self) -> None:
        if not self.snapshot or not (questions := self.snapshot.questions):
            self.tell("This run is not waiting for an answer.")
            return
        call = self.call()
        question = next((asked for asked in questions if call and asked.number == call.number), questions[0])
        title = f"Question #{question.number}"
        answer = await self.consult(
            ChoiceDialog(title, question.text, question.choices, question.default)
            if question.choices
            else TextDialog(title, question.text, question.default or "")
        )
        if answer is not None:
            await self.steer(self.followed, Steering("continue", question.number, answer), "Answered.")

    @errand
    async def action_message(self) -> None:
        if not await self.live_status(self.followed):
            return
        number = call.number if (call := self.call()) else None
        title = f"Message to call {number}" if number else "Message to every running agent"
        if text := await self.consult(TextDialog(title, "An agent reads it before its next turn.", "")):
            done = "Sent. It waits for the next turn."
            await self.steer(self.followed, Steering("message", number, message=text), done)


def _can_restart(call: CallState) -> bool:
    return call.status is CallStatus.RUNNING and call.function != "ask"
