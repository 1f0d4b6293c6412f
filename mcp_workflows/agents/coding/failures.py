"""The cause of a program's error. Programs pass on what their provider said, often only as text."""

import re

from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.text import one_line

_RETRY = r"(?:retry|try again) (?:in|after) (\d+(?:\.\d+)?) ?s"
# The first that fits wins. A spent quota often comes with the status of a throttle.
_SIGNS: tuple[tuple[Cause, tuple[int, ...], str], ...] = (
    (Cause.THROTTLED, (), rf"{_RETRY}|per.?minute|e\.g\. check quota|not your usage limit"),
    (
        Cause.QUOTA,
        (402,),
        r"quota|credit balance|billing details|usage limit|spend(ing)? limit|hit your .*limit"
        r"|insufficient.(credit|funds)",
    ),
    (Cause.THROTTLED, (429,), r"rate.?limit|too many requests"),
    (
        Cause.AUTH,
        (401, 403),
        r"api.?key|unauthori[sz]ed|authenticat|not (logged|signed) in|/login|(log|sign) ?in again",
    ),
    (Cause.TRUNCATED, (), r"max_output_tokens"),
    (Cause.CONTEXT, (413,), r"context.(window|length)|prompt is too long|maximum number of tokens"),
    (
        Cause.CONNECTION,
        (408,),
        r"connection|cannot connect|unable to connect|disconnected|fetch failed|ECONN|timed out|terminated",
    ),
    # Last, as Gemini CLI says 500 for any error that has no status.
    (Cause.OVERLOADED, (500, 502, 503, 504, 529), r"overloaded|high demand|at capacity|service unavailable"),
)
_LIKE_A_KEY = re.compile(r"\b(?=\w*[\d-])[\w-]{16,}")
_FIXES = {
    Cause.AUTH: "Start {name} in a terminal and sign in, or correct its key.",
    Cause.QUOTA: "Wait for the limit of {name}'s account to reset, or choose another model.",
}


def failure(name: str, text: str, *, status: int | None = None, cause: Cause | None = None) -> CallFailure:
    """`status` is the provider's HTTP status, and `cause` what the program itself made of the error."""
    fitting = (
        sign
        for sign, statuses, words in _SIGNS
        if status in statuses or re.search(words, text, re.IGNORECASE)
    )
    cause = cause or next(fitting, Cause.PROVIDER)
    if cause is Cause.AUTH:
        # Some providers quote the key that they refuse.
        text = _LIKE_A_KEY.sub("[hidden]", text)
    fix = _FIXES.get(cause, "").format(name=name)
    message = f"{name}: {one_line(text, 1700).rstrip('.')}. {fix}".strip()
    delay = re.search(_RETRY, text, re.IGNORECASE)
    return CallFailure(cause, message, retry_after=float(delay[1]) if delay else None)
