"""`${NAME}` and `${NAME:-default}` in an MCP server's entry, which keep its keys out of config.toml."""

import os
import re

from mcp_workflows.config.settings import McpServer
from mcp_workflows.domain.errors import Refusal

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def referenced_variables(entry: McpServer) -> list[str]:
    texts = [entry.command or "", *entry.args, *entry.env.values(), entry.url or "", *entry.headers.values()]
    return list(dict.fromkeys(found[1] for text in texts for found in _REFERENCE.finditer(text)))


def filled_in(text: str) -> str:
    """Raises `Refusal` for a variable that is not set and has no default."""

    def value(found: re.Match[str]) -> str:
        name, default = found[1], found[2]
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise Refusal(f"it needs the variable {name}, which is not set")
        return os.environ[name]

    return _REFERENCE.sub(value, text)
