"""From a model spec to the API, address, key and headers that serve it. Imports no SDK.

A provider's usual key and headers go only to that provider's name: a `[providers.NAME]` entry with an
address of its own gets what it names, or nothing.
"""

import os
import re
from urllib.parse import urlsplit

from mcp_workflows.agents.models import API_NAMES, api_named
from mcp_workflows.agents.models.api import Api, Endpoint, first_set
from mcp_workflows.config.settings import Config, Provider
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.options import near_miss

SAMPLING = "sampling"
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NO_ENTRY = Provider(api_key=None)


def economy(config: Config) -> Config:
    """`config` with the half-price tier on for each provider that has one."""
    flex = {}
    for name in {*API_NAMES, *config.providers}:
        entry = config.providers.get(name, _NO_ENTRY)
        kind = _kind(name, entry)
        # Just any compatible server has no such tier, or means something else by its name.
        if api_named(kind).has_flex and (name == kind or not api_named(kind).is_imitated):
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
            f'api_key = "..." under [providers.{endpoint.name}] in config.toml. '
            f"{endpoint.api.how_to_sign_in}".rstrip()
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
    endpoint.api.check_installed(endpoint)


def locate(spec: str, config: Config) -> Endpoint:
    """Raises `Refusal`, but not for the key."""
    name, _, model = spec.partition(":")
    entry = config.providers.get(name, _NO_ENTRY)
    if name not in API_NAMES and not (entry.api or entry.base_url):
        raise Refusal(_unknown_provider(spec, name, config))
    kind = _kind(name, entry)
    api = api_named(kind).serving(model)
    if not model.strip():
        example = api.example_model if name in API_NAMES else "MODEL"
        raise Refusal(f"The model spec {spec!r} names no model. Write it like {name}:{example}.")
    api.check_name(name, model)

    region, project = api.region_and_project(name, entry)
    base_url = _base_url(name, api, entry, region)
    is_usual = kind == name or not entry.base_url
    key, key_source = _key(name, entry, api if is_usual else None)
    named = [variable for value in (entry.headers or {}).values() for variable in _VARIABLE.findall(value)]
    variables = (
        *(() if entry.base_url else (api.url_variable,)),
        *(filter(None, [api.headers_variable]) if is_usual else ()),
        *(api.other_variables if is_usual or api.is_cloud else ()),
        *named,
    )
    return Endpoint(
        name=name,
        api=api,
        model=model,
        base_url=base_url,
        key=key,
        key_source=key_source,
        needs_key=bool(entry.api_key_env) or api.needs_key(base_url, entry),
        headers=_headers(api.headers_variable if is_usual else None, entry),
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
    names_itself = name in API_NAMES and not (entry.base_url and api_named(name).is_cloud)
    return entry.api or (name if names_itself else "openai-chat")


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _key(name: str, entry: Provider, usual: Api | None) -> tuple[str | None, str]:
    """The key and where it is from. `usual` is the API whose own variables it may be in."""
    in_config = f"providers.{name}.api_key"
    if key := (entry.api_key or "").strip():
        return key, in_config
    variables = (entry.api_key_env,) if entry.api_key_env else usual.key_variables if usual else ()
    token = usual.token_variable if usual and not entry.api_key_env else None
    for variable in filter(None, (*variables, token)):
        if found := first_set(variable):
            return found, variable
    return None, " or ".join(variables) or in_config


def _headers(variable: str | None, entry: Provider) -> dict[str, str]:
    own = {
        name: _VARIABLE.sub(lambda match: first_set(match[1]) or match[0], value).strip()
        for name, value in (entry.headers or {}).items()
    }
    return {name.lower(): value for name, value in (headers_in(variable) | own).items()}


def _base_url(name: str, api: Api, entry: Provider, region: str | None) -> str:
    url = (entry.base_url or first_set(api.url_variable) or api.default_url(name, region)).rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        source = f"providers.{name}.base_url" if entry.base_url else api.url_variable
        raise Refusal(f"{source} is not an http or https address. Write it like {api.url}.")
    return api.sdk_url(url)


def _unknown_provider(spec: str, name: str, config: Config) -> str:
    if entry := config.providers.get(name):
        if entry.command:
            return f"[providers.{name}] is a coding agent. Write the model as acp:{name}."
        return f'[providers.{name}] in config.toml needs an address. Add base_url = "https://..." to it.'
    own = [other for other, entry in config.providers.items() if entry.api or entry.base_url]
    known = list(dict.fromkeys([*API_NAMES, *own]))
    if ":" not in spec:
        return (
            f"The model {spec!r} names no provider. Write it as PROVIDER:MODEL, such as "
            f"anthropic:{api_named('anthropic').example_model}. The providers are {', '.join(known)}."
        )
    meant = "google" if name == "gemini" else near_miss(name, known)
    return (
        f"The model {spec!r} names an unknown provider.{f' Did you mean {meant!r}?' if meant else ''} "
        f"Use one of {', '.join(known)}, or add [providers.{name}] with a base_url to config.toml."
    )
