"""Claude Code plugins, as a source of agent files and skills. Nothing of a plugin is ever run."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp_workflows.agents.markdown_files import read_text
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.access.project_folders import project_folders

_MANIFEST = ".claude-plugin/plugin.json"


@dataclass(frozen=True)
class Plugin:
    """A plugin's folder. It is somebody else's work, so the folder is the boundary of its files."""

    name: str
    folder: Path

    def paths(self, part: str) -> list[Path]:
        """Where its `agents` or `skills` are: in the folder of that name, and where its manifest says."""
        listed = _json(self.folder / _MANIFEST).get(part)
        names = [part, *(listed if isinstance(listed, list) else [listed])]
        return [self.folder / name for name in names if isinstance(name, str)]

    def expand(self, text: str) -> str:
        return text.replace("${CLAUDE_PLUGIN_ROOT}", str(self.folder))


def plugins(project: Path) -> list[Plugin]:
    """Those whose source is in the project, then those that are installed for it or for every project."""
    folders = project_folders(project.resolve())
    return [*_in_project(folders), *_installed(folders)]


def _in_project(folders: list[Path]) -> Iterator[Plugin]:
    for folder in folders:
        listed = _tables(_json(folder / ".claude-plugin/marketplace.json").get("plugins"))
        for entry in (_json(folder / _MANIFEST) | {"source": "."}, *listed):
            match entry:
                case {"name": str(name), "source": str(source)} if "\0" not in source:
                    if (location := real(folder / source)).is_relative_to(folders[-1]):
                        yield Plugin(name, location)


def _installed(folders: list[Path]) -> Iterator[Plugin]:
    settings = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    installed = _json(settings / "plugins/installed_plugins.json").get("plugins")
    for name, installs in installed.items() if isinstance(installed, dict) else ():
        for install in sorted(_tables(installs), key=lambda each: "projectPath" not in each):
            location, only_for = install.get("installPath"), install.get("projectPath")
            if isinstance(location, str) and (not only_for or real(str(only_for)) in folders):
                yield Plugin(name.partition("@")[0], real(location))


def _tables(value: Any) -> list[dict[str, Any]]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _json(path: Path) -> dict[str, Any]:
    with suppress(Refusal, ValueError, RecursionError):
        if isinstance(value := json.loads(read_text(path, None)), dict):
            return value
    return {}
