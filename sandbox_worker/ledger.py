"""What the scripts of a run have asked for, said and spent, kept once for both languages.

No script can make it grow past the host's limits: the sandbox gives up first.
"""

import json
from collections.abc import Callable
from operator import add
from typing import Any, NamedTuple

from sandbox_worker.channel import encoded, give_up
from sandbox_worker.functions import FUNCTIONS, NESTING, VOTER

_WRONG_DIALECT = (
    "The script read `.{}` on an agent's answer, which is plain text. Use the answer itself, or set "
    '`meta.dialect` to "envelope" to get {{ok, output, structured, ref, error}}.'
)

to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Limits(NamedTuple):
    memory_bytes: int
    message_bytes: int
    result_bytes: int
    depth: int
    items: int
    calls: int
    log_lines: int
    log_bytes: int


class Fault(NamedTuple):
    """An error of a script, as the host is told of it."""

    message: str
    line: int | None = None
    column: int | None = None
    request: int | None = None


class Ledger:
    def __init__(self, limits: Limits, current_line: Callable[[], int | None]) -> None:
        self.limits = limits
        self.run_limits: dict[str, Any] = {}
        self.current_line = current_line
        # Set by a step that the host must act on before any further answer is delivered.
        self.needs_host = False
        self.step_bytes = 0
        self._step: list[bytes] = []
        self._step_calls = 0
        self._log_lines = 0
        self._log_bytes = 0
        self._last_request = 0
        self._open: dict[int, tuple[int, str]] = {}
        self._calls = dict.fromkeys((*FUNCTIONS, NESTING), 0)
        self._spent: list[float] = [0] * 6
        self._text_answers: set[int] = set()

    def add(self, happening: str) -> int:
        data = encoded(happening)
        self.step_bytes += len(data) + 1
        if self.step_bytes > self.limits.message_bytes:
            give_up("size", self.current_line())
        self._step.append(data)
        return len(data)

    def add_log(self, happening: str) -> None:
        self._log_lines += 1
        self._log_bytes += self.add(happening)
        if self._log_lines > self.limits.log_lines or self._log_bytes > self.limits.log_bytes:
            give_up("logs", self.current_line())

    def take_step(self) -> bytes:
        step, self._step = self._step, []
        self.step_bytes = self._step_calls = 0
        return b"[%b]" % b",".join(step)

    def open_request(self, script: int, function: str, line: int | None) -> int:
        self._step_calls += 1
        if self._step_calls > self.limits.calls:
            give_up("calls", line)
        self._last_request += 1
        self._open[self._last_request] = script, function
        self._calls[function] += 1
        self.needs_host |= function == NESTING
        return self._last_request

    def close_request(self, request: int, value: Any, refused: bool, usage: list[float] | None) -> int:
        """Counts an answer, and gives the id of the script that asked."""
        script, function = self._open.pop(request)
        self._calls[function] -= refused
        if usage:
            self._spent = list(map(add, self._spent, usage))
        if function == "agent" and isinstance(value, str):
            self._text_answers.add(hash(value))
        return script

    def is_text_answer(self, text: str) -> bool:
        return hash(text) in self._text_answers

    def usage(self) -> dict[str, Any]:
        fresh, output, cache_read, cache_write, usd, unpriced = self._spent
        used = self._calls["agent"]
        most = self.run_limits["max_agent_calls"]
        return {
            "input": fresh,
            "output": output,
            "cacheRead": cache_read,
            "cacheWrite": cache_write,
            "total": fresh + output + cache_read + cache_write,
            "cost": None if unpriced else usd,
            "agents": self._calls["agent"],
            "limits": {
                "concurrency": self.run_limits["concurrency"],
                "maxAgentCalls": most,
                "callsUsed": used,
                "callsRemaining": max(most - used, 0),
                "access": self.run_limits["access"],
                "dryRun": self.run_limits["dry_run"],
                **({"placeholders": True} if self.run_limits["placeholders"] else {}),
            },
        }


class Port:
    """One script's way to the ledger. It is silent once the script has ended."""

    def __init__(self, ledger: Ledger, script: int) -> None:
        self.ledger = ledger
        self.script = script
        self.ended = False
        self.unanswered = 0
        self._said: set[str] = set()

    def request(self, function: str, subject_json: str, options_json: str, line: int | None) -> int:
        if self.ended:
            return 0
        is_voter = function == VOTER
        function = "agent" if is_voter else function
        request = self.ledger.open_request(self.script, function, line)
        self.unanswered += 1
        self.ledger.add(
            f'{{"type":"request","script":{self.script},"id":{request},"function":"{function}",'
            f'"subject":{subject_json},"options":{options_json},"line":{line or "null"},'
            f'"is_voter":{"true" if is_voter else "false"}}}'
        )
        return request

    def say(self, kind: str, text: str) -> None:
        if not self.ended:
            self.ledger.add_log(to_json({"type": kind, "script": self.script, "text": text}))

    def warn(self, text: str) -> None:
        self._say_once("warning", text)

    def doubt(self, text: str) -> None:
        """The result may be wrong or partial, so the run ends with errors."""
        self._say_once("doubt", text)

    def _say_once(self, kind: str, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.say(kind, text)

    def read_envelope_field(self, text: str, field: str) -> None:
        if self.ledger.is_text_answer(text):
            self.doubt(_WRONG_DIALECT.format(field))

    def caught(self, fault: Fault) -> None:
        if not self.ended:
            self.ledger.add_log(self._threw("caught", fault))

    def unhandled(self, fault: Fault) -> None:
        self.caught(fault._replace(message=f"{fault.message} (nothing awaited or caught this error)"))

    def end(self, outcome: str | Fault) -> None:
        """Reports the result, as JSON text, or what ended the script."""
        most = self.ledger.limits.result_bytes
        if isinstance(outcome, str) and (size := len(encoded(outcome))) > most:
            outcome = Fault(
                f"RangeError: the result is {size:,} bytes of JSON, over the limit of {most >> 20} MiB. "
                "Return less, such as a summary."
            )
        if isinstance(outcome, Fault):
            self.ledger.add(self._threw("failed", outcome))
        else:
            self.ledger.add(to_json({"type": "returned", "script": self.script, "result": outcome}))
        self.ended = self.ledger.needs_host = True

    def _threw(self, kind: str, fault: Fault) -> str:
        return to_json({"type": kind, "script": self.script, **fault._asdict()})
