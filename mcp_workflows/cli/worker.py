"""`mcp-workflows worker`."""

import asyncio
import logging
import socket
from typing import Annotated

import typer

from mcp_workflows.agents.remote import require_temporal
from mcp_workflows.app.signals import exit_now
from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.domain.errors import Refusal


def worker(
    slots: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Agents at once. Default: the config's concurrency."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="What a run's status calls this worker. Default: the host's name.")
    ] = None,
) -> None:
    """Run agents and checks for runs on other machines, through Temporal."""
    require_temporal()
    home = Home.locate()
    config = load_config(home)
    if config.temporal is None:
        raise Refusal(
            f"A worker needs a task queue to serve. Add to {home.config_file}:\n"
            '  [temporal]\n  address = "HOST:7233"\n  git_remote = "URL of a git repository"'
        )
    from mcp_workflows.app.remote_worker import serve_queue

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("mcp_workflows").setLevel(logging.INFO)
    host = name or socket.gethostname()
    asyncio.run(serve_queue(home, config, config.temporal, slots or config.concurrency, host))
    exit_now(0)
