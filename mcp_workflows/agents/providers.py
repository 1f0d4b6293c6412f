"""From a model spec to the API, address, key and headers that serve it. Imports no SDK.

A provider's usual key and headers go only to that provider's name: a `[providers.NAME]` entry with an
address of its own gets what it names, or nothing.
"""

import ipaddress
import os
import re
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import get_args
from urllib.parse import urlsplit

from mcp_workflows.config.settings import Api, Cloud, Config, Provider
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.options import near_miss

SAMPLING = "sampling"


@dataclass(frozen=True)
class _Usual:
    """How an API's makers, or a cloud, tell their own SDK where to go."""

    api: Api
    key_variables: tuple[str, ...]
    url_variable: str
    # A cloud's address depends on the account, so this is only an example of one.
    url: str
    example: str
    headers_variable: str | None = None
    # Read by the SDK, or by the cloud's own library.
    other_variables: tuple[str, ...] = ()


_OPENAI = _Usual(
    "openai",
    ("OPENAI_API_KEY",),
    "OPENAI_BASE_URL",
    "https://api.openai.com/v1",
    "gpt-6-luna",
    "OPENAI_CUSTOM_HEADERS",
    ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"),
)
_USUAL: dict[str, _Usual] = {
    "anthropic": _Usual(
        "anthropic",
        ("ANTHROPIC_API_KEY",),
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
        "claude-haiku-4-5",
        "ANTHROPIC_CUSTOM_HEADERS",
    ),
    "openai": _OPENAI,
    "openai-chat": replace(_OPENAI, api="openai-chat"),
    "google": _Usual(
        "google",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
        "gemini-3.8-flash",
    ),
    "ollama": _Usual("ollama", ("OLLAMA_API_KEY",), "OLLAMA_BASE_URL", "http://localhost:11434/v1", "qwen3"),
    "openrouter": _Usual(
        "openrouter",
        ("OPENROUTER_API_KEY",),
        "OPENROUTER_BASE_URL",
        "https://openrouter.ai/api/v1",
        "anthropic/claude-haiku-4.5",
    ),
    "bedrock": _Usual(
        "anthropic",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "ANTHROPIC_BEDROCK_BASE_URL",
        "https://bedrock-runtime.us-east-1.amazonaws.com",
        "global.anthropic.claude-haiku-4-5-20251001-v1:0",
        other_variables=(
            *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_CONFIG_FILE"),
            *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
            *("AWS_SHARED_CREDENTIALS_FILE", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"),
            *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
            *("AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
            "AWS_EC2_METADATA_DISABLED",
        ),
    ),
    "vertex": _Usual(
        "google",
        (),
        "GOOGLE_VERTEX_BASE_URL",
        "https://aiplatform.googleapis.com",
        "gemini-3.8-flash",
        other_variables=(
            *("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"),
            *("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"),
            *("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"),
        ),
    ),
    "azure": _Usual(
        "openai",
        ("AZURE_OPENAI_API_KEY",),
        "AZURE_OPENAI_ENDPOINT",
        "https://RESOURCE.openai.azure.com",
        "gpt-6-luna",
    ),
}
# Vertex and Azure serve Claude through Anthropic's API, whose SDK has variables of its own for them.
_FOR_CLAUDE = {
    "vertex": replace(_USUAL["vertex"], api="anthropic", url_variable="ANTHROPIC_VERTEX_BASE_URL"),
    "azure": _Usual(
        "anthropic",
        ("ANTHROPIC_FOUNDRY_API_KEY", "AZURE_OPENAI_API_KEY"),
        "ANTHROPIC_FOUNDRY_BASE_URL",
        "https://RESOURCE.services.ai.azure.com/anthropic",
        "claude-haiku-4-5",
        other_variables=("ANTHROPIC_FOUNDRY_RESOURCE",),
    ),
}
# These stand in for a key, and are sent as a bearer token.
_TOKEN_VARIABLES = {
    "ANTHROPIC_API_KEY": "ANTHROPIC_AUTH_TOKEN",
    "AZURE_OPENAI_API_KEY": "AZURE_OPENAI_AD_TOKEN",
}
_HAVE_FLEX = ("openai", "openai-chat", "google", "openrouter", "vertex", "azure")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NO_ENTRY = Provider(api_key=None)


@dataclass(frozen=True)
class Endpoint:
    """All that is needed to reach one model. It holds secrets, and never shows them in its repr."""

    name: str
    # The wire format. A cloud speaks that of the model's maker.
    api: Api
    cloud: Cloud | None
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
        return self.cloud is not None or (self.api != "ollama" and self.base_url == _USUAL[self.api].url)

    @property
    def can_search(self) -> bool:
        """Whether the provider has a web search of its own that works beside other tools."""
        if self.api == "google":
            return not re.search(r"gemini-[12]\b|gemma", self.model)
        return self.api in ("anthropic", "openai", "openrouter") and self.cloud != "bedrock"

    @property
    def key_is_token(self) -> bool:
        return self.key_source in _TOKEN_VARIABLES.values()

    @property
    def is_nearby(self) -> bool:
        """Whether the address is on this machine or its own network."""
        host = urlsplit(self.base_url).hostname or ""
        try:
            return not ipaddress.ip_address(host).is_global
        except ValueError:
            return "." not in host or host.endswith((".local", ".localhost", ".lan", ".internal", ".ts.net"))


def economy(config: Config) -> Config:
    """`config` with the half-price tier on for each provider that has one."""
    flex = {}
    for name in {*_HAVE_FLEX, *config.providers}:
        entry = config.providers.get(name, _NO_ENTRY)
        kind = _kind(name, entry)
        # Just any compatible server has no such tier, or means something else by its name.
        if kind in _HAVE_FLEX and (kind != "openai-chat" or name == kind):
            flex[name] = entry.model_copy(update={"service_tier": "flex"})
    return config.model_copy(update={"providers": {**config.providers, **flex}})


def check_model(spec: str, config: Config) -> None:
    """Raises `Refusal` for an unknown provider, a missing model name, a bad address or a missing key."""
    if spec != SAMPLING:
        check_key(locate(spec, config))


def check_key(endpoint: Endpoint) -> None:
    """Raises `Refusal` unless all that a request proves itself with is there, and can be sent."""
    if endpoint.key is None and endpoint.needs_key:
        raise Refusal(
            f"The model {endpoint.spec} needs a key, and {endpoint.key_source} is not set. Set it in the "
            'environment of mcp-workflows (in an MCP client, under "env" in the server\'s entry), or put '
            f'api_key = "..." under [providers.{endpoint.name}] in config.toml.'
        )
    # The HTTP library would refuse it too, with the key in its message.
    if endpoint.key and not _is_plain(endpoint.key):
        raise Refusal(
            f"The key in {endpoint.key_source} has a line break or a character that is not ASCII. "
            "Copy it again."
        )
    for name, value in endpoint.headers.items():
        if not (_HEADER_NAME.fullmatch(name) and _is_plain(value)):
            raise Refusal(
                f"The header {name[:40]!r} for {endpoint.name} has a character that HTTP does not allow. "
                'Write it like "X-Team" = "search", in ASCII and on one line.'
            )
        if unset := _VARIABLE.search(value):
            raise Refusal(f"providers.{endpoint.name}.headers names {unset[1]}, which is not set. Set it.")
    if endpoint.cloud == "bedrock" and not find_spec("boto3"):
        raise Refusal(
            f"The model {endpoint.spec} needs the bedrock extra. In your checkout of mcp-workflows, run: "
            "uv tool install --reinstall '.[bedrock]'"
        )


def locate(spec: str, config: Config) -> Endpoint:
    """Raises `Refusal`, but not for the key."""
    name, _, model = spec.partition(":")
    entry = config.providers.get(name, _NO_ENTRY)
    if name not in _USUAL and not (entry.api or entry.base_url):
        raise Refusal(_unknown_provider(spec, name, config))
    kind = _kind(name, entry)
    usual = _FOR_CLAUDE[kind] if kind in _FOR_CLAUDE and "claude" in model.lower() else _USUAL[kind]
    cloud: Cloud | None = next((cloud for cloud in get_args(Cloud) if cloud == kind), None)
    _check_name(spec, kind)

    region, project = _place(name, cloud, usual, entry)
    base_url = _base_url(name, cloud, usual, entry, region)
    is_usual = kind == name or not entry.base_url
    key_variables = (entry.api_key_env,) if entry.api_key_env else usual.key_variables if is_usual else ()
    key, key_source = _key(name, entry, key_variables)
    self_hosted = base_url != usual.url and (kind == "openai-chat" or entry.base_url is not None)
    signs_in_otherwise = kind in ("ollama", "bedrock", "vertex") or (self_hosted and not cloud)
    named = [variable for value in (entry.headers or {}).values() for variable in _VARIABLE.findall(value)]
    variables = (
        *(() if entry.base_url else (usual.url_variable,)),
        *(filter(None, [usual.headers_variable]) if is_usual else ()),
        *(usual.other_variables if is_usual or cloud else ()),
        *named,
    )
    return Endpoint(
        name=name,
        api=usual.api,
        cloud=cloud,
        model=model,
        base_url=base_url,
        key=key,
        key_source=key_source,
        needs_key=bool(entry.api_key_env) or not signs_in_otherwise,
        headers=_headers(usual.headers_variable if is_usual else None, entry),
        variables=variables,
        region=region,
        project=project,
        settings=entry,
    )


def headers_in(variable: str | None) -> dict[str, str]:
    """The headers that a variable holds, one to a line, as the SDKs read them."""
    lines = [line.partition(":") for line in os.environ.get(variable or "", "").split("\n")]
    return {name.strip(): value.strip() for name, colon, value in lines if colon}


def _kind(name: str, entry: Provider) -> str:
    # An entry that has an address and only happens to bear a cloud's name is a compatible server.
    names_itself = name in _USUAL and not (entry.base_url and name in get_args(Cloud))
    return entry.api or (name if names_itself else "openai-chat")


def _check_name(spec: str, kind: str) -> None:
    name, _, model = spec.partition(":")
    example = _USUAL[kind].example
    if not model.strip():
        raise Refusal(
            f"The model spec {spec!r} names no model. "
            f"Write it like {name}:{example if name in _USUAL else 'MODEL'}."
        )
    if kind == "openrouter" and "/" not in model:
        raise Refusal(f"OpenRouter's models are named MAKER/MODEL. Write it like {name}:{example}.")
    if kind == "bedrock" and not ("claude" in model or model.startswith("arn:")):
        raise Refusal(
            f"bedrock serves Claude, as in {name}:{example}. For another maker's model, add a provider to "
            "config.toml whose base_url is Bedrock's OpenAI-compatible address."
        )


def _first_set(*variables: str) -> str | None:
    return next(filter(None, (os.environ.get(variable, "").strip() for variable in variables)), None)


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _key(name: str, entry: Provider, variables: tuple[str, ...]) -> tuple[str | None, str]:
    in_config = f"providers.{name}.api_key"
    if key := (entry.api_key or "").strip():
        return key, in_config
    tokens = [] if entry.api_key_env else [_TOKEN_VARIABLES[v] for v in variables if v in _TOKEN_VARIABLES]
    for variable in (*variables, *tokens):
        if found := _first_set(variable):
            return found, variable
    return None, " or ".join(variables) or in_config


def _headers(variable: str | None, entry: Provider) -> dict[str, str]:
    own = {
        name: _VARIABLE.sub(lambda match: _first_set(match[1]) or match[0], value).strip()
        for name, value in (entry.headers or {}).items()
    }
    return {name.lower(): value for name, value in (headers_in(variable) | own).items()}


def _place(name: str, cloud: Cloud | None, usual: _Usual, entry: Provider) -> tuple[str | None, str | None]:
    """The region and the project."""
    if cloud == "vertex":
        regions = ("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION")
        projects = ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
        step = -1 if usual.api == "anthropic" else 1
        region = entry.region or _first_set(*regions[::step]) or "global"
        project = entry.project or _first_set(*projects[::step])
        needed = None if project else "a project. Set GOOGLE_CLOUD_PROJECT, or project"
    elif cloud == "bedrock":
        region, project = entry.region or _first_set("AWS_REGION", "AWS_DEFAULT_REGION") or "", None
        needed = None if region else "a region. Set AWS_REGION, or region"
    else:
        return None, None
    if needed:
        raise Refusal(f"{name} needs {needed} under [providers.{name}] in config.toml.")
    # It becomes part of the host's name.
    if not re.fullmatch("[a-z0-9-]+", region):
        raise Refusal(f"{region[:40]!r} is no region of {cloud}. Write its id, like us-east-1 or us-east5.")
    return region, project


def _base_url(name: str, cloud: Cloud | None, usual: _Usual, entry: Provider, region: str | None) -> str:
    url = entry.base_url or _first_set(usual.url_variable) or _default_url(cloud, usual, region)
    if url is None:
        raise Refusal(
            f"{name} needs its resource's address. Set {usual.url_variable}, like {usual.url}, or put "
            f'api = "azure" and base_url under [providers.{name}] in config.toml.'
        )
    url = url.rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        source = f"providers.{name}.base_url" if entry.base_url else usual.url_variable
        raise Refusal(f"{source} is not an http or https address. Write it like {usual.url}.")
    if cloud == "azure":
        # The portal shows the address with any of several paths.
        root = re.sub(r"/(openai|anthropic|api/projects)(/.*)?$", "", parts.path)
        path = "openai/v1" if usual.api == "openai" else "anthropic"
        return f"{parts.scheme}://{parts.netloc}{root}/{path}"
    if cloud == "vertex":
        return url.removesuffix("/v1") + ("/v1" if usual.api == "anthropic" else "")
    # Ollama's own tools take the bare host, and Anthropic's SDK adds the /v1 that people often write.
    if usual.api == "ollama" and not parts.path:
        return f"{url}/v1"
    return url.removesuffix("/v1") if usual.api == "anthropic" else url


def _default_url(cloud: Cloud | None, usual: _Usual, region: str | None) -> str | None:
    if cloud == "bedrock":
        return f"https://bedrock-runtime.{region}.amazonaws.com"
    if cloud == "vertex" and region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    if cloud == "vertex" and region != "global":
        return f"https://{region}-aiplatform.googleapis.com"
    if cloud == "azure":
        resource = _first_set(*usual.other_variables)
        return usual.url.replace("RESOURCE", resource) if resource else None
    return usual.url


def _unknown_provider(spec: str, name: str, config: Config) -> str:
    if entry := config.providers.get(name):
        if entry.command:
            return f"[providers.{name}] is a coding agent. Write the model as acp:{name}."
        return f'[providers.{name}] in config.toml needs an address. Add base_url = "https://..." to it.'
    own = [other for other, entry in config.providers.items() if entry.api or entry.base_url]
    known = list(dict.fromkeys([*_USUAL, *own]))
    if ":" not in spec:
        return (
            f"The model {spec!r} names no provider. Write it as PROVIDER:MODEL, such as "
            f"anthropic:{_USUAL['anthropic'].example}. The providers are {', '.join(known)}."
        )
    meant = "google" if name == "gemini" else near_miss(name, known)
    return (
        f"The model {spec!r} names an unknown provider.{f' Did you mean {meant!r}?' if meant else ''} "
        f"Use one of {', '.join(known)}, or add [providers.{name}] with a base_url to config.toml."
    )
