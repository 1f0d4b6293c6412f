"""Backends that run each agent on a coding agent which the user installed and signed in to."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.programs import find_program

if TYPE_CHECKING:
    from mcp_workflows.agents.coding.backend import CodingAgent
    from mcp_workflows.agents.tools.mcp_servers import McpServers


# The command of each agent that is known by name, and its npm package.
_Programs = dict[str, tuple[tuple[str, ...], str]]
_OWN_PROTOCOL: _Programs = {
    "claude-code": (("claude",), "@anthropic-ai/claude-code"),
    "codex": (("codex",), "@openai/codex"),
}
_ACP: _Programs = {
    "gemini": (("gemini", "--acp"), "@google/gemini-cli"),
    "opencode": (("opencode", "acp"), "opencode-ai"),
}


def is_coding_agent(spec: str) -> bool:
    return spec.partition(":")[0] in (*_OWN_PROTOCOL, "acp")


def open_coding_agent(spec: str, config: Config, servers: "McpServers | None" = None) -> "CodingAgent":
    """The backend for `claude-code[:MODEL]`, `codex[:MODEL]` or `acp:NAME[:MODEL]`. It starts nothing."""
    kind, _, model = spec.partition(":")
    if kind == "claude-code":
        from mcp_workflows.agents.coding.billing import named_claude_key
        from mcp_workflows.agents.coding.claude_code import ClaudeCode

        named_claude_key(config)
        return ClaudeCode(kind, _command(kind, _OWN_PROTOCOL, config), model, config, servers)
    if kind == "codex":
        from mcp_workflows.agents.coding.codex import Codex

        return Codex(kind, _command(kind, _OWN_PROTOCOL, config), model, config, servers)
    name, _, model = model.partition(":")
    command = _command(name, _ACP, config)
    if find_spec("acp") is None:
        raise Refusal(
            f"{spec} needs the acp extra. In your checkout of mcp-workflows, run: "
            "uv tool install --reinstall '.[acp]'"
        )
    from mcp_workflows.agents.coding.acp.backend import AcpAgent

    return AcpAgent(name, command, model, config, servers)


def _command(name: str, known: _Programs, config: Config) -> tuple[str, ...]:
    provider = config.providers.get(name)
    if provider and provider.command:
        command = provider.command
        fix = f"Install it, or correct command under [providers.{name}] in config.toml."
    elif name in known:
        command, package = known[name]
        fix = (
            f"Install it with `npm install -g {package}` and sign in. If it is installed, "
            f"give its full path in config.toml: [providers.{name}] command = {list(command)}"
        )
    else:
        raise Refusal(
            f"No ACP agent is named {name!r}. Use acp:gemini or acp:opencode, or add to config.toml: "
            f"[providers.{name or 'NAME'}] command = ['program', 'argument']"
        )
    program = find_program(command[0])
    if program is None:
        raise Refusal(f"The program {command[0]!r} was not found. {fix}")
    return (program, *command[1:])
