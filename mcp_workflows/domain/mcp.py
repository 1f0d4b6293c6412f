"""Which tools of the user's MCP servers a call gets."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

MENTION = re.compile(r"(?<![A-Za-z0-9])mcp__[A-Za-z0-9][A-Za-z0-9_-]*")


class Mentions:
    """The tools that a run's scripts and args name. Diffs and output in a prompt grant nothing."""

    def __init__(self) -> None:
        self._words: set[str] = set()

    def allow(self, text: str) -> None:
        # In source and in JSON, a line break before a name is spelt with a letter.
        self._words.update(word.rstrip("_-") for word in MENTION.findall(re.sub(r"\\[nrt]", " ", text)))

    def among(self, prompt: str) -> str:
        """The mentioned tools that the prompt names.

        A server's prefix stands for its tools, as a script may compose a name.
        """
        words = dict.fromkeys(MENTION.findall(prompt)) if self._words else {}
        return " ".join(
            word for word in words if any(rule_covers(own, word.rstrip("_-")) for own in self._words)
        )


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
