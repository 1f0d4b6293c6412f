"""The model that an entry gets. A key or a program that is merely on the machine is offered, never chosen."""

import os

import typer

from mcp_workflows.agents.providers import SAMPLING
from mcp_workflows.agents.routing import check_spec, expanded
from mcp_workflows.cli.clients.catalog import Client
from mcp_workflows.cli.clients.entry import MODEL_VARIABLE, ServerEntry
from mcp_workflows.cli.clients.variables import endpoint_of
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal

_SUGGESTIONS = {
    SAMPLING: "the model of the assistant itself",
    "claude-code": "your signed-in Claude Code",
    "codex": "your signed-in Codex",
    "acp:gemini": "your Gemini CLI, with an API key or an organization's account",
    "acp:opencode": "your signed-in opencode",
    "anthropic:claude-haiku-4-5": "paid with ANTHROPIC_API_KEY",
    "openai:gpt-6-luna": "paid with OPENAI_API_KEY",
    "google:gemini-3.8-flash": "paid with GEMINI_API_KEY",
    "ollama:qwen3": "a local Ollama server",
    "mock": "placeholder answers, to try things out",
}
_SAME_PROGRAM = {
    "claude-code": "claude-code",
    "codex": "codex",
    "gemini": "acp:gemini",
    "opencode": "acp:opencode",
}


def named_model(spec: str | None, entry: ServerEntry, config: Config) -> str | None:
    """From --model; else, for an entry that has none, from the variable."""
    if spec is None and not entry.model:
        spec = os.environ.get(MODEL_VARIABLE) or None
    if spec is None:
        return None
    check_for_client(spec.strip(), entry.client, config)
    return spec.strip()


def check_for_client(spec: str, client: Client, config: Config) -> None:
    """Raises `Refusal`, but not for a missing key, which may be set only where the client starts."""
    if expanded(spec, config).model == SAMPLING and not client.offers_sampling:
        raise Refusal(
            f"{client.title} does not offer sampling. Choose another model, as in: {install_example(client)}"
        )
    if not (config.temporal or endpoint_of(spec, config)):
        check_spec(spec, config)


def missing_model(client: Client) -> str:
    specs = "\n".join(f"  {spec:28}{meaning}" for spec, meaning in _suggestions(client).items())
    return (
        f"No model is set for the agents. Run: {install_example(client)}\nSome values for --model:\n{specs}"
    )


def ask_for_model(client: Client, config: Config) -> str:
    numbered = {str(number): spec for number, spec in enumerate(_suggestions(client), 1)}
    typer.echo("What should run the agents?")
    for number, spec in numbered.items():
        typer.echo(f"{number:>3}  {spec:28}{_SUGGESTIONS[spec]}")
    while True:
        answer: str = typer.prompt("A number, or any model spec").strip()
        spec = numbered.get(answer, answer)
        try:
            check_for_client(spec, client, config)
        except Refusal as refusal:
            typer.echo(refusal)
        else:
            return spec


def _suggestions(client: Client) -> dict[str, str]:
    return {spec: text for spec, text in _SUGGESTIONS.items() if spec != SAMPLING or client.offers_sampling}


def install_example(client: Client) -> str:
    spec = _SAME_PROGRAM.get(client.name, "anthropic:claude-haiku-4-5")
    return f"mcp-workflows install {client.name} --model {spec}"
