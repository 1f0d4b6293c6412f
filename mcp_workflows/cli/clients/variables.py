"""The environment variables that the configured models and MCP servers read. A client hands over no more."""

import os
from collections.abc import Iterator
from contextlib import suppress

from mcp_workflows.agents.coding import is_coding_agent
from mcp_workflows.agents.models.api import Endpoint
from mcp_workflows.agents.providers import locate
from mcp_workflows.agents.routing import expanded, named_models
from mcp_workflows.config.references import referenced_variables
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal

_FOLDERS = ("XDG_CONFIG_HOME", "XDG_DATA_HOME")
_NETWORK = (
    *("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("https_proxy", "http_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)
# Where each coding agent finds its settings and its sign-in.
_OF_CODING_AGENTS = {
    "claude-code": (
        *("CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN"),
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"),
    ),
    "codex": ("CODEX_HOME", "OPENAI_BASE_URL"),
    "gemini": (
        *("GEMINI_CLI_HOME", "GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
        *("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_APPLICATION_CREDENTIALS"),
    ),
    "opencode": ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"),
}
# These hold no secret, so a client that cannot forward them may be given their values.
PATH_VARIABLES = frozenset({"PATH", *_FOLDERS, "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"})


def needed_variables(model: str | None, config: Config) -> list[str]:
    """The keys of `model` and of the config's other models, and whatever else of theirs is set now."""
    specs = [model, *named_models(config)]
    if config.temporal:
        # The providers' keys are the workers'. Git may need the agent to reach the remote.
        names = [*filter(None, [config.temporal.api_key_env]), *_those_set("SSH_AUTH_SOCK")]
    else:
        names = [name for spec in specs if spec for name in _of_model(spec, config)]
        for server in config.mcp_servers.values():
            names += [*referenced_variables(server), *(_those_set("PATH") if server.command else ())]
    return list(dict.fromkeys([*names, *_those_set(*_FOLDERS, *_NETWORK)]))


def endpoint_of(spec: str, config: Config) -> Endpoint | None:
    """None unless `spec` is a model behind an API."""
    with suppress(Refusal):
        return locate(expanded(spec, config).model, config)
    return None


def key_variables(endpoint: Endpoint) -> list[str]:
    """Empty if the key is in config.toml."""
    return [name for name in endpoint.key_source.split(" or ") if not name.startswith("providers.")]


def _of_model(spec: str, config: Config) -> Iterator[str]:
    if is_coding_agent(spec):
        agent = spec.removeprefix("acp:").partition(":")[0]
        yield from _those_set("PATH", *_OF_CODING_AGENTS.get(agent, ()))
        if (provider := config.providers.get(agent)) and provider.api_key_env:
            yield provider.api_key_env
    elif endpoint := endpoint_of(spec, config):
        if endpoint.needs_key or endpoint.key:
            yield from key_variables(endpoint)
        yield from _those_set(*endpoint.variables)


def _those_set(*names: str) -> list[str]:
    # By exact name: Windows would find the proxy variables in both spellings.
    present = {name for name, value in os.environ.items() if value}
    return [name for name in names if name in present]
