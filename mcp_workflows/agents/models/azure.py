"""OpenAI's models and Claude on Azure."""

import re
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mcp_workflows.agents.models.anthropic import ClaudeOnCloud, claude_on, client_options
from mcp_workflows.agents.models.api import (
    Api,
    Connection,
    Endpoint,
    first_set,
)
from mcp_workflows.agents.models.openai import OpenAi, openai_client
from mcp_workflows.config.settings import Provider
from mcp_workflows.domain.errors import Refusal

if TYPE_CHECKING:
    import httpx2


class _Azure(Api):
    is_cloud = True
    token_variable: str | None = "AZURE_OPENAI_AD_TOKEN"
    headers_variable: str | None = None
    listed_as: str | None = "azure"
    # Where the maker's API is on a resource.
    path: str

    def default_url(self, provider: str, region: str | None) -> str:
        raise Refusal(
            f"{provider} needs its resource's address. Set {self.url_variable}, like {self.url}, or put "
            f'api = "azure" and base_url under [providers.{provider}] in config.toml.'
        )

    def sdk_url(self, url: str) -> str:
        # The portal shows the address with any of several paths.
        parts = urlsplit(url)
        root = re.sub(r"/(openai|anthropic|api/projects)(/.*)?$", "", parts.path)
        return f"{parts.scheme}://{parts.netloc}{root}/{self.path}"

    def needs_key(self, url: str, entry: Provider) -> bool:
        return True


class AzureOpenAi(_Azure, OpenAi):
    url = "https://RESOURCE.openai.azure.com"
    url_variable = "AZURE_OPENAI_ENDPOINT"
    path = "openai/v1"
    key_variables = ("AZURE_OPENAI_API_KEY",)
    other_variables = ()

    def serving(self, model: str) -> Api:
        return AzureClaude() if "claude" in model.lower() else self

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from pydantic_ai.models.openai import OpenAIResponsesModel
        from pydantic_ai.providers.azure import AzureProvider

        client: Any = openai_client(endpoint, http)
        _ = client.responses
        return Connection(partial(OpenAIResponsesModel, provider=AzureProvider(openai_client=client)))


class AzureClaude(_Azure, ClaudeOnCloud):
    url = "https://RESOURCE.services.ai.azure.com/anthropic"
    url_variable = "ANTHROPIC_FOUNDRY_BASE_URL"
    path = "anthropic"
    key_variables = ("ANTHROPIC_FOUNDRY_API_KEY", "AZURE_OPENAI_API_KEY")
    other_variables = ("ANTHROPIC_FOUNDRY_RESOURCE",)

    def default_url(self, provider: str, region: str | None) -> str:
        resource = first_set("ANTHROPIC_FOUNDRY_RESOURCE")
        return self.url.replace("RESOURCE", resource) if resource else super().default_url(provider, region)

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from anthropic import AsyncAnthropicFoundry

        options = client_options(endpoint, http)
        if endpoint.key_is_token:
            client = AsyncAnthropicFoundry(azure_ad_token_provider=lambda: endpoint.key or "", **options)
        else:
            client = AsyncAnthropicFoundry(api_key=endpoint.key, **options)
        return Connection(claude_on(client, endpoint))


API = AzureOpenAi()
