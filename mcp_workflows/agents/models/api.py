"""What each API's file must say of it, and the endpoint of one model on it."""

import ipaddress
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mcp_workflows.agents.models.names import is_makers_model
from mcp_workflows.agents.models.streams import Stream
from mcp_workflows.config.settings import Provider
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal

if TYPE_CHECKING:
    import httpx2
    from pydantic_ai.models import Model
    from pydantic_ai.profiles import ModelProfile

# The tool whose parameters are the script's schema.
ANSWER_TOOL = "final_result"
# Without a key, an SDK would take one from the environment and send it to whatever server this is.
NO_KEY = "none"


@dataclass(frozen=True)
class Endpoint:
    """All that is needed to reach one model. It holds secrets, and never shows them in its repr."""

    name: str
    api: "Api"
    model: str
    base_url: str
    key: str | None = field(repr=False)
    # The variable or config key that holds the key, or should.
    key_source: str
    needs_key: bool
    headers: dict[str, str] = field(repr=False)
    # The variables that it reads if they are set, apart from the key's.
    variables: tuple[str, ...]
    region: str | None
    project: str | None
    settings: Provider

    @property
    def spec(self) -> str:
        return f"{self.name}:{self.model}"

    @property
    def is_official(self) -> bool:
        """Whether the API's own makers or a cloud answer here, rather than a server that imitates it."""
        return self.api.is_official(self.base_url)

    @property
    def can_search(self) -> bool:
        return self.api.can_search(self.model)

    @property
    def key_is_token(self) -> bool:
        return self.key_source == self.api.token_variable

    @property
    def is_nearby(self) -> bool:
        """Whether the address is on this machine or its own network."""
        host = urlsplit(self.base_url).hostname or ""
        try:
            return not ipaddress.ip_address(host).is_global
        except ValueError:
            return "." not in host or host.endswith((".local", ".localhost", ".lan", ".internal", ".ts.net"))


@dataclass(frozen=True)
class Connection:
    """An SDK's client that neither retries nor times out."""

    # Takes a model's name and, as `profile`, what to believe of it.
    model: Callable[..., "Model"]
    # Gives the client credentials that are good now, and returns the token among them, which no message
    # may show. It runs in a thread before each request.
    authorize: Callable[[], str | None] | None = None


class Api(ABC):
    """The defaults are those of a maker's own API, with one address and a key."""

    # A cloud's address depends on the account, so there this is only an example of one.
    url: str
    url_variable: str
    example_model: str
    key_variables: tuple[str, ...] = ()
    # Stands in for a key, and is sent as a bearer token.
    token_variable: str | None = None
    headers_variable: str | None = None
    # Read by the SDK, or by the cloud's own library.
    other_variables: tuple[str, ...] = ()

    is_cloud = False
    # True if many servers of open models speak this API, each in its own way.
    is_imitated = False
    # The provider's name in the bundled price list.
    listed_as: str | None = None
    has_flex = False
    takes_cache_markers = False
    summarizes_thoughts = False
    # It answers at once, and pings while the model thinks.
    pings = False
    # True if the server would drop the task unless it is first asked for its context window.
    needs_survey = False
    # Settings that a request can do without, each with a pattern of the words that refuse it.
    optional_settings: tuple[tuple[str, str], ...] = ()
    # Patterns of the errors that pydantic-ai leaves unsorted.
    error_phrases: tuple[tuple[str, Cause], ...] = ()
    # What to do when there is no key, and the cloud's library has no good credentials either.
    how_to_sign_in = ""

    def serving(self, model: str) -> "Api":
        """A cloud speaks the API of the model's maker."""
        return self

    def check_name(self, provider: str, model: str) -> None:  # noqa: B027
        """Raises `Refusal` for a name that no model here can have."""

    def check_installed(self, endpoint: Endpoint) -> None:  # noqa: B027
        """Raises `Refusal` if an extra is missing."""

    def region_and_project(self, provider: str, entry: Provider) -> tuple[str | None, str | None]:
        """The region and the project. Raises `Refusal`."""
        return None, None

    def default_url(self, provider: str, region: str | None) -> str:
        """Raises `Refusal` if the API has no default address."""
        return self.url

    def sdk_url(self, url: str) -> str:
        """An address as people write it, in the form that the SDK takes."""
        return url

    def needs_key(self, url: str, entry: Provider) -> bool:
        return url == self.url or entry.base_url is None

    def is_official(self, url: str) -> bool:
        return self.is_cloud or url == self.url

    def is_local(self, endpoint: Endpoint) -> bool:
        """A nearby address that serves Claude, GPT or Gemini is only a gateway."""
        return not self.is_cloud and endpoint.is_nearby and not is_makers_model(endpoint.model)

    def can_search(self, model: str) -> bool:
        """Whether the provider has a web search of its own that works beside other tools."""
        return True

    def tangles(self, endpoint: Endpoint) -> bool:
        """Whether thoughts and tool calls may be left in the text. The makers' own servers leave none."""
        return not endpoint.is_official and (self.is_imitated or not is_makers_model(endpoint.model))

    def seller(self, endpoint: Endpoint) -> tuple[str | None, str | None]:
        """The address and the name to look prices up by. An unknown address is taken for a proxy."""
        return None if self.is_cloud else endpoint.base_url, self.listed_as

    def name_of_sibling(self, model: str, makers_name: str) -> str:
        """What another model of the same maker is called here."""
        return makers_name

    @abstractmethod
    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        """Runs in a thread, and touches the parts that the SDK would import during the first request."""

    def settings(self, endpoint: Endpoint, cache_key: str) -> dict[str, Any]:
        """This API's own entries in pydantic-ai's settings.

        Requests with the same start have the same `cache_key`.
        """
        return {}

    def must_not_think(self, profile: "ModelProfile") -> bool:
        return False

    @abstractmethod
    def stream(self) -> Stream:
        """Reads one HTTP response."""

    def lacks_credentials(self, error: Exception) -> bool:
        """Whether a cloud's own library found none, or could not renew them."""
        return False


def first_set(*variables: str) -> str | None:
    return next(filter(None, (os.environ.get(variable, "").strip() for variable in variables)), None)


def checked_region(region: str, cloud: str) -> str:
    """The region becomes part of the host's name, so it must be plain."""
    if not re.fullmatch("[a-z0-9-]+", region):
        raise Refusal(f"{region[:40]!r} is no region of {cloud}. Write its id, like us-east-1 or us-east5.")
    return region


def missing_extra(endpoint: Endpoint, extra: str) -> Refusal:
    return Refusal(
        f"The model {endpoint.spec} needs the {extra} extra. In your checkout of mcp-workflows, run: "
        f"uv tool install --reinstall '.[{extra}]'"
    )


def replace_headers(client: object, endpoint: Endpoint) -> None:
    """Anthropic's and OpenAI's SDKs send their `*_CUSTOM_HEADERS` to any address, and have no switch."""
    if "_custom_headers" not in vars(client):
        sdk = type(client).__module__.partition(".")[0]
        raise CallFailure(
            Cause.AUTH,
            f"This version of the {sdk} package has no _custom_headers, so one provider's headers could "
            "reach another. Nothing was sent. Install the version in mcp-workflows' constraints.txt.",
        )
    vars(client)["_custom_headers"] = {name.title(): value for name, value in endpoint.headers.items()}
