"""Checks each model and its key: as this shell has them, and as each client would start the server."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mcp_workflows.agents.coding import is_coding_agent, open_coding_agent
from mcp_workflows.agents.models.api import Endpoint
from mcp_workflows.agents.providers import SAMPLING
from mcp_workflows.agents.routing import check_spec, default_model, expanded, fallback_models
from mcp_workflows.cli.clients.catalog import CLIENTS
from mcp_workflows.cli.clients.entry import ServerEntry
from mcp_workflows.cli.clients.gaps import find_gaps
from mcp_workflows.cli.clients.model_choice import check_for_client, install_example
from mcp_workflows.cli.clients.settings_file import SettingsFile
from mcp_workflows.cli.clients.variables import endpoint_of
from mcp_workflows.cli.doctor.diagnosis import Diagnosis, broken, fine, warning
from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import CallFailure, Refusal
from mcp_workflows.workspace.programs import find_program

SET_MODEL = "Run: mcp-workflows config set model anthropic:claude-haiku-4-5 (or codex, claude-code, ...)"


def registered_entries() -> tuple[list[ServerEntry], list[Diagnosis]]:
    """Our entries in the clients' settings, and a finding for each file that cannot be read."""
    entries, unreadable = [], []
    for client in CLIENTS.values():
        try:
            entry = ServerEntry.read(client, SettingsFile(client.settings_path()))
        except Refusal as refusal:
            unreadable.append(warning(client.name, str(refusal), f"If you use {client.title}, correct it."))
        else:
            entries += [entry] if entry.command and not entry.is_foreign else []
    return entries, unreadable


def check_models(config: Config, entries: list[ServerEntry]) -> Iterator[Diagnosis]:
    if model := default_model(config):
        yield _check_model("default", model, config)
    elif entries:
        yield warning("model", "No default model, so `mcp-workflows run` needs --model.", SET_MODEL)
    else:
        yield broken("model", "No model is set for the agents.", SET_MODEL)
    for kind, choices in {"tier": config.tiers.items(), "alias": config.aliases.items()}.items():
        for name, choice in choices:
            if choice.model:
                yield _check_model(f"{kind} {name}", choice.model, config)
    for name in fallback_models(config):
        yield _check_model("fallback", name, config)
    if not entries:
        yield warning(
            "clients",
            "No assistant's user settings have this server.",
            f"Run: mcp-workflows install CLIENT (one of {', '.join(CLIENTS)})",
        )


def _check_model(role: str, spec: str, config: Config) -> Diagnosis:
    try:
        check_spec(spec, config)
    except Refusal as refusal:
        if config.temporal:
            return warning(
                "model", f"{role}: {spec} cannot be used here, but only workers need it.", str(refusal)
            )
        return broken("model", f"{role}: {spec} cannot be used.", str(refusal))
    if is_coding_agent(model := expanded(spec, config).model):
        payer = open_coding_agent(model, config).payer()
        if not payer.words:
            return warning("model", f"{role}: {spec} is not signed in.", "Start it once, and sign in.")
        return fine("model", f"{role}: {spec}, paid by {payer.words}")
    endpoint = endpoint_of(spec, config)
    if endpoint and (retired := _retired(role, endpoint)):
        return retired
    key = f", with the key in {endpoint.key_source}" if endpoint and endpoint.key else ""
    return fine("model", f"{role}: {spec}{key}")


def _retired(role: str, endpoint: Endpoint) -> Diagnosis | None:
    from mcp_workflows.agents.requests.retirement import look_up_retirement

    try:
        retirement = look_up_retirement(endpoint)
    except CallFailure as failure:
        return broken("model", f"{role}: {endpoint.spec} cannot be used.", failure.message)
    if retirement is None:
        return None
    # A gateway may still serve a model of that name.
    finding = broken if retirement.is_gone and endpoint.is_official else warning
    return finding("model", f"{role}: {retirement.news}", retirement.fix)


def check_entry(entry: ServerEntry) -> list[Diagnosis]:
    client = entry.client
    with overlaid(entry.environment):
        try:
            config = load_config(Home.locate())
        except Refusal as refusal:
            return [broken(client.name, str(refusal), "Correct the file, which this client's entry names.")]
        problems = list(_problems(entry, config))
        model = entry.default_model(config) or SAMPLING
        if not problems and is_coding_agent(spec := expanded(model, config).model) and not config.temporal:
            payer = open_coding_agent(spec, config).payer().words
            model += f", paid by {payer}" if payer else ", which is not signed in"
    return problems or [fine(client.name, f"{client.settings_path()}, with agents on {model}")]


def _problems(entry: ServerEntry, config: Config) -> Iterator[Diagnosis]:
    client = entry.client
    name, model = client.name, entry.default_model(config)
    if not entry.is_wrapped and not find_program(entry.command[0]):
        yield broken(name, f"There is no program {entry.command[0]}.", f"Run: mcp-workflows install {name}")
    if entry.is_disabled:
        yield warning(name, "The server is switched off.", f"Enable it in {client.settings_path()}.")
    if model:
        try:
            check_for_client(model, client, config)
        except Refusal as refusal:
            yield broken(name, f"{model} cannot be used.", str(refusal))
        endpoint = endpoint_of(model, config)
        if endpoint and model != config.model and (retired := _retired(name, endpoint)):
            yield retired
    elif not client.offers_sampling:
        yield broken(name, "No model is set for the agents.", f"Run: {install_example(client)}")
    for gap in find_gaps(entry, config):
        yield (broken if gap.fatal else warning)(name, gap.problem, gap.fix)


@contextmanager
def overlaid(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    try:
        os.environ.update(variables)
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
