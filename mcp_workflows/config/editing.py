"""Changes one key of config.toml, keeping the rest as the user wrote it."""

import tomllib
from pathlib import Path
from typing import Any

import tomlkit

from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import BadSettings, parse_config, read_config_text
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.files import move_over
from mcp_workflows.domain.options import near_miss


def set_key(home: Home, key: str, text: str | None) -> None:
    """Sets a dotted key, or removes it if `text` is None. It adds no mistake, and mends one at a time."""
    path = home.config_file.resolve()
    before = read_config_text(path)
    known = _mistakes(before, path)
    refused: list[str] = []
    for value in _readings(text):
        after = _changed(before, split_key(key), value)
        new = [mistake for mistake in _mistakes(after, path) if mistake not in known or _about(key, mistake)]
        if not new:
            _write(path, after)
            return
        refused = refused or new
    raise Refusal("\n  ".join([f"{path} was left as it is:", *refused]))


def add_servers(home: Home, entries: dict[str, dict[str, Any]]) -> None:
    """Adds a section under `mcp_servers` for each entry: all of them, or none."""
    path = home.config_file.resolve()
    text = read_config_text(path)
    for name, entry in entries.items():
        text = _changed(text, ["mcp_servers", name], entry)
    parse_config(text, path)
    _write(path, text)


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


def _readings(text: str | None) -> list[Any]:
    """What was typed as TOML, then as text: a shell strips the quotes that would tell them apart."""
    try:
        return [None] if text is None else [tomllib.loads(f"value = {text}")["value"], text]
    except tomllib.TOMLDecodeError:
        return [text]


def _mistakes(text: str, path: Path) -> list[str]:
    try:
        parse_config(text, path)
    except BadSettings as bad:
        return bad.mistakes
    return []


def _about(key: str, mistake: str) -> bool:
    return mistake.startswith(f"{'.'.join(split_key(key))}:")


def _changed(text: str, steps: list[str], value: Any) -> str:
    *sections, name = steps
    table: Any = (document := tomlkit.parse(text.replace("\r\n", "\n")))
    for section in sections:
        table = table.get(section, {}) if value is None else table.setdefault(section, tomlkit.table())
        if not isinstance(table, dict):
            raise Refusal(f"{section} is set to one value, not a section. Unset it first.")
    if value is not None:
        table[name] = value
    elif table.pop(name, None) is None:
        check_known(steps)
    return tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in text else "\n")


def check_known(steps: list[str]) -> None:
    if steps[0] not in Config.model_fields:
        meant = near_miss(steps[0], Config.model_fields)
        fix = f"Did you mean {meant}?" if meant else f"The settings are {', '.join(Config.model_fields)}."
        raise Refusal(f"There is no setting {steps[0]}. {fix}")


def _write(path: Path, text: str) -> None:
    draft = path.with_suffix(".draft")
    path.parent.mkdir(parents=True, exist_ok=True)
    # The file may hold a key.
    draft.touch(0o600)
    draft.write_text(text, encoding="utf-8", newline="")
    move_over(draft, path)
