"""What a running agent has yet to be told: a person's words, and that a limit is near."""

from mcp_workflows.domain.backend import Entry
from mcp_workflows.domain.events import CallSaid, MessagesWaiting
from mcp_workflows.engine.recorder import Recorder

_FROM_USER = "A message from the user, sent while you were working:\n"
_GO_ON = "The limit that stopped you has been lifted. There is no need to wrap up: go on and finish the task."
_WRAP_UP = "{why}. Wrap up: give your final answer {when}, and say in it what you have left undone."
_WARNING_TURNS = 5


class Inbox:
    """Journaled, so that a resume neither loses a message nor forgets that its agent was hurried."""

    __slots__ = ("_call", "_is_reprieved", "_recorder", "_told_at_turn", "hurried", "messages")

    def __init__(self, call: int, recorder: Recorder, earlier: MessagesWaiting | None) -> None:
        self.messages = earlier.messages if earlier else ()
        # It was told to wrap up, and not since to go on.
        self.hurried = self._is_reprieved = bool(earlier and earlier.hurried)
        self._call = call
        self._recorder = recorder
        self._told_at_turn = 0

    def put(self, message: str) -> None:
        self.messages += (message,)
        self._recorder.record(CallSaid(self._call, Entry("user", message)))
        self._save()

    def start_afresh(self) -> None:
        self.hurried, self._is_reprieved, self._told_at_turn = False, False, 0
        self._save()

    def take_messages(self) -> list[str]:
        taken, self.messages = [_FROM_USER + text for text in self.messages], ()
        if taken:
            self._save()
        return taken

    def take_notice(self, turns: int, max_turns: int, *, is_budget_low: bool) -> str | None:
        """For an agent that has had `turns` and is about to take another."""
        left = max_turns - turns
        if self._is_reprieved:
            notice = _GO_ON
        elif turns == self._told_at_turn or not left:
            return None
        elif left == 1:
            notice = _WRAP_UP.format(why="This is your last turn", when="now")
        elif left == _WARNING_TURNS < turns:
            notice = _WRAP_UP.format(why=f"You have {left} turns left", when="within them")
        elif is_budget_low and not self.hurried:
            notice = _WRAP_UP.format(why="The run's budget is nearly spent", when="in your next turn or two")
        else:
            return None
        self.hurried, self._is_reprieved, self._told_at_turn = not self._is_reprieved, False, turns
        self._recorder.record(CallSaid(self._call, Entry("user", notice)))
        self._save()
        return notice

    def _save(self) -> None:
        self._recorder.record(MessagesWaiting(self._call, self.messages, self.hurried))
