"""What the client of a request can do: what it declares, and what is known of it by its name."""

from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from mcp_workflows.agents.coding import clients

Context = ServerRequestContext[Any]

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
APPS_EXTENSION = "io.modelcontextprotocol/ui"
APP_MIME_TYPE = "text/html;profile=mcp-app"


@dataclass(frozen=True)
class Habits:
    # How long a tool call may block, with a margin below the client's own timeout.
    wait_seconds: float | None = None
    # False only where it is known that the end of a background command goes unnoticed.
    waits_on_commands: bool = True
    # How many lines of a message the client's dialog shows. It cuts each line at the terminal's width.
    dialog_lines: int | None = None
    # Set if the same program can run agents.
    coding_agent: clients.CodingClient | None = None


# By the name in `clientInfo`. Claude Code was seen to allow this much. Codex allows 300 s, and `install`
# sets that for Gemini CLI.
HABITS = {
    "claude-code": Habits(1200, dialog_lines=4, coding_agent=clients.CLAUDE_CODE),
    "codex-mcp-client": Habits(280, waits_on_commands=False, coding_agent=clients.CODEX),
    "gemini-cli-mcp-client": Habits(280, coding_agent=clients.GEMINI_CLI),
    "opencode": Habits(55, waits_on_commands=False, coding_agent=clients.OPENCODE),
    "cursor-vscode": Habits(waits_on_commands=False),
    "claude-ai": Habits(waits_on_commands=False),
}


def habits(context: Context) -> Habits:
    client = context.session.client_params
    return HABITS.get(client.client_info.name if client else "", Habits())


def can_push(context: Context) -> bool:
    """From 2026-07-28 on, a server's requests must ride on the reply to a call."""
    return context.protocol_version not in MODERN_PROTOCOL_VERSIONS


def capabilities(context: Context) -> types.ClientCapabilities:
    return context.session.client_capabilities or types.ClientCapabilities()


def can_elicit(context: Context) -> bool:
    """Whether the client can show the user a form."""
    elicitation = capabilities(context).elicitation
    return elicitation is not None and (elicitation.form is not None or not elicitation.url)


def takes_tasks(context: Context) -> bool:
    """The extension is not defined for earlier protocols, whatever a client declares on them."""
    return not can_push(context) and TASKS_EXTENSION in (capabilities(context).extensions or {})


def shows_apps(context: Context) -> bool:
    settings = (capabilities(context).extensions or {}).get(APPS_EXTENSION) or {}
    kinds = settings.get("mimeTypes")
    return isinstance(kinds, list) and APP_MIME_TYPE in kinds
