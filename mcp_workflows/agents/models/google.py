"""Google's generateContent API."""

import re
from functools import partial
from typing import TYPE_CHECKING

from mcp_workflows.agents.models.api import NO_KEY, Api, Connection, Endpoint
from mcp_workflows.agents.models.streams import Delta, Event, Stream
from mcp_workflows.domain.errors import Cause

if TYPE_CHECKING:
    import httpx2
    from google.genai.types import HttpOptions


class Google(Api):
    url = "https://generativelanguage.googleapis.com"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    example_model = "gemini-3.8-flash"
    key_variables: tuple[str, ...] = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    listed_as = "google"
    has_flex = summarizes_thoughts = True
    # A long answer broke off, and the SDK could not go on from where it stopped.
    error_phrases = (("no continuation token covers", Cause.CONNECTION),)

    def can_search(self, model: str) -> bool:
        return not re.search(r"gemini-[12]\b|gemma", model)

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from google.genai import Client
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        client = Client(
            vertexai=False, api_key=endpoint.key or NO_KEY, http_options=http_options(endpoint, http)
        )
        return Connection(partial(GoogleModel, provider=GoogleProvider(client=client)))

    def stream(self) -> Stream:
        return GoogleStream()


def http_options(endpoint: Endpoint, http: "httpx2.AsyncClient") -> "HttpOptions":
    from google.genai.types import HttpOptions, HttpRetryOptions

    assert http.timeout.read
    return HttpOptions(
        base_url=endpoint.base_url,
        headers=endpoint.headers,
        httpx_async_client=http,
        timeout=int(http.timeout.read * 1000),
        retry_options=HttpRetryOptions(attempts=1),
    )


class GoogleStream(Stream):
    """A whole answer of this API is also a valid event."""

    _PLAIN_CANDIDATE = frozenset({"content", "index"})
    _PLAIN_PART = frozenset({"text", "thought"})

    def _delta(self, event: Event) -> Delta | None:
        candidates: list[Event] = event.get("candidates") or []
        if len(candidates) != 1 or not self._PLAIN_CANDIDATE.issuperset(candidates[0]):
            return None
        parts: list[Event] = candidates[0].get("content", {}).get("parts") or []
        if len(parts) != 1 or "text" not in parts[0] or not self._PLAIN_PART.issuperset(parts[0]):
            return None
        return (event.get("responseId"), parts[0].get("thought")), ((parts[0], "text"),)


API = Google()
