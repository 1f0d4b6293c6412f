"""What an MCP tool gave, as an agent gets it."""

import base64
import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import mcp_types as types

from mcp_workflows.agents.tools.files import decoded, is_binary, replace_file
from mcp_workflows.agents.tools.images import Gallery
from mcp_workflows.agents.tools.tool import PAGE_CHARS, ToolAnswer
from mcp_workflows.domain.text import head_and_tail, well_formed


def as_answer(result: types.CallToolResult, scratch: Path | None) -> ToolAnswer:
    gallery = Gallery()
    parts = [_as_text(block, gallery) for block in result.content]
    value = result.structured_content
    # Most servers send the same as text too, but some send only a sentence about it.
    if value is not None and not (parts and _words(value) <= _words(parts)):
        parts.append(json.dumps(value, ensure_ascii=False))
    whole = well_formed("\n".join(parts)) or "[No output.]"
    text = head_and_tail(whole, PAGE_CHARS)
    if text != whole and scratch:
        # Named by its content, so that the same result gives the same answer on a resume.
        saved = scratch / f"mcp-{hashlib.sha256(whole.encode()).hexdigest()[:16]}.txt"
        replace_file(saved, whole.encode(), None)
        text += f"\n[The answer was cut. All of it is in {saved}]"
    elif text != whole:
        text += "\n[The answer was cut. Ask for less at once.]"
    return ToolAnswer("Error: " * result.is_error + text, tuple(gallery.images), failed=result.is_error)


def _words(value: Any) -> set[str]:
    """Of all that a JSON value holds, but for its keys."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict | list):
        return set[str]().union(*map(_words, value.values() if isinstance(value, dict) else value))
    return set() if value is None else set(re.findall(r"\w+", str(value).casefold()))


def _as_text(block: types.ContentBlock, gallery: Gallery) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return gallery.add(base64.b64decode(block.data))
        case types.ResourceLink():
            return f"[A link to {block.name}: {block.uri}] {block.description or ''}".rstrip()
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            data = base64.b64decode(blob.blob)
            if (blob.mime_type or "").startswith("image/") and is_binary(data):
                return gallery.add(data)
            if not (is_binary(data) or data.startswith(b"%PDF-")):
                return f"[{blob.uri}]\n{decoded(data)}"
            return f"[{blob.uri} was left out: it is {blob.mime_type or 'binary data'}.]"
    return f"[Content of the type {block.type} was left out: a model here takes only text and images.]"
