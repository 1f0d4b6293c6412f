"""Which tools of the user's MCP servers a call gets."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase


def tool_prefix(server: str) -> str:
    return f"mcp__{plain_name(server)}"


def plain_name(name: str) -> str:
    """Only the characters that every provider takes in a tool's name."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def rule_covers(rule: str, tool: str) -> bool:
    """A rule is a tool's whole name, a server's prefix, or a pattern such as `mcp__db__get_*`."""
    # It may spell the names as the server does.
    rule = re.sub(r"[^A-Za-z0-9_*?\[\]!-]", "_", rule)
    return fnmatchcase(tool, rule) or fnmatchcase(tool, f"{rule}__*")


@dataclass(frozen=True)
class McpChoice:
    """Settled before any server is started, so that it can be part of a call's key."""

    servers: tuple[str, ...] = ()
    # Those that were asked for by name: the call fails if one of them gives it no tool.
    required: tuple[str, ...] = ()
    # Rules for the tools to keep, or None for all, and for those to take away.
    allowed: tuple[str, ...] | None = None
    denied: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.servers)

    def permits(self, tool: str) -> bool:
        kept = self.allowed is None or any(rule_covers(rule, tool) for rule in self.allowed)
        return kept and not any(rule_covers(rule, tool) for rule in self.denied)
