"""Serves MCP on stdio until the input ends or a signal comes. Live runs are left resumable."""

import sys
from importlib.metadata import version

import anyio
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server

from mcp_workflows.app import App
from mcp_workflows.app.preloading import preload
from mcp_workflows.app.signals import exit_now, exit_requested
from mcp_workflows.domain.tasks import task_group
from mcp_workflows.server.announcer import Announcer
from mcp_workflows.server.catalog import Catalog
from mcp_workflows.server.followed_runs import FollowedRuns
from mcp_workflows.server.peer import APPS_EXTENSION, TASKS_EXTENSION
from mcp_workflows.server.roots import Roots
from mcp_workflows.server.surface import INSTRUCTIONS
from mcp_workflows.server.tasks import TaskParams, Tasks, UpdateTaskParams
from mcp_workflows.server.tools import Tools


def serve() -> None:
    if sys.stdin.isatty():
        print("Serving MCP on stdio. Ctrl-C quits; --help lists the commands.", file=sys.stderr)
    anyio.run(_serve)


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
    roots, followed = Roots(), FollowedRuns(app)
    announcer, tasks = Announcer(app, roots), Tasks(app, followed)
    catalog, tools = Catalog(app, roots, announcer), Tools(app, roots, announcer, followed, tasks)
    app.tasks.start_soon(announcer.keep_checking)
    server: Server[object] = Server(
        "mcp-workflows",
        version=version("mcp-workflows"),
        instructions=INSTRUCTIONS,
        on_list_tools=tools.describe,
        on_call_tool=tools.call,
        on_list_resources=catalog.list_resources,
        on_list_resource_templates=catalog.list_templates,
        on_read_resource=catalog.read_resource,
        on_list_prompts=catalog.list_prompts,
        on_get_prompt=catalog.get_prompt,
        on_completion=catalog.complete,
        on_subscriptions_listen=announcer.listen,
    )
    server.middleware.append(roots.take_answer)
    server.extensions = {TASKS_EXTENSION: {}, APPS_EXTENSION: {}}
    server.add_request_handler("tasks/get", TaskParams, tasks.get)
    server.add_request_handler("tasks/update", UpdateTaskParams, tasks.update)
    server.add_request_handler("tasks/cancel", TaskParams, tasks.cancel)
    return server


async def _speak(server: Server[object]) -> None:
    async with stdio_server() as (incoming, outgoing):
        changing = NotificationOptions(prompts_changed=True, resources_changed=True, tools_changed=True)
        options = server.create_initialization_options(changing, extensions={APPS_EXTENSION: {}})
        await server.run(incoming, outgoing, options)
