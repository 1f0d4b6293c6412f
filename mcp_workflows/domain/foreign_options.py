"""Options of other workflow systems. One that limits an agent must never be ignored."""

import re
from typing import Any, Literal

# An option that reads as `unclear` may be a limit, but says nothing that can be honoured.
Reading = Literal["read_only", "own_worktree", "nothing", "unclear"]

_FORBIDS = re.compile(r"(is)?(readonly|dryrun|no(write|edit)s?|planmode)")
_ALLOWS = re.compile(r"(can|may|allow)?(write|edit)s?|write?able")
_ISOLATES = re.compile(r"worktree|isolat")
_LIMITS = re.compile(r"sandbox|permission|tools|allow|deny|denied|restrict|^(cwd|dir|directory|workdir)$")
_ONLY_READS = ("readonly", "read", "plan")
_TOOL_THAT_READS = re.compile(r"read|grep|glob|ls|list|find|search|webfetch|websearch|fetch")


def reading_of(key: str, value: Any) -> Reading | None:
    """What an option that `agent()` lacks asks for. None if it has nothing to do with limits."""
    name = _plain(key)
    if isinstance(value, bool):
        if _FORBIDS.fullmatch(name):
            return "read_only" if value else "nothing"
        if _ALLOWS.fullmatch(name):
            return "nothing" if value else "read_only"
        if _ISOLATES.search(name):
            return "own_worktree" if value else "nothing"
    is_limit = any(pattern.search(name) for pattern in (_LIMITS, _ISOLATES)) or _FORBIDS.fullmatch(name)
    if isinstance(value, str) and _plain(value) in _ONLY_READS and (is_limit or name.endswith("mode")):
        return "read_only"
    lists_tools = name in ("tools", "allowedtools") and isinstance(value, list)
    if lists_tools and all(_TOOL_THAT_READS.fullmatch(_plain(str(tool))) for tool in value):
        return "read_only"
    return "unclear" if is_limit else None


def _plain(text: str) -> str:
    return re.sub(r"[^a-z]", "", text[:100].lower())
