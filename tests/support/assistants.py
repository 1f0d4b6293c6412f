"""Real coding assistants, set up to talk only to a mock model.

`bin/test-assistants` installs Codex and Gemini CLI. To try the others too, install them with
`npm install --ignore-scripts --prefix DIR` and set MORE_ASSISTANTS=DIR. A program on PATH is never used.
"""

import json
import os
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.model_server import KEY

# Read on import, because every test starts with a scrubbed environment.
NODE = shutil.which("node")
MORE = os.environ.get("MORE_ASSISTANTS")
TOOLS = Path(__file__).parents[2] / ".tools"

PINNED = {"codex": "@openai/codex/bin/codex.js", "gemini": "@google/gemini-cli/bundle/gemini.js"}
# Without install scripts, the launchers of these two are stubs: use the platform's binary.
OPTIONAL = {
    "claude": "@anthropic-ai/claude-code-linux-*/claude",
    "opencode": "opencode-linux-*/bin/opencode",
    "copilot": ".bin/copilot",
}


@dataclass(frozen=True)
class Assistant:
    program: Path
    # The whole environment to run it in. Its PATH finds the program by name.
    environment: dict[str, str]
    # The name of the mock model, as the program's own model option takes it.
    model: str


def offline_assistant(name, url):
    """Sets up `name` in the test's HOME, to use the mock model whose root is `url`."""
    if [interface for _, interface in socket.if_nameindex()] != ["lo"]:
        pytest.fail("Real assistants run only where there is no network: use bin/test-assistants.")
    home = Path(os.environ["HOME"])
    programs = home / "bin"
    programs.mkdir(exist_ok=True)
    for link, target in {name: _installed(name), "node": NODE}.items():
        (programs / link).unlink(missing_ok=True)
        (programs / link).symlink_to(target)
    model, variables = _SETTINGS[name](home, url.rstrip("/"))
    environment = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", **variables}
    return Assistant(programs / name, environment, model)


def _installed(name):
    if name in PINNED:
        program = TOOLS / "node_modules" / PINNED[name]
        assert program.exists(), f"{name} is not installed: use bin/test-assistants."
        return program
    found = sorted(Path(MORE, "node_modules").glob(OPTIONAL[name])) if MORE else []
    return found[0] if found else pytest.skip(f"{name} is not installed in MORE_ASSISTANTS")


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _codex(home, url):
    # With a name that it knows, Codex hides its tools behind a single one.
    model = "mock-model"
    _write(
        home / ".codex/config.toml",
        f"""\
model = "{model}"
model_provider = "mock"
check_for_update_on_startup = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "MOCK_API_KEY"
request_max_retries = 0
stream_max_retries = 0
""",
    )
    return model, {"MOCK_API_KEY": KEY}


def _gemini(home, url):
    model = "gemini-2.5-pro"
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": model},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 1},
        "privacy": {"usageStatisticsEnabled": False},
    }
    _write(home / ".gemini/settings.json", json.dumps(settings, indent=2))
    return model, {
        "GEMINI_API_KEY": KEY,
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        # Otherwise it starts a second Node, only to raise the heap limit.
        "GEMINI_CLI_NO_RELAUNCH": "true",
    }


def _claude(home, url):
    return "claude-haiku-4-5", {
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "ENABLE_TOOL_SEARCH": "false",
    }


def _opencode(home, url):
    model = "mock/mock-model"
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
        "models": {
            "mock-model": {
                "limit": {"context": 200_000, "output": 8_000},
                "cost": {"input": 1, "output": 5},
                "variants": {effort: {"reasoningEffort": effort} for effort in ("low", "high")},
            }
        },
    }
    settings = {
        "model": model,
        "provider": {"mock": provider},
        "enabled_providers": ["mock"],
        "autoupdate": False,
    }
    _write(home / ".config/opencode/opencode.json", json.dumps(settings, indent=2))
    return model, {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_PURE": "1"}


def _copilot(home, url):
    model = "mock-model"
    return model, {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
        "COPILOT_MODEL": model,
    }


_SETTINGS = {
    "codex": _codex,
    "gemini": _gemini,
    "claude": _claude,
    "opencode": _opencode,
    "copilot": _copilot,
}
