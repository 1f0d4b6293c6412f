"""Builds pydantic-ai's model for an endpoint, on an SDK client that neither retries nor times out.

Slow, so it runs in a thread. Each function imports only its own SDK, and touches the parts that the
SDK would otherwise import during the first request.
"""

from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from functools import cache

import httpx2
from pydantic_ai.models import Model
from pydantic_ai.profiles.openai import OpenAIModelProfile

from mcp_workflows.agents.loop.compatible_streams import as_events, wire_of
from mcp_workflows.agents.providers import Endpoint

# Told of every chunk of the current task's response. The SDKs drop pings, which are all that a model
# sends while it thinks in private.
on_chunk: ContextVar[Callable[[], None]] = ContextVar("on_chunk")

# Without a key, an SDK would take one from the environment and send it to whatever server this is.
_NO_KEY = "none"
# The engine's watchdog times reads. Google's SDK takes None for ten minutes, so a day stands in for it.
_TIMEOUT = httpx2.Timeout(24 * 3600, connect=20)
# Reading them takes 30 ms, which each run would wait for.
_certificates = cache(httpx2.create_ssl_context)


class _WatchedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, notify: Callable[[], None]) -> None:
        self._stream = stream
        self._notify = notify

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._notify()
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class _ImitatedStream(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, api: str) -> None:
        # A response of its own undoes any compression.
        self._sent = httpx2.Response(
            response.status_code, headers=response.headers, stream=response.stream, request=response.request
        )
        # Made once, as OpenAI's SDK iterates again to drain the connection for reuse.
        self._events = as_events(self._sent.aiter_bytes(), wire_of(api))

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._events

    async def aclose(self) -> None:
        await self._sent.aclose()


def http_client(endpoint: Endpoint) -> httpx2.AsyncClient:
    async def watch(response: httpx2.Response) -> None:
        if not (response.is_success and isinstance(response.stream, httpx2.AsyncByteStream)):
            return
        response.stream = _WatchedStream(response.stream, on_chunk.get())
        if not endpoint.is_official:
            response.stream = _ImitatedStream(response, endpoint.api)
            response.headers.pop("content-encoding", None)
            response.headers["content-type"] = "text/event-stream"

    # The engine's slots are the only limit on requests in flight.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=30)
    hooks = {"response": [watch]}
    return httpx2.AsyncClient(verify=_certificates(), timeout=_TIMEOUT, limits=limits, event_hooks=hooks)


def connect(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    if endpoint.api == "anthropic":
        return _anthropic(endpoint, http)
    if endpoint.api == "google":
        return _google(endpoint, http)
    return _openai(endpoint, http)


def _anthropic(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.providers.anthropic import AnthropicProvider

    from mcp_workflows.agents.loop.anthropic_model import LeanAnthropicModel

    client = AsyncAnthropic(
        api_key=endpoint.key or _NO_KEY, base_url=endpoint.base_url, http_client=http, max_retries=0
    )
    _ = client.beta.messages
    return LeanAnthropicModel(endpoint.model, provider=AnthropicProvider(anthropic_client=client))


def _google(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    from google.genai.types import HttpRetryOptions
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    provider = GoogleProvider(
        api_key=endpoint.key or _NO_KEY,
        base_url=endpoint.base_url,
        http_client=http,
        retry_options=HttpRetryOptions(attempts=1),
    )
    return GoogleModel(endpoint.model, provider=provider)


def _openai(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.ollama import OllamaModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.ollama import OllamaProvider
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    client = AsyncOpenAI(
        api_key=endpoint.key or _NO_KEY, base_url=endpoint.base_url, http_client=http, max_retries=0
    )
    if endpoint.api == "openai":
        _ = client.responses
        return OpenAIResponsesModel(endpoint.model, provider=OpenAIProvider(openai_client=client))
    _ = client.chat.completions
    # Otherwise a stream that is cut off cleanly passes for a whole answer.
    profile = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    if endpoint.api == "ollama":
        return OllamaModel(endpoint.model, provider=OllamaProvider(openai_client=client), profile=profile)
    if endpoint.api == "openrouter":
        provider = OpenRouterProvider(openai_client=client)
        return OpenRouterModel(endpoint.model, provider=provider, profile=profile)
    # Most compatible servers know only the older name, max_tokens.
    profile["openai_chat_supports_max_completion_tokens"] = endpoint.is_official
    return OpenAIChatModel(endpoint.model, provider=OpenAIProvider(openai_client=client), profile=profile)
