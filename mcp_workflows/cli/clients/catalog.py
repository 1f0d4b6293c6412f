"""What each client needs in its settings to start the server."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcp_workflows.cli.clients import locations
from mcp_workflows.domain.errors import Refusal


@dataclass(frozen=True)
class Client:
    name: str
    title: str
    settings_path: Callable[[], Path]
    section: str = "mcpServers"
    # Set only where the entry does not have them yet.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    env_key: str = "env"
    command_is_list: bool = False
    # The key of the time that one tool call may take, and its units per second.
    timeout: tuple[str, int] | None = None
    # Matches the names of the user's variables that do not reach a server.
    stripped: str | None = None
    # How an entry gets one all the same: by a value that refers to NAME, or by a list of names.
    reference: str | None = None
    forward_list: str | None = None
    offers_sampling: bool = False
    advice: str | None = None

    def strips(self, variable: str) -> bool:
        return bool(self.stripped and re.search(self.stripped, variable, re.IGNORECASE))


_CLIENTS = (
    Client("claude-code", "Claude Code", locations.claude_code, defaults={"type": "stdio"}),
    Client(
        "codex",
        "Codex",
        locations.codex,
        section="mcp_servers",
        # Codex waits for the tools of a server only if it is required.
        defaults={"required": True, "startup_timeout_sec": 60},
        timeout=("tool_timeout_sec", 1),
        stripped="^(?!PATH$)",
        forward_list="env_vars",
    ),
    Client(
        "gemini",
        "Gemini CLI",
        locations.gemini,
        timeout=("timeout", 1000),
        stripped="KEY|TOKEN|SECRET|PASSW|AUTH|CRED|PRIVATE|CERT",
        reference="${NAME}",
        advice="Gemini CLI starts MCP servers only in folders that you trust.",
    ),
    Client(
        "opencode",
        "opencode",
        locations.opencode,
        section="mcp",
        defaults={"type": "local"},
        env_key="environment",
        command_is_list=True,
        timeout=("timeout", 1000),
    ),
    Client(
        "copilot",
        "Copilot CLI",
        locations.copilot,
        defaults={"type": "local", "tools": ["*"]},
        timeout=("timeout", 1000),
        # It leaves a reference to one of these unexpanded, so the server would take that text for the key.
        stripped="^(ANTHROPIC_API_KEY|OPENAI_API_KEY|OPENAI_BASE_URL|AZURE_OPENAI_API_KEY)$",
        offers_sampling=True,
    ),
    Client(
        "vscode",
        "VS Code",
        locations.vscode,
        section="servers",
        defaults={"type": "stdio"},
        offers_sampling=True,
    ),
    Client(
        "cursor",
        "Cursor",
        locations.cursor,
        defaults={"type": "stdio"},
        stripped="^(?!PATH$)",
        reference="${env:NAME}",
    ),
    Client("zed", "Zed", locations.zed, section="context_servers"),
    Client(
        "claude-desktop",
        "Claude Desktop",
        locations.claude_desktop,
        stripped=".",
        advice="Claude Desktop has no project folder. List yours under `workspaces` in config.toml, "
        "and name one when you ask for a workflow.",
    ),
)
CLIENTS = {client.name: client for client in _CLIENTS}


def find_client(name: str) -> Client:
    """By its name or its title, in any case."""
    wanted = _letters(name)
    for client in _CLIENTS:
        if wanted in (_letters(client.name), _letters(client.title)):
            return client
    raise Refusal(f"There is no client {name!r}. Choose one of: {', '.join(CLIENTS)}.")


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()
