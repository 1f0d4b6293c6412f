"""What a run does about trouble at a provider: hold every request, pause one call, or give up."""

import math
import random
import time
from collections import defaultdict
from dataclasses import dataclass, field

from mcp_workflows.domain.errors import NO_SUCH_MODEL, CallFailure, Cause
from mcp_workflows.domain.text import one_line
from mcp_workflows.engine.recorder import Recorder
from mcp_workflows.engine.turns.slots import Slots

_FIRST_SECONDS = 1.0
_LONGEST_SECONDS = 60.0
# Keeps `Retry-After: 0` from becoming a busy loop.
_SHORTEST_SECONDS = 0.05
# One call's pauses before each further attempt at the same turn. The last is repeated.
_PAUSES = (0.25, 1.0, 2.0, 4.0, 8.0, 15.0)
_QUICK_ATTEMPTS = 3
# This many calls in trouble, with no answer to any, are an outage. Fewer may have prompts that always fail.
_OUTAGE_CALLS = 3
# From 520 on they are Cloudflare's.
_GATEWAY_TIMEOUTS = (504, 524)
_UNAVAILABLE = 503
_GATEWAY_ERRORS = (502, _UNAVAILABLE, 520, *_GATEWAY_TIMEOUTS)


class Outage(CallFailure):
    """Trouble that has outlasted `throttle_timeout_seconds`. It ends the run."""


def is_out_of_service(failure: CallFailure) -> bool:
    """Whether no call will get an answer from that model in this run."""
    is_gone = failure.cause is Cause.PROVIDER and failure.status == NO_SUCH_MODEL
    return is_gone or failure.cause is Cause.QUOTA or isinstance(failure, Outage)


@dataclass(eq=False)
class Trouble:
    """One call's failures since its last answered turn."""

    first_sent: float
    # Not counting its waits for a slot, which tell how long other calls work.
    began: float
    attempts: int = 0
    last_sent: float = math.inf
    # Attempts that failed although the provider answered a later request.
    own_faults: int = 0
    # Those that broke off in mid-answer, which cost money.
    billed: int = 0


@dataclass
class _Provider:
    answered_at: float = 0
    # When the latest request that it answered was sent.
    answered_sent: float = 0
    failing: set[Trouble] = field(default_factory=set)


