"""Lets pnpm work on a borrowed node_modules, which it would refuse or wipe if it came from another store."""

import json
from pathlib import Path

from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.commands.stores import PNPM_STATE_FILE, PNPM_STORE_LINE, pnpm_variables
from mcp_workflows.workspace.worktrees.dependencies import is_filled, overlays_of


def match_pnpm_store(repository: Path, top: Path, store: Path | None) -> dict[str, str]:
    """Makes pnpm's own files name `store`, or else the user's own. Gives the variables that name it too."""
    variables = {}
    for overlay in overlays_of(repository, top):
        own = (overlay.mount_point if is_filled(top) else overlay.changes / "upper") / PNPM_STATE_FILE
        users = _text(overlay.main / PNPM_STATE_FILE)
        text = _text(own) or users
        if not (named := PNPM_STORE_LINE.search(users)) or real(own) != own:
            continue
        # The last part is the version of the store's format.
        wanted = (store or Path(named[2]).parent) / Path(named[2]).name
        variables = pnpm_variables(wanted.parent)
        if (line := PNPM_STORE_LINE.search(text)) and Path(line[2]) != wanted:
            changed = f"{text[: line.end(1)]}{json.dumps(str(wanted))}{text[line.start(3) :]}"
            own.parent.mkdir(parents=True, exist_ok=True)
            # A file that was removed through an overlay has left a device of its name.
            if own.is_file() or not own.exists():
                own.write_bytes(changed.encode())
    return variables


def _text(file: Path) -> str:
    return file.read_text("utf-8", "replace") if file.is_file() and not file.is_symlink() else ""
