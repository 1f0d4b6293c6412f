"""Builds pydantic-ai's model for an endpoint, on an SDK client that neither retries nor times out.

Slow, so it runs in a thread. Each function imports only its own SDK, and touches the parts that the
SDK would otherwise import during the first request.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2
from pydantic_ai.models import Model
from pydantic_ai.profiles.openai import OpenAIModelProfile

from mcp_workflows.agents.providers import Endpoint

# Without a key, an SDK would take one from the environment and send it to whatever server this is.
_NO_KEY = "none"

# Takes a model's name and, as `profile`, what to believe of it.
_Maker = Callable[..., Model]


def connect(endpoint: Endpoint, http: httpx2.AsyncClient, stand_in: str | None) -> Model:
    """`stand_in` is the maker's name of the model that this one is taken to be like."""
    make = {"anthropic": _anthropic, "google": _google}.get(endpoint.api, _openai)(endpoint, http)
    if stand_in is None:
        return make(endpoint.model)
    maker, slash, _ = endpoint.model.rpartition("/")
    older = make(maker + slash + stand_in if endpoint.api == "openrouter" else stand_in)
    return make(endpoint.model, profile=lambda _: older.profile)


def _anthropic(endpoint: Endpoint, http: httpx2.AsyncClient) -> _Maker:
    import anthropic
    from pydantic_ai.providers.anthropic import AnthropicProvider

    from mcp_workflows.agents.loop.anthropic_model import LeanAnthropicModel

    key = endpoint.key
    common: dict[str, Any] = {"base_url": endpoint.base_url, "http_client": http, "max_retries": 0}
    client: Any
    if endpoint.cloud == "bedrock":
        client = anthropic.AsyncAnthropicBedrock(aws_region=endpoint.region, **common)
        # With none it signs with the AWS credentials, rather than take a key that is not this entry's.
        client.api_key = key
    elif endpoint.cloud == "vertex":
        credentials = None if key else _google_credentials()
        place: dict[str, Any] = {"region": endpoint.region, "project_id": endpoint.project}
        client = anthropic.AsyncAnthropicVertex(access_token=key, credentials=credentials, **place, **common)
    elif endpoint.cloud == "azure" and endpoint.key_is_token:
        client = anthropic.AsyncAnthropicFoundry(azure_ad_token_provider=lambda: key or "", **common)
    elif endpoint.cloud == "azure":
        client = anthropic.AsyncAnthropicFoundry(api_key=key, **common)
    elif endpoint.key_is_token:
        client = anthropic.AsyncAnthropic(auth_token=key, **common)
    else:
        client = anthropic.AsyncAnthropic(api_key=key or _NO_KEY, **common)
    _set_headers(client, endpoint)
    _ = client.beta.messages
    return partial(LeanAnthropicModel, provider=AnthropicProvider(anthropic_client=client))


def _google(endpoint: Endpoint, http: httpx2.AsyncClient) -> _Maker:
    from google.genai import Client
    from google.genai.types import HttpOptions, HttpRetryOptions
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider
    from pydantic_ai.providers.google_cloud import GoogleCloudProvider

    assert http.timeout.read
    options = HttpOptions(
        base_url=endpoint.base_url,
        headers=endpoint.headers,
        httpx_async_client=http,
        timeout=int(http.timeout.read * 1000),
        retry_options=HttpRetryOptions(attempts=1),
    )
    if endpoint.cloud is None:
        client = Client(vertexai=False, api_key=endpoint.key or _NO_KEY, http_options=options)
        return partial(GoogleModel, provider=GoogleProvider(client=client))
    place: dict[str, Any] = {"project": endpoint.project, "location": endpoint.region}
    client = Client(
        vertexai=True, credentials=_google_credentials(endpoint.key), http_options=options, **place
    )
    return partial(GoogleModel, provider=GoogleCloudProvider(client=client))


def _google_credentials(access_token: str | None = None) -> Any:
    import google.auth
    from google.oauth2.credentials import Credentials

    if access_token:
        return Credentials(access_token)  # type: ignore[no-untyped-call]
    return google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])[0]


def _openai(endpoint: Endpoint, http: httpx2.AsyncClient) -> _Maker:
    from openai import AsyncOpenAI
    from pydantic_ai.models.ollama import OllamaModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.azure import AzureProvider
    from pydantic_ai.providers.ollama import OllamaProvider
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    client = AsyncOpenAI(
        api_key=endpoint.key or _NO_KEY, base_url=endpoint.base_url, http_client=http, max_retries=0
    )
    _set_headers(client, endpoint)
    if "OPENAI_ORG_ID" not in endpoint.variables:
        client.organization = client.project = None
    if endpoint.api == "openai":
        _ = client.responses
        provider: Any = AzureProvider if endpoint.cloud else OpenAIProvider
        return partial(OpenAIResponsesModel, provider=provider(openai_client=client))
    _ = client.chat.completions
    # Otherwise a stream that is cut off cleanly passes for a whole answer.
    profile = OpenAIModelProfile(openai_chat_streaming_requires_finish_reason=True)
    if endpoint.api == "ollama":
        return partial(OllamaModel, provider=OllamaProvider(openai_client=client), profile=profile)
    if endpoint.api == "openrouter":
        return partial(OpenRouterModel, provider=OpenRouterProvider(openai_client=client), profile=profile)
    # Most compatible servers know only the older name, max_tokens.
    profile["openai_chat_supports_max_completion_tokens"] = endpoint.is_official
    return partial(OpenAIChatModel, provider=OpenAIProvider(openai_client=client), profile=profile)


def _set_headers(client: Any, endpoint: Endpoint) -> None:
    """The SDKs add the headers of their `*_CUSTOM_HEADERS` variable for any address, and have no switch."""
    client._custom_headers = {name.title(): value for name, value in endpoint.headers.items()}
