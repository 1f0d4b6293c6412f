"""A provider's error as a typed cause, with a message that names the fix and never holds the key.

pydantic-ai sorts most errors by their codes. The phrases here and in each API's file are for the rest.
"""

import math
import re
from contextlib import suppress
from urllib.parse import urlsplit

from pydantic_ai import exceptions as errors

from mcp_workflows.agents.models import API_NAMES, api_named
from mcp_workflows.agents.models.api import Endpoint
from mcp_workflows.agents.requests.model import Rejected
from mcp_workflows.domain.errors import NO_SUCH_MODEL, CallFailure, Cause
from mcp_workflows.domain.text import one_line

_BY_KIND: list[tuple[type[Exception], Cause]] = [
    (errors.ModelQuotaExceededError, Cause.QUOTA),
    (errors.ModelRateLimitError, Cause.THROTTLED),
    (errors.ModelAuthenticationError, Cause.AUTH),
    (errors.ModelContextWindowExceededError, Cause.CONTEXT),
    (errors.ModelUnavailableError, Cause.OVERLOADED),
    (errors.ModelServerError, Cause.OVERLOADED),
    (errors.ModelConnectionError, Cause.CONNECTION),
    (errors.ModelEmptyResponseError, Cause.CONNECTION),
    (errors.ContentFilterError, Cause.REFUSED),
]
_BAD_FORMAT = "invalid JSON schema in format"
_BY_PHRASE = [
    # Local servers, xAI, proxies, and OpenAI's 429 for one request above the limit per minute.
    (
        r"(?i)exceed\w* (the )?(available |model's )?context|context (size|length) (has been )?exceeded"
        r"|greater than the context length|maximum prompt length|(prompt|input) is too long"
        r"|request too large|longer than the (context|max\w* model) length|context length of only",
        Cause.CONTEXT,
    ),
    # Ollama answers this with a 500, though asking again cannot help.
    (_BAD_FORMAT, Cause.PROVIDER),
    # A stream that ends inside an event, or a proxy's page in its place.
    ("Failed to decode response as JSON", Cause.CONNECTION),
    # A gateway passes on the words of whichever API is behind it.
    *(phrase for name in API_NAMES for phrase in api_named(name).error_phrases),
]
# Groq, Ollama, llama.cpp and LM Studio, when they cannot parse the call that their model wrote.
_GARBLED = re.compile(
    "tool_use_failed|output_parse_failed|error parsing tool call|Failed to parse (input|tool call)"
)
_SAYS = {
    Cause.THROTTLED: "is throttling requests",
    Cause.OVERLOADED: "is overloaded or failing",
    Cause.QUOTA: "says that the quota or credit is spent",
    Cause.AUTH: "refused the key",
    Cause.CONTEXT: "says that the conversation is too long",
    Cause.REFUSED: "blocked the prompt",
    Cause.CONNECTION: "could not be reached or failed to answer",
    Cause.PROVIDER: "failed",
}
_DETAIL_CHARS = 500
# Anything shorter is a placeholder for a local server, and may well be an ordinary word.
_SHORTEST_SECRET = 8


class Garbled(CallFailure):
    """The model wrote what its server could not parse. Another attempt is likely to do better."""


def failure_from(error: Exception, endpoint: Endpoint, token: str | None = None) -> CallFailure:
    """`token` is what the request proved itself with, if not with the endpoint's key."""
    if isinstance(error, CallFailure):
        return error
    cause = Cause.AUTH if endpoint.api.lacks_credentials(error) else _cause(error)
    status = error.status_code if isinstance(error, errors.ModelHTTPError) else None
    detail = _detail(error)
    for secret in (endpoint.key, token, *endpoint.headers.values()):
        if secret and len(secret) >= _SHORTEST_SECRET:
            detail = detail.replace(secret, "[key]").replace(secret.removeprefix("Bearer "), "[key]")
    detail = (f"HTTP {status}: " if status else "") + one_line(detail, _DETAIL_CHARS)
    if isinstance(error, errors.ModelAPIError) and _GARBLED.search(f"{error.message} {error.body}"):
        return Garbled(Cause.PROVIDER, detail)
    rejected = cause is Cause.PROVIDER and (
        isinstance(error, errors.ModelRequestRejectedError | errors.UserError) or _BAD_FORMAT in detail
    )
    message = f"{endpoint.spec} {_SAYS[cause]} ({detail}).{_fix(cause, error, endpoint)}"
    # Services have several ways to say that a model is gone, and the engine need know only one.
    if isinstance(error, errors.ModelNotFoundError) or status == 410 or "decommissioned" in detail:
        status = NO_SUCH_MODEL
    kind = Rejected if rejected else CallFailure
    return kind(cause, message, retry_after=_retry_after(error), status=status)