class Backoff:
    """One for all of a run's calls. Throttling and outages hold every request and halve the slots."""

    def __init__(self, slots: Slots, recorder: Recorder, timeout_seconds: float) -> None:
        self._slots = slots
        self._recorder = recorder
        self._timeout = timeout_seconds
        self._providers: dict[str, _Provider] = defaultdict(_Provider)
        self._until = self._narrowed_at = 0.0
        self._step = _FIRST_SECONDS
        self._successes = 0
        self._has_notice = False
        # Why each model was given up. Calls that have a fallback no longer ask these models.
        self.out_of_service: dict[str, str] = {}

    def seconds_left(self) -> float:
        return self._until and self._until - time.monotonic()

    def has_answered(self, provider: str) -> bool:
        return bool(self._providers[provider].answered_at)

    def failed(
        self, provider: str, failure: CallFailure, trouble: Trouble, sent_at: float, lasted: float
    ) -> float:
        """The seconds that the call pauses by itself, besides any hold. Raises if it must not try again."""
        state = self._providers[provider]
        trouble.attempts += 1
        trouble.own_faults += state.answered_sent > trouble.last_sent
        trouble.last_sent = sent_at
        pause = _PAUSES[min(trouble.attempts, len(_PAUSES)) - 1]
        if failure.cause is Cause.STALLED or (failure.cause is Cause.CONNECTION and not state.answered_at):
            if trouble.attempts >= _QUICK_ATTEMPTS:
                raise failure
            return pause
        if failure.cause not in (Cause.THROTTLED, Cause.OVERLOADED, Cause.CONNECTION):
            raise failure
        is_over = lasted + (failure.retry_after or 0) > self._timeout
        is_alone = False
        if failure.cause is Cause.CONNECTION or failure.status in _GATEWAY_ERRORS:
            if not trouble.own_faults:
                state.failing.add(trouble)
            is_alone = len(state.failing) < _OUTAGE_CALLS
            if trouble.billed >= len(_PAUSES):
                why = f"It broke off {trouble.billed} times, and each was paid for."
                raise CallFailure(Cause.CONNECTION, f"{failure.message} ({why})")
            if _blames_prompt(failure, trouble, state, is_alone=is_alone, is_over=is_over):
                why = (
                    f"This request failed {trouble.attempts} times, though the provider has answered others."
                )
                raise CallFailure(Cause.CONNECTION, f"{failure.message} ({why})")
        if is_over:
            why = f"This outlasts throttle_timeout_seconds, {self._timeout:g} s. Resume later."
            raise Outage(failure.cause, f"{failure.message} ({why})")
        if not is_alone:
            self._hold(failure, sent_at)
            return 0
        pause = pause if failure.retry_after is None else max(failure.retry_after, _SHORTEST_SECONDS)
        self._notice(f"Backing off for {pause:.0f} s: {one_line(failure.message, 200)}")
        return min(pause, self._timeout)

    def succeeded(self, provider: str, sent_at: float) -> None:
        state, slots = self._providers[provider], self._slots
        state.answered_at, state.answered_sent = time.monotonic(), max(state.answered_sent, sent_at)
        state.failing.clear()
        if sent_at < self._narrowed_at:
            return
        if self._has_notice:
            self._notice("")
        self._step = _FIRST_SECONDS
        self._successes += 1
        # About a quarter wider for each round of requests.
        if slots.limit < slots.size and self._successes >= min(slots.limit, 4):
            self._successes = 0
            slots.resize(slots.limit + 1)

    def give_up_on(self, model: str, reason: str) -> None:
        """The next model need not wait for this one's trouble to pass."""
        self.out_of_service.setdefault(model, reason)
        if self._until != math.inf:
            self._until, self._step = 0, _FIRST_SECONDS
            self._slots.resize(self._slots.size)

    def close(self) -> None:
        """No further request is sent."""
        self._until = math.inf

    def _hold(self, failure: CallFailure, sent_at: float) -> None:
        now = time.monotonic()
        # Requests that were already in flight tell of the same trouble, not of more.
        news = sent_at >= self._narrowed_at
        if failure.retry_after is not None:
            self._until = max(self._until, now + max(failure.retry_after, _SHORTEST_SECONDS))
        elif news:
            self._until = max(self._until, now + self._step * random.uniform(0.75, 1.25))
            self._step = min(self._step * 2, _LONGEST_SECONDS)
        if news:
            self._narrowed_at, self._successes = now, 0
            self._slots.resize(min(self._slots.limit, self._slots.taken) // 2)
            self._notice(
                f"Backing off for {self._until - now:.0f} s, then {self._slots.limit} at a time: "
                f"{one_line(failure.message, 200)}"
            )

    def _notice(self, text: str) -> None:
        self._has_notice = bool(text)
        self._recorder.notice(text)


def _blames_prompt(
    failure: CallFailure, trouble: Trouble, provider: _Provider, *, is_alone: bool, is_over: bool
) -> bool:
    """Whether the trouble is this one request's, and not the provider's."""
    if failure.status == _UNAVAILABLE:
        # A busy provider gives this status to any request by chance, so it takes more failures to tell.
        return is_alone and provider.answered_at > trouble.first_sent and trouble.attempts > len(_PAUSES)
    if trouble.own_faults >= _QUICK_ATTEMPTS:
        return True
    # No other request may be there to show whether the provider works.
    if not is_alone or failure.status is None or not provider.answered_at:
        return False
    # A gateway's timeout is most often about the one request.
    is_suspect = failure.status in _GATEWAY_TIMEOUTS or provider.answered_at > trouble.first_sent
    return is_over or (is_suspect and trouble.attempts >= len(_PAUSES))
