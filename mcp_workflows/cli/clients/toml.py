"""TOML, edited in place: comments, order and line endings stay."""

from collections.abc import MutableMapping
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from mcp_workflows.cli.clients.merging import merged


def parse(text: str) -> dict[str, Any]:
    """Raises ValueError."""
    try:
        return tomlkit.parse(text).unwrap()
    except TOMLKitError as error:
        raise ValueError(str(error)) from error


def merge(text: str, changes: dict[str, Any]) -> str:
    """`text` with `changes` set. Tables are merged key by key, and other values replaced."""
    # tomlkit ends the lines that it adds with LF.
    crlf = 0 < text.count("\n") == text.count("\r\n")
    text = text.replace("\r\n", "\n") if crlf else text
    edited = _edited(text, changes, inline=False)
    if parse(edited) != merged(parse(text), changes):
        # Among dotted keys, a new [table] would take over the keys that follow it.
        edited = _edited(text, changes, inline=True)
    return edited.replace("\n", "\r\n") if crlf else edited


def _edited(text: str, changes: dict[str, Any], inline: bool) -> str:
    document = tomlkit.parse(text)
    _merge(document, changes, inline)
    return document.as_string()


def _merge(table: MutableMapping[str, Any], changes: dict[str, Any], inline: bool) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and key not in table and (inline or isinstance(table, InlineTable)):
            table[key] = tomlkit.inline_table()
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            _merge(table[key], value, inline)
        elif table.get(key) != value:
            table[key] = value
