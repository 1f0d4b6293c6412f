"""Changes one key of config.toml, keeping the rest as the user wrote it."""

import tomllib
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import parse_config, read_config_text
from mcp_workflows.domain.errors import Refusal


def set_key(home: Home, key: str, text: str | None) -> None:
    """Sets a dotted key, or removes it if `text` is None. Nothing invalid is ever written."""
    path = home.config_file.resolve()
    before = read_config_text(path)
    *sections, name = split_key(key)
    try:
        table: Any = (document := tomlkit.parse(before))
        for section in sections:
            table = table.setdefault(section, tomlkit.table())
        if text is None:
            table.pop(name, None)
        else:
            table[name] = _value(text)
    except (TOMLKitError, TypeError, AttributeError):
        parse_config(before, path)
        raise Refusal(f"{'.'.join(sections)} is not a section in {path}. Unset it first.") from None
    after = tomlkit.dumps(document)
    parse_config(after, path)
    draft = path.with_suffix(".draft")
    path.parent.mkdir(parents=True, exist_ok=True)
    # The file may hold a key.
    draft.touch(0o600)
    draft.write_text(after, encoding="utf-8")
    draft.replace(path)


def split_key(key: str) -> list[str]:
    try:
        node = tomllib.loads(f"{key} = 0")
    except tomllib.TOMLDecodeError:
        raise Refusal(
            f"{key!r} is not a key. Write it as in budget_usd, tiers.fast or 'prices.\"local:llama\".input'."
        ) from None
    steps = []
    while isinstance(node, dict):
        step, node = next(iter(node.items()))
        steps.append(step)
    return steps


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
