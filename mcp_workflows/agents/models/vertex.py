"""Gemini and Claude on Google Cloud's Vertex AI."""

from functools import partial
from typing import TYPE_CHECKING, Any

from mcp_workflows.agents.models.anthropic import ClaudeOnCloud, claude_on, client_options
from mcp_workflows.agents.models.api import Api, Connection, Endpoint, checked_region, first_set
from mcp_workflows.agents.models.google import Google, http_options
from mcp_workflows.config.settings import Provider
from mcp_workflows.domain.errors import Refusal

if TYPE_CHECKING:
    import httpx2


class _Vertex(Api):
    url = "https://aiplatform.googleapis.com"
    example_model = Google.example_model
    key_variables: tuple[str, ...] = ()
    is_cloud = True
    how_to_sign_in = "Run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS."
    # The variables are in the order in which the maker's SDK reads them.
    region_variables: tuple[str, ...] = ("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION")
    project_variables: tuple[str, ...] = ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
    other_variables = (
        *project_variables,
        *region_variables,
        "GOOGLE_APPLICATION_CREDENTIALS",
        "CLOUDSDK_CONFIG",
    )

    def region_and_project(self, provider: str, entry: Provider) -> tuple[str | None, str | None]:
        region = entry.region or first_set(*self.region_variables) or "global"
        if project := entry.project or first_set(*self.project_variables):
            return checked_region(region, "vertex"), project
        raise Refusal(
            f"{provider} needs a project. Set GOOGLE_CLOUD_PROJECT, or project under [providers.{provider}] "
            "in config.toml."
        )

    def default_url(self, provider: str, region: str | None) -> str:
        if region in ("us", "eu"):
            return f"https://aiplatform.{region}.rep.googleapis.com"
        return self.url if region == "global" else f"https://{region}-aiplatform.googleapis.com"

    def needs_key(self, url: str, entry: Provider) -> bool:
        return False

    def lacks_credentials(self, error: Exception) -> bool:
        return type(error).__module__ == "google.auth.exceptions" and type(error).__name__ != "TransportError"


class VertexGemini(_Vertex, Google):
    url_variable = "GOOGLE_VERTEX_BASE_URL"

    def serving(self, model: str) -> Api:
        return VertexClaude() if "claude" in model.lower() else self

    def sdk_url(self, url: str) -> str:
        return url.removesuffix("/v1")

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from google.genai import Client
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google_cloud import GoogleCloudProvider

        client = Client(
            vertexai=True,
            credentials=_credentials(endpoint.key),
            project=endpoint.project,
            location=endpoint.region,
            http_options=http_options(endpoint, http),
        )
        return Connection(partial(GoogleModel, provider=GoogleCloudProvider(client=client)))


class VertexClaude(_Vertex, ClaudeOnCloud):
    url_variable = "ANTHROPIC_VERTEX_BASE_URL"
    region_variables = _Vertex.region_variables[::-1]
    project_variables = _Vertex.project_variables[::-1]
    listed_as = Google.listed_as

    def sdk_url(self, url: str) -> str:
        return url.removesuffix("/v1") + "/v1"

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from anthropic import AsyncAnthropicVertex

        options = client_options(endpoint, http, region=endpoint.region, project_id=endpoint.project)
        credentials = None if endpoint.key else _credentials()
        client = AsyncAnthropicVertex(access_token=endpoint.key, credentials=credentials, **options)
        return Connection(claude_on(client, endpoint))


def _credentials(access_token: str | None = None) -> Any:
    import google.auth
    from google.oauth2.credentials import Credentials

    if access_token:
        return Credentials(access_token)  # type: ignore[no-untyped-call]
    return google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])[0]


API = VertexGemini()
