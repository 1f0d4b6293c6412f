"""The subcommands, and how a refusal leaves the process."""

import io
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import printable
from mcp_workflows.reports.views import as_json

REFUSED = 2

# Each subcommand's module in this package, and its function or group there.
_SUBCOMMANDS = {
    "demo": ("demo", "demo"),
    "run": ("run", "run"),
    "status": ("inspect", "status"),
    "stop": ("inspect", "stop"),
    "watch": ("watch", "watch"),
    "report": ("report", "report"),
    "list": ("saved", "list_saved"),
    "save": ("saved", "save"),
    "check": ("saved", "check"),
    "config": ("config", "commands"),
    "install": ("install", "install"),
    "doctor": ("doctor", "doctor"),
    "merge": ("merge", "merge"),
    "undo": ("undo", "undo"),
    "clean": ("clean", "clean"),
    "worker": ("worker", "worker"),
}


def _commands(first_word: str) -> typer.Typer:
    """Only the subcommand that is asked for is imported. Help, or a mistake, needs them all."""
    commands = typer.Typer(
        callback=_options,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in [first_word] if first_word in _SUBCOMMANDS else _SUBCOMMANDS:
        module, attribute = _SUBCOMMANDS[name]
        subcommand = getattr(import_module(f"{__package__}.{module}"), attribute)
        if isinstance(subcommand, typer.Typer):
            commands.add_typer(subcommand, name=name)
        else:
            commands.command(name)(subcommand)
    return commands


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("mcp-workflows"))
        raise typer.Exit


def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Run multi-agent workflow scripts. With no command, serve MCP on stdio."""


def run_command_line() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        _commands("".join(sys.argv[1:2]))(prog_name="mcp-workflows")
    except Refusal as refusal:
        if "--json" in sys.argv:
            print(as_json({"status": "refused", "error": {"message": str(refusal), "line": refusal.line}}))
        print(printable(str(refusal)), file=sys.stderr)
        sys.exit(REFUSED)
    except OSError as error:
        print(printable(f"{error}. Check the path, its permissions and the free space."), file=sys.stderr)
        sys.exit(1)
