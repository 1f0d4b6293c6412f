"""Where each client keeps its user's MCP servers, on this system."""

import os
import sys
from pathlib import Path


def claude_code() -> Path:
    return _folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"


def codex() -> Path:
    return _folder("CODEX_HOME", Path.home() / ".codex") / "config.toml"


def gemini() -> Path:
    return _folder("GEMINI_CLI_HOME", Path.home()) / ".gemini" / "settings.json"


def opencode() -> Path:
    # It follows XDG on every system, and merges its files: the first of these has the last word.
    folder = _folder("OPENCODE_CONFIG_DIR", _xdg_config() / "opencode")
    return _first_existing(folder / "opencode.jsonc", otherwise=folder / "opencode.json")


def copilot() -> Path:
    return _folder("COPILOT_HOME", Path.home() / ".copilot") / "mcp-config.json"


def vscode() -> Path:
    if portable := os.environ.get("VSCODE_PORTABLE"):
        return Path(portable, "user-data", "User", "mcp.json")
    return _folder("VSCODE_APPDATA", _application_data()) / "Code" / "User" / "mcp.json"


def cursor() -> Path:
    return Path.home() / ".cursor" / "mcp.json"


def zed() -> Path:
    folder = {
        "win32": _application_data() / "Zed",
        "darwin": Path.home() / ".config" / "zed",
    }.get(sys.platform, _folder("FLATPAK_XDG_CONFIG_HOME", _xdg_config()) / "zed")
    return folder / "settings.json"


def claude_desktop() -> Path:
    # Windows gives a packaged app a private copy of the roaming folder, and the app reads only that.
    packages = _folder("LOCALAPPDATA", Path.home() / "AppData" / "Local") / "Packages"
    packaged = sorted(packages.glob("Claude_*/LocalCache/Roaming/Claude")) if sys.platform == "win32" else []
    return _first_existing(*packaged, otherwise=_application_data() / "Claude") / "claude_desktop_config.json"


def _application_data() -> Path:
    return {
        "win32": _folder("APPDATA", Path.home() / "AppData" / "Roaming"),
        "darwin": Path.home() / "Library" / "Application Support",
    }.get(sys.platform, _xdg_config())


def _xdg_config() -> Path:
    return _folder("XDG_CONFIG_HOME", Path.home() / ".config")


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()


def _first_existing(*paths: Path, otherwise: Path) -> Path:
    return next((path for path in paths if path.exists()), otherwise)
