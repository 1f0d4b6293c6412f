"""Reads config.toml. A mistake names the key and the fix."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import SECTIONS, Config
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.options import near_miss

_BACKSLASHES = "Put a path with backslashes in 'single quotes'."
_TOML_HINTS = {
    "Invalid value": 'Text needs straight quotes, as in model = "mock".',
    "Expected newline": 'Text needs quotes, as in budget_tokens = "500k".',
    "Cannot overwrite": "That key is set twice: keep one.",
    "Invalid hex value": _BACKSLASHES,
    "Unescaped": _BACKSLASHES,
}
_WANTED = {
    "tuple_type": 'write a list, as in ["a", "b"]',
    "string_type": "write text, in quotes",
    "path_type": "write a path, in quotes",
    "bool_type": "write true or false",
    "bool_parsing": "write true or false",
    **dict.fromkeys(("dict_type", "model_type"), "write a [section] with keys of its own"),
}


class BadSettings(Refusal):
    def __init__(self, path: Path, mistakes: list[str]) -> None:
        super().__init__("\n  ".join([f"Fix {path}:", *mistakes]))
        self.mistakes = mistakes


def load_config(home: Home) -> Config:
    return parse_config(read_config_text(home.config_file), home.config_file)


def read_config_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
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
        hint = next((hint for words, hint in _TOML_HINTS.items() if words in str(error)), "Mend that line.")
        raise Refusal(f"{path} is not valid TOML: {error}. {hint}") from None
    except ValidationError as error:
        raise BadSettings(path, [_describe(problem) for problem in error.errors()]) from None


def _describe(problem: Any) -> str:
    steps = [str(step) for step in problem["loc"] if step != "[key]"]
    key = ".".join(steps)
    unknown = problem["type"] == "extra_forbidden"
    # TOML puts a key that was added at the end of the file into the last section.
    if steps[-1] in Config.model_fields and (unknown or (len(steps) == 2 and steps[0] in SECTIONS)):
        return f"{key}: no such key in this section. To set {steps[-1]}, move it above the first [section]."
    if problem["type"] == "missing":
        required = [name for name, field in SECTIONS[steps[0]].model_fields.items() if field.is_required()]
        return f"{key}: missing. Give {'.'.join(steps[:-1])} as {{{' = …, '.join(required)} = …}}."
    if not unknown:
        # The value is left out because it may be a key.
        return f"{key}: {_WANTED.get(problem['type'], problem['msg'].removeprefix('Value error, '))}."
    if meant := near_miss(steps[-1], _known_keys(steps[:-1])):
        return f"{key}: no such key. Did you mean {meant}?"
    return f"{key}: no such key. The keys here are {', '.join(_known_keys(steps[:-1]))}."


def _known_keys(section: list[str]) -> list[str]:
    return list(SECTIONS.get(section[0], Config).model_fields if section else Config.model_fields)
