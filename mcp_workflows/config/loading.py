"""Reads config.toml. A mistake names the key and the fix."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import SECTIONS, Config
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.options import near_miss


def load_config(home: Home) -> Config:
    return parse_config(read_config_text(home.config_file), home.config_file)


def read_config_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise Refusal(f"{path} is not UTF-8. Save it again as UTF-8.") from None
    except OSError as error:
        raise Refusal(f"{path} cannot be read: {error.strerror}.") from None


def parse_config(text: str, path: Path) -> Config:
    try:
        return Config.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise Refusal(
            f'{path} is not valid TOML: {error}. Text needs quotes, as in model = "mock".'
        ) from None
    except ValidationError as error:
        problems = "\n".join(f"  {_describe(problem)}" for problem in error.errors())
        raise Refusal(f"Fix {path}:\n{problems}") from None


def _describe(problem: Any) -> str:
    steps = [str(step) for step in problem["loc"] if step != "[key]"]
    key = ".".join(steps)
    if problem["type"] != "extra_forbidden" and not (len(steps) > 1 and steps[-1] in Config.model_fields):
        # The value is left out because it may be a key.
        message = problem["msg"].removeprefix("Value error, ")
        return f"{key}: {message.replace('a valid tuple', 'a list, written in [brackets]')}."
    if steps[-1] in Config.model_fields:
        return f"{key}: {problem['msg']}. To set {steps[-1]} itself, move it above the first [section]."
    if meant := near_miss(steps[-1], _known_keys(steps[:-1])):
        return f"{key}: no such key. Did you mean {meant}?"
    return f"{key}: no such key. The keys here are {', '.join(_known_keys(steps[:-1]))}."


def _known_keys(section: list[str]) -> list[str]:
    return list(SECTIONS.get(section[0], Config).model_fields if section else Config.model_fields)
