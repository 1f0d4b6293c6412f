"""`mcp-workflows config`."""

import json
import re
from typing import Annotated, Any

import tomlkit
import typer

from mcp_workflows.cli.server_import import import_servers, without_secrets
from mcp_workflows.config.editing import check_known, set_key, split_key
from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.domain.text import printable

commands = typer.Typer(rich_markup_mode=None)

Key = Annotated[str, typer.Argument(help="Such as model, budget_usd or tiers.fast.")]


def _settings() -> dict[str, Any]:
    hidden = {"providers": {"__all__": {"api_key"}}}
    settings = load_config(Home.locate()).model_dump(mode="json", exclude_none=True, exclude=hidden)
    for entry in (*settings["providers"].values(), *settings["mcp_servers"].values()):
        for key in ("env", "headers"):
            if values := entry.pop(key, None):
                entry[key] = {name: _masked(value) for name, value in values.items()}
    for entry in settings["mcp_servers"].values():
        if "url" in entry:
            entry["url"] = without_secrets(entry["url"])
    return settings


def _masked(value: str) -> str:
    return value if re.fullmatch(r"(Bearer )?\$\{\w+\}", value) else "***"


@commands.callback(invoke_without_command=True)
def _config(context: typer.Context) -> None:
    """Show or change config.toml."""
    if context.invoked_subcommand is None:
        show()


@commands.command()
def show() -> None:
    """Show every setting in force, except keys and tokens."""
    settings = {key: value for key, value in _settings().items() if value != {}}
    print(printable(f"# {Home.locate().config_file}\n{tomlkit.dumps(settings)}"), end="")


@commands.command()
def path() -> None:
    """Show where the file is."""
    print(Home.locate().config_file)


@commands.command()
def get(key: Key) -> None:
    """Show one setting."""
    check_known(steps := split_key(key))
    value: Any = _settings()
    for step in steps:
        value = value.get(step) if isinstance(value, dict) else None
    print(printable(value) if isinstance(value, str) else json.dumps(value))


@commands.command("set", context_settings={"ignore_unknown_options": True})
def set_value(key: Key, value: Annotated[str, typer.Argument(help='Text, or TOML such as ["a"].')]) -> None:
    """Set one setting, keeping the file's comments."""
    set_key(home := Home.locate(), key, value)
    print(printable(f"Set {key} in {home.config_file}"))


@commands.command()
def unset(key: Key) -> None:
    """Put one setting back to its default."""
    set_key(home := Home.locate(), key, None)
    print(printable(f"Unset {key} in {home.config_file}"))


@commands.command("import")
def import_from(
    source: Annotated[str, typer.Argument(metavar="CLIENT|FILE", help="Such as claude-code or .mcp.json.")],
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Default: all.")] = None,
) -> None:
    """Copy MCP servers from a client's settings or from a file, for agents to use."""
    for line in import_servers(Home.locate(), source, names or []):
        print(printable(line))
