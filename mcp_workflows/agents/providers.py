"""From a model spec to the API, address and key that serve it. Imports no SDK.

A provider's usual key goes only to that provider's name: a `[providers.NAME]` entry with an address of
its own gets the key that it names, or none.
"""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from mcp_workflows.config.settings import Api, Config, Provider
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.options import near_miss

SAMPLING = "sampling"


@dataclass(frozen=True)
class _Usual:
    key_variables: tuple[str, ...]
    url_variable: str
    url: str
    example: str


_OPENAI = _Usual(("OPENAI_API_KEY",), "OPENAI_BASE_URL", "https://api.openai.com/v1", "gpt-6-luna")
_USUAL: dict[Api, _Usual] = {
    "anthropic": _Usual(
        ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL", "https://api.anthropic.com", "claude-haiku-4-5"
    ),
    "openai": _OPENAI,
    "openai-chat": _OPENAI,
    "google": _Usual(
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
        "gemini-3.8-flash",
    ),
    "ollama": _Usual(("OLLAMA_API_KEY",), "OLLAMA_BASE_URL", "http://localhost:11434/v1", "qwen3"),
    "openrouter": _Usual(
        ("OPENROUTER_API_KEY",),
        "OPENROUTER_BASE_URL",
        "https://openrouter.ai/api/v1",
        "anthropic/claude-haiku-4.5",
    ),
}


@dataclass(frozen=True)
class Endpoint:
    name: str
    api: Api
    model: str
    base_url: str
    key: str | None = field(repr=False)
    # The variable or config key that holds the key, or should.
    key_source: str
    needs_key: bool
    context_window: int | None
    max_output_tokens: int | None

    @property
    def spec(self) -> str:
        return f"{self.name}:{self.model}"

    @property
    def is_official(self) -> bool:
        """Whether the API's own makers answer here, rather than a server that imitates it."""
        return self.api != "ollama" and self.base_url == _USUAL[self.api].url


def check_model(spec: str, config: Config) -> None:
    """Raises `Refusal` for an unknown provider, a missing model name, a bad address or a missing key."""
    if spec != SAMPLING:
        check_key(locate(spec, config))


def check_key(endpoint: Endpoint) -> None:
    if endpoint.key is None and endpoint.needs_key:
        raise Refusal(
            f"The model {endpoint.spec} needs a key, and {endpoint.key_source} is not set. Set it in the "
            'environment of mcp-workflows (in an MCP client, under "env" in the server\'s entry), or put '
            f'api_key = "..." under [providers.{endpoint.name}] in config.toml.'
        )
    # The HTTP library would refuse it too, with the key in its message.
    if endpoint.key and not (endpoint.key.isascii() and endpoint.key.isprintable()):
        raise Refusal(
            f"The key in {endpoint.key_source} has a line break or a character that is not ASCII. "
            "Copy it again."
        )


def locate(spec: str, config: Config) -> Endpoint:
    """Raises `Refusal`, but not for the key."""
    name, _, model = spec.partition(":")
    own_api = next((api for api in _USUAL if api == name), None)
    entry = config.providers.get(name, Provider(api_key=None))
    if not own_api and not (entry.api or entry.base_url):
        raise Refusal(_unknown_provider(spec, name, config))
    api = entry.api or own_api or "openai-chat"
    usual = _USUAL[api]
    if not model.strip():
        example = usual.example if own_api else "MODEL"
        raise Refusal(f"The model spec {spec!r} names no model. Write it like {name}:{example}.")
    if api == "openrouter" and "/" not in model:
        raise Refusal(f"OpenRouter's models are named MAKER/MODEL. Write it like {name}:{usual.example}.")

    base_url = _base_url(name, api, entry)
    variables = usual.key_variables if api == own_api or not entry.base_url else ()
    key, key_source = _key(name, entry, (entry.api_key_env,) if entry.api_key_env else variables)
    self_hosted = base_url != usual.url and (api == "openai-chat" or entry.base_url is not None)
    needs_key = bool(entry.api_key_env) or not (self_hosted or api == "ollama")
    return Endpoint(
        name, api, model, base_url, key, key_source, needs_key, entry.context_window, entry.max_output_tokens
    )


def _key(name: str, entry: Provider, variables: tuple[str, ...]) -> tuple[str | None, str]:
    in_config = f"providers.{name}.api_key"
    if key := (entry.api_key or "").strip():
        return key, in_config
    for variable in variables:
        if key := os.environ.get(variable, "").strip():
            return key, variable
    return None, " or ".join(variables) or in_config


def _base_url(name: str, api: Api, entry: Provider) -> str:
    usual = _USUAL[api]
    url = (entry.base_url or os.environ.get(usual.url_variable, "").strip() or usual.url).rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        source = f"providers.{name}.base_url" if entry.base_url else usual.url_variable
        raise Refusal(f"{source} is not an http or https address. Write it like {usual.url}.")
    # Ollama's own tools take the bare host, and Anthropic's SDK adds the /v1 that people often write.
    if api == "ollama" and not parts.path:
        return f"{url}/v1"
    return url.removesuffix("/v1") if api == "anthropic" else url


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
