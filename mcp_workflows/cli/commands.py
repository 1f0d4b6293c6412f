"""The subcommands, and how a refusal leaves the process."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from mcp_workflows.cli import config, inspect, run, saved
from mcp_workflows.cli.clean import clean
from mcp_workflows.cli.demo import demo
from mcp_workflows.cli.doctor import doctor
from mcp_workflows.cli.install import install
from mcp_workflows.cli.merge import merge
from mcp_workflows.cli.report import report
from mcp_workflows.cli.undo import undo
from mcp_workflows.cli.watch import watch
from mcp_workflows.cli.worker import worker
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import printable
from mcp_workflows.reports.views import as_json

REFUSED = 2

commands = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
commands.command()(demo)
commands.command()(run.run)
commands.command()(inspect.status)
commands.command()(inspect.stop)
commands.command()(watch)
commands.command()(report)
commands.command("list")(saved.list_saved)
commands.command()(saved.save)
commands.command()(saved.check)
commands.add_typer(config.commands, name="config")
commands.command()(install)
commands.command()(doctor)
commands.command()(merge)
commands.command()(undo)
commands.command()(clean)
commands.command()(worker)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("mcp-workflows"))
        raise typer.Exit


@commands.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Run multi-agent workflow scripts. With no command, serve MCP on stdio."""


def run_command_line() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        commands(prog_name="mcp-workflows")
    except Refusal as refusal:
        if "--json" in sys.argv:
            print(as_json({"status": "refused", "error": {"message": str(refusal), "line": refusal.line}}))
        print(printable(str(refusal)), file=sys.stderr)
        sys.exit(REFUSED)
    except OSError as error:
        print(printable(f"{error}. Check the path, its permissions and the free space."), file=sys.stderr)
        sys.exit(1)
