"""Writes or prints our entry, and says what is left for the user to do."""

import sys

import typer

from mcp_workflows.cli.clients.catalog import Client
from mcp_workflows.cli.clients.entry import SERVER_NAME, ServerEntry
from mcp_workflows.cli.clients.gaps import find_gaps
from mcp_workflows.cli.clients.model_choice import ask_for_model, missing_model, named_model
from mcp_workflows.cli.clients.settings_file import SettingsFile, snippet
from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal


def print_entry(client: Client, spec: str | None) -> None:
    """Only the entry goes to stdout. It is made afresh, so it shows none of the user's own values."""
    config = load_config(Home.locate())
    model = named_model(spec, ServerEntry(client), config)
    typer.echo(_snippet(client, model, config), nl=False)
    typer.echo(f"This belongs in {client.settings_path()}.", err=True)
    if not (model or ServerEntry(client).default_model(config) or client.offers_sampling):
        typer.echo(missing_model(client), err=True)


def register(client: Client, spec: str | None) -> None:
    config = load_config(Home.locate())
    path = client.settings_path()
    try:
        entry = _read(client)
    except Refusal as refusal:
        raise _left_untouched(
            refusal, client, named_model(spec, ServerEntry(client), config), config
        ) from None

    model = named_model(spec, entry, config)
    if not (model or entry.default_model(config)):
        if sys.stdin.isatty():
            model = ask_for_model(client, config)
        elif not client.offers_sampling:
            raise Refusal(f"{missing_model(client)}\nNothing was changed.")
    try:
        # Read again: the client may have saved the file while the question was open.
        file = SettingsFile(path)
        changed = file.update(ServerEntry.read(client, file).changes(model, config))
    except Refusal as refusal:
        raise _left_untouched(refusal, client, model, config) from None

    outcome = "Already set in" if not changed else "Updated in" if entry.fields else "Added to"
    typer.echo(f'{outcome} {path}: the server "{SERVER_NAME}".')
    _explain(_read(client), config)
    typer.echo(f"Restart {client.title}, then ask it for a workflow. To check: mcp-workflows doctor")


def _read(client: Client) -> ServerEntry:
    file = SettingsFile(client.settings_path())
    entry = ServerEntry.read(client, file)
    if entry.is_foreign:
        raise Refusal(f'{file.path} already has another server named "{SERVER_NAME}". Rename that one.')
    return entry


def _explain(entry: ServerEntry, config: Config) -> None:
    client, model = entry.client, entry.default_model(config)
    if entry.model:
        typer.echo(f"Agents run on {model}.")
    elif model:
        typer.echo(f"Agents run on {model}, from {Home.locate().config_file}.")
    else:
        typer.echo(f"Agents run on {client.title}'s own model, by sampling. For another, pass --model.")
    if entry.is_wrapped:
        typer.echo("The entry keeps your own command.")
    if entry.is_disabled:
        typer.echo(f"The entry is switched off: enable it in {client.title}.")
    for gap in find_gaps(entry, config):
        typer.echo(f"{gap.problem} {gap.fix}")
    if client.advice:
        typer.echo(client.advice)


def _snippet(client: Client, model: str | None, config: Config) -> str:
    return snippet(client.settings_path(), ServerEntry(client).changes(model, config))


def _left_untouched(refusal: Refusal, client: Client, model: str | None, config: Config) -> Refusal:
    typer.echo(_snippet(client, model, config), nl=False)
    return Refusal(
        f"{refusal} The file was left untouched. Fix it and install again, or add the entry above yourself."
    )
