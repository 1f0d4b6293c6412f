"""`mcp-workflows config`."""

import json
from typing import Annotated, Any

import tomlkit
import typer

from mcp_workflows.config.editing import check_known, set_key, split_key
from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.domain.text import printable

commands = typer.Typer(rich_markup_mode=None)

Key = Annotated[str, typer.Argument(help="Such as model, budget_usd or tiers.fast.")]


def _settings() -> dict[str, Any]:
    hidden = {"providers": {"__all__": {"api_key"}}}
    return load_config(Home.locate()).model_dump(mode="json", exclude_none=True, exclude=hidden)


@commands.callback(invoke_without_command=True)
def _config(context: typer.Context) -> None:
    """Show or change config.toml."""
    if context.invoked_subcommand is None:
        show()


@commands.command()
def show() -> None:
    """Show every setting in force, less the keys."""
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
