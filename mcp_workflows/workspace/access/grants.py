"""Checks what the user grants to commands."""

import os
import re
from dataclasses import replace

from mcp_workflows.config.home import Home
from mcp_workflows.domain.access import Grants
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.access.hosts import AllowedHosts
from mcp_workflows.workspace.access.paths import real, within
from mcp_workflows.workspace.access.project_folders import holds_home

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def checked_grants(grants: Grants, home: Home) -> Grants:
    """The grants with their paths resolved. Refuses an entry that cannot mean what the user wants."""
    AllowedHosts.parse(grants.allowed_hosts)
    for name in grants.pass_env:
        if not _VARIABLE_NAME.fullmatch(name):
            # What follows an equals sign may be the secret itself.
            shown = one_line(name.partition("=")[0], 60) + "=…" * ("=" in name)
            raise Refusal(
                f'{shown!r} in pass_env is not the name of a variable. Give one such as "GH_TOKEN".'
            )
    paths = tuple(dict.fromkeys(real(os.path.expanduser(path)) for path in grants.write_paths))  # noqa: PTH111
    for path in paths:
        if holds_home(path):
            raise Refusal(f"{path} in write_paths is, or holds, your home folder. Name a folder inside it.")
        if within(path, home.private):
            raise Refusal(f"{path} in write_paths belongs to mcp-workflows itself. Remove that entry.")
    return replace(grants, write_paths=paths)
