"""The project's instructions for an agent: bounded in size, and read only where the agent itself may read."""

import os
from pathlib import Path

from mcp_workflows.agents.tools.files import open_regular
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import KIB
from mcp_workflows.workspace.paths import readable, within

_NAMES = ("AGENTS.md", "CLAUDE.md")
_MAX_BYTES = 32 * KIB


def project_instructions(directory: Path, scope: Scope) -> str:
    """The AGENTS.md, else CLAUDE.md, of each folder from the root down to `directory`. It reads files."""
    folders = [folder for folder in reversed((directory, *directory.parents)) if within(folder, scope.roots)]
    files = [file for folder in folders if (file := _first_file(folder, scope))]
    sections = {}
    room = _MAX_BYTES
    # Shortest first, so that a long file gets the room that the others leave.
    for done, (path, data) in enumerate(sorted(files, key=lambda file: len(file[1]))):
        share = room // (len(files) - done)
        room -= min(len(data), share)
        sections[path] = _section(Path(os.path.relpath(path, directory)).as_posix(), data, share)
    return "\n\n".join(sections[path] for path, _ in files)


def _first_file(folder: Path, scope: Scope) -> tuple[Path, bytes] | None:
    for name in _NAMES:
        try:
            target = readable(scope, str(folder / name))
            if not within(target, scope.roots):
                continue
            with open_regular(target) as file:
                data = file.read(_MAX_BYTES + 1)
        except (Refusal, OSError):
            continue
        if data.strip():
            return folder / name, data
    return None


def _section(name: str, data: bytes, most: int) -> str:
    text = data[:most].decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if len(data) > most:
        line = text.count("\n") + 1
        text += f"\n[Cut here: read {name} from line {line} for the rest.]"
    return f"Project instructions, from {name}:\n\n{text.strip()}"
