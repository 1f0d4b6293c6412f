"""OpenAI's models and Claude on Azure."""

import re
import threading
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mcp_workflows.agents.models.anthropic import ClaudeOnCloud, claude_on, client_options
from mcp_workflows.agents.models.api import Api, Connection, Endpoint, first_set, missing_extra
from mcp_workflows.agents.models.openai import OpenAi, openai_client
from mcp_workflows.config.settings import Provider
from mcp_workflows.domain.errors import Refusal

if TYPE_CHECKING:
    import httpx2

# azure-identity's own variable, which says where it may look for a sign-in.
_WAYS = "AZURE_TOKEN_CREDENTIALS"
_SIGN_IN_VARIABLES = (
    *(_WAYS, "AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", "AZURE_AUTHORITY_HOST"),
    *("AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_CLIENT_CERTIFICATE_PASSWORD", "AZURE_FEDERATED_TOKEN_FILE"),
    *("AZURE_CONFIG_DIR", "IDENTITY_ENDPOINT", "IDENTITY_HEADER"),
)


class _Azure(Api):
    is_cloud = True
    token_variable: str | None = "AZURE_OPENAI_AD_TOKEN"
    headers_variable: str | None = None
    listed_as: str | None = "azure"
    how_to_sign_in = (
        f"To sign in with Entra ID, run az login and set {_WAYS}=dev, or on a server {_WAYS}=prod."
    )
    # The path of the maker's API below the address of an Azure resource.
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
        return not first_set(_WAYS)

    def check_installed(self, endpoint: Endpoint) -> None:
        if not endpoint.key and not (find_spec("azure") and find_spec("azure.identity")):
            raise missing_extra(endpoint, "azure")

    def lacks_credentials(self, error: Exception) -> bool:
        return type(error).__name__ in ("ClientAuthenticationError", "CredentialUnavailableError")


class AzureOpenAi(_Azure, OpenAi):
    url = "https://RESOURCE.openai.azure.com"
    url_variable = "AZURE_OPENAI_ENDPOINT"
    path = "openai/v1"
    key_variables = ("AZURE_OPENAI_API_KEY",)
    other_variables = _SIGN_IN_VARIABLES

    def serving(self, model: str) -> Api:
        return AzureClaude() if "claude" in model.lower() else self

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from pydantic_ai.models.openai import OpenAIResponsesModel
        from pydantic_ai.providers.azure import AzureProvider

        client: Any = openai_client(endpoint, http)
        _ = client.responses
        model = partial(OpenAIResponsesModel, provider=AzureProvider(openai_client=client))
        if endpoint.key:
            return Connection(model)
        token = _EntraToken("https://cognitiveservices.azure.com/.default")

        def authorize() -> str:
            client.api_key = token.renew()
            return token.text

        return Connection(model, authorize)


class AzureClaude(_Azure, ClaudeOnCloud):
    url = "https://RESOURCE.services.ai.azure.com/anthropic"
    url_variable = "ANTHROPIC_FOUNDRY_BASE_URL"
    path = "anthropic"
    key_variables = ("ANTHROPIC_FOUNDRY_API_KEY", "AZURE_OPENAI_API_KEY")
    other_variables = ("ANTHROPIC_FOUNDRY_RESOURCE", *_SIGN_IN_VARIABLES)

    def default_url(self, provider: str, region: str | None) -> str:
        resource = first_set("ANTHROPIC_FOUNDRY_RESOURCE")
        return self.url.replace("RESOURCE", resource) if resource else super().default_url(provider, region)

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from anthropic import AsyncAnthropicFoundry

        options = client_options(endpoint, http)
        if endpoint.key is None:
            token = _EntraToken("https://ai.azure.com/.default")
            client = AsyncAnthropicFoundry(azure_ad_token_provider=lambda: token.text, **options)
            return Connection(claude_on(client, endpoint), token.renew)
        if endpoint.key_is_token:
            client = AsyncAnthropicFoundry(azure_ad_token_provider=lambda: endpoint.key or "", **options)
        else:
            client = AsyncAnthropicFoundry(api_key=endpoint.key, **options)
        return Connection(claude_on(client, endpoint))


class _EntraToken:
    def __init__(self, scope: str) -> None:
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        self._current = get_bearer_token_provider(DefaultAzureCredential(), scope)
        # Without the lock, agents that start together would each run az.
        self._lock = threading.Lock()
        self.text = ""

    def renew(self) -> str:
        """Asks for a new token only if the last is about to expire."""
        with self._lock:
            self.text = self._current()
            return self.text


API = AzureOpenAi()
