"""Serves MCP on stdio until the input ends or a signal comes. Live runs are left resumable."""

import asyncio
import sys
from importlib.metadata import version

from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server

from mcp_workflows.app import App
from mcp_workflows.app.preloading import preload
from mcp_workflows.app.signals import exit_now, exit_requested
from mcp_workflows.domain.tasks import task_group
from mcp_workflows.server.catalog import Catalog
from mcp_workflows.server.roots import Roots
from mcp_workflows.server.surface import INSTRUCTIONS, list_tools
from mcp_workflows.server.tools import Tools


def serve() -> None:
    if sys.stdin.isatty():
        print("Serving MCP on stdio. Ctrl-C quits; --help lists the commands.", file=sys.stderr)
    asyncio.run(_serve())


async def _serve() -> None:
    signalled = exit_requested()
    async with task_group() as tasks:
        async with App(keep_warm=True) as app:

            async def speak() -> None:
                await _speak(_server(app))
                signalled.set()

            tasks.start_soon(speak)
            tasks.start_soon(preload, app)
            await signalled.wait()
        # The thread that reads the input cannot be cancelled.
        exit_now(0)


def _server(app: App) -> Server[object]:
    roots = Roots()
    catalog = Catalog(app, roots)
    return Server(
        "mcp-workflows",
        version=version("mcp-workflows"),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=Tools(app, roots).call,
        on_list_resources=catalog.list_resources,
        on_list_resource_templates=catalog.list_templates,
        on_read_resource=catalog.read_resource,
        on_list_prompts=catalog.list_prompts,
        on_get_prompt=catalog.get_prompt,
        on_completion=catalog.complete,
    )


async def _speak(server: Server[object]) -> None:
    async with stdio_server() as (incoming, outgoing):
        options = server.create_initialization_options(NotificationOptions(prompts_changed=True))
        await server.run(incoming, outgoing, options)
