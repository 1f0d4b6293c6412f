"""OpenRouter, which serves many makers' models through Chat Completions."""

from functools import partial
from typing import TYPE_CHECKING

from mcp_workflows.agents.models.api import Api, Connection, Endpoint
from mcp_workflows.agents.models.names import is_makers_model
from mcp_workflows.agents.models.openai_chat import ChatStream, chat_client
from mcp_workflows.agents.models.streams import Stream
from mcp_workflows.domain.errors import Cause, Refusal

if TYPE_CHECKING:
    import httpx2


class OpenRouter(Api):
    url = "https://openrouter.ai/api/v1"
    url_variable = "OPENROUTER_BASE_URL"
    example_model = "anthropic/claude-haiku-4.5"
    key_variables = ("OPENROUTER_API_KEY",)
    listed_as = "openrouter"
    has_flex = takes_cache_markers = True
    error_phrases = (
        # A 402 while other requests hold the credit.
        ("openrouter_in_flight_budget", Cause.THROTTLED),
        # A 403 for a key that has reached its own limit.
        ("Key limit exceeded", Cause.QUOTA),
        ("'flagged_input'", Cause.REFUSED),
    )

    def check_name(self, provider: str, model: str) -> None:
        if "/" not in model:
            raise Refusal(
                f"OpenRouter's models are named MAKER/MODEL. Write it like {provider}:{self.example_model}."
            )

    def tangles(self, endpoint: Endpoint) -> bool:
        return not is_makers_model(endpoint.model)

    def name_of_sibling(self, model: str, makers_name: str) -> str:
        return f"{model.rpartition('/')[0]}/{makers_name}"

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from pydantic_ai.models.openrouter import OpenRouterModel
        from pydantic_ai.providers.openrouter import OpenRouterProvider

        client, profile = chat_client(endpoint, http)
        provider = OpenRouterProvider(openai_client=client)
        return Connection(partial(OpenRouterModel, provider=provider, profile=profile))

    def stream(self) -> Stream:
        return ChatStream()


API = OpenRouter()