def failure_to_connect(error: Exception, endpoint: Endpoint) -> CallFailure:
    """For what goes wrong before any request, while the client is made."""
    if "proxy" not in str(error).lower():
        return failure_from(error, endpoint)
    # The error's own words hold the proxy's address, which may hold a password.
    return CallFailure(
        Cause.PROVIDER,
        "The proxy in ALL_PROXY, HTTPS_PROXY or HTTP_PROXY is of a kind that cannot be used. "
        "Write it as http://HOST:PORT or socks5://HOST:PORT.",
    )


def broken_stream(endpoint: Endpoint) -> CallFailure:
    return CallFailure(Cause.CONNECTION, f"The answer from {endpoint.spec} broke off midway.")


def _cause(error: Exception) -> Cause:
    if isinstance(error, errors.ModelHTTPError) and error.status_code == 413:
        return Cause.CONTEXT
    if isinstance(error, errors.ModelAPIError):
        for phrase, cause in _BY_PHRASE:
            if re.search(phrase, f"{error.message} {error.body}"):
                return cause
    if isinstance(error, errors.ModelHTTPError) and error.status_code in (502, 503, 504, 529):
        return Cause.OVERLOADED
    # A 500 can be one request's own, as when a server cannot parse what its model wrote. It is retried
    # like a broken stream, so that it cannot hold back the whole run.
    if isinstance(error, errors.ModelServerError) and getattr(error, "status_code", 500) == 500:
        return Cause.OVERLOADED if "overloaded" in error.message.lower() else Cause.CONNECTION
    return next((cause for kind, cause in _BY_KIND if isinstance(error, kind)), Cause.PROVIDER)


def _detail(error: Exception) -> str:
    if isinstance(error, errors.ModelConnectionError) and (inner := error.__cause__):
        return str(inner.__cause__ or "") or str(inner) or error.message
    body = getattr(error, "body", None)
    if isinstance(body, dict):
        body = body.get("error", body)
    if isinstance(body, dict):
        # OpenRouter's own message is only "Provider returned error".
        upstream = body["metadata"].get("raw", "") if isinstance(body.get("metadata"), dict) else ""
        said, blamed = str(body.get("message") or body), body.get("param")
        # OpenAI's message may name only the value that it refuses.
        if isinstance(blamed, str) and blamed not in said:
            said += f" (parameter {blamed})"
        body = f"{said} {upstream}"
    return str(body or getattr(error, "message", None) or f"{type(error).__name__}: {error}")


def _fix(cause: Cause, error: Exception, endpoint: Endpoint) -> str:
    address = urlsplit(endpoint.base_url).netloc.rpartition("@")[2]
    if isinstance(error, errors.ModelNotFoundError):
        meant = getattr(error, "suggested_model_id", None)
        return (
            f" Did you mean {meant}?" if meant else f" Check the model's name and the base URL at {address}."
        )
    if cause is Cause.AUTH and not endpoint.key and endpoint.api.how_to_sign_in:
        return f" {endpoint.api.how_to_sign_in}"
    return {
        Cause.AUTH: f" {'Check' if endpoint.key else 'Set'} {endpoint.key_source}.",
        Cause.QUOTA: " Add credit or wait for the quota to renew, then resume the run.",
        Cause.CONTEXT: " Give the agent less at once, or use a model with a larger context.",
        Cause.CONNECTION: f" Check that {address} is up and within reach.",
    }.get(cause, "")


def _retry_after(error: Exception) -> float | None:
    if not isinstance(error, errors.ModelAPIError):
        return None
    if error.retry_after is None and isinstance(error, errors.ModelHTTPError):
        # The standard allows only whole seconds, but servers send fractions too.
        with suppress(ValueError):
            seconds = float((error.headers or {}).get("retry-after", ""))
            return seconds if 0 <= seconds < math.inf else None
    return error.retry_after
