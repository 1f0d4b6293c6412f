"""Who pays for a coding agent. The program is asked, so that its tokens are never read."""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.programs import with_safe_search

_KEY = "ANTHROPIC_API_KEY"
_HOSTS_FOR_A_PLAN = (None, "api.anthropic.com", "localhost", "127.0.0.1", "::1")
_ANSWER_SECONDS = 20
_UNKNOWN = "whoever it is signed in as, which it did not tell"

# The value None removes that variable from the program's environment.
Variables = Mapping[str, str | None]


@dataclass(frozen=True)
class Payer:
    # Completes "It is paid by …". Empty if the program is not signed in.
    words: str
    variables: Variables = field(default_factory=dict)
    # The payer is a key that the user did not name for this program.
    is_surprise: bool = False


def environment_with(variables: Variables) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **variables}.items() if value is not None}


def named_claude_key(config: Config) -> Payer | None:
    """The key that the user chose instead of the plan. Raises `Refusal` if it is not there."""
    if (provider := config.providers.get("claude-code")) is None:
        return None
    if provider.api_key:
        return Payer("the key in [providers.claude-code]", {_KEY: provider.api_key})
    if name := provider.api_key_env:
        if not os.environ.get(name):
            raise Refusal(f"Set {name}, which [providers.claude-code] names as api_key_env.")
        return Payer(f"the key in {name}", {_KEY: os.environ[name]})
    return None


def has_stray_claude_key() -> bool:
    return bool(os.environ.get(_KEY))


def claude_payer(command: Sequence[str], config: Config) -> Payer:
    """Left alone, `claude --print` takes a key in the environment over the plan, without a word."""
    if named := named_claude_key(config):
        return named
    host = urlsplit(os.environ.get("ANTHROPIC_BASE_URL", "")).hostname
    if has_stray_claude_key() and host not in _HOSTS_FOR_A_PLAN:
        # Without the key, that host would be sent the plan's token.
        return Payer(f"the key in {_KEY}, at {host}")
    without_key = {_KEY: None}
    status: Any = None
    with suppress(ValueError):
        status = json.loads(_output([*command, "auth", "status"], without_key).stdout)
    match status:
        case {"loggedIn": False} if has_stray_claude_key():
            return Payer(f"the key in {_KEY}, as it is not signed in to a plan", is_surprise=True)
        case {"loggedIn": False}:
            words = ""
        case {"authMethod": "third_party", "apiProvider": str(cloud)}:
            words = f"your {cloud} account"
        case {"apiKeySource": str(source)}:
            words = f"the key that its own settings give ({source})"
        case {"subscriptionType": str(plan)}:
            words = f"your Claude {plan} plan"
        case {"authMethod": str(method)}:
            words = f"its sign-in ({method})"
        case _:
            words = _UNKNOWN
    return Payer(one_line(words, 100), without_key)


def codex_payer(command: Sequence[str]) -> Payer:
    done = _output([*command, "login", "status"], {})
    said = done.stdout + done.stderr
    if "Logged in using ChatGPT" in said:
        return Payer("your ChatGPT plan")
    if "API key configured" in said:
        return Payer("the API key that it has stored")
    if way := re.search(r"Logged in using ([A-Za-z ]+)", said):
        return Payer(f"its sign-in ({way[1].strip()})")
    # With a provider of the user's own, the program needs no sign-in.
    unsigned = "the provider in its own settings, if any: it is not signed in"
    return Payer(unsigned if "Not logged in" in said else _UNKNOWN)


def _output(command: list[str], variables: Variables) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            # The program is asked away from any project's settings, which agents do not get either.
            cwd=Path.home(),
            env=with_safe_search(environment_with(variables)),
            timeout=_ANSWER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return subprocess.CompletedProcess(command, 1, "", "")
