"""The variables that a registered server would lack when its client starts it."""

from collections.abc import Iterator
from dataclasses import dataclass

from mcp_workflows.cli.clients.entry import ServerEntry
from mcp_workflows.cli.clients.variables import endpoint_of, key_variables, needed_variables
from mcp_workflows.config.settings import Config


@dataclass(frozen=True)
class Gap:
    problem: str
    fix: str
    # The default model has no key.
    fatal: bool


def find_gaps(entry: ServerEntry, config: Config) -> Iterator[Gap]:
    if entry.has_own_source:
        return
    client, model = entry.client, entry.default_model(config)
    endpoint = endpoint_of(model, config) if model and not config.temporal else None
    keys = key_variables(endpoint) if endpoint and endpoint.needs_key else []
    keys_withheld = bool(keys) and all(map(entry.withholds, keys))
    table = f"[providers.{endpoint.name if endpoint else 'NAME'}]"

    if withheld := list(filter(entry.withholds, needed_variables(model, config))):
        if client.reference or client.forward_list:
            fix = f"Run: mcp-workflows install {client.name}"
        else:
            fix = (
                f"Put a key or an address in config.toml, as api_key or base_url under {table}, "
                f'or set the value under "{client.env_key}" in the entry.'
            )
        yield Gap(f"{client.title} does not pass {', '.join(withheld)} to the server.", fix, keys_withheld)

    if endpoint and keys and not (keys_withheld or endpoint.key or any(map(entry.environment.get, keys))):
        fix = f"Set it where {client.title} starts, or put api_key under {table} in config.toml."
        yield Gap(f"{endpoint.key_source} is not set.", fix, fatal=True)
