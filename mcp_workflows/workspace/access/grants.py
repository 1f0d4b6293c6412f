"""Checks what the user grants to commands, and hides the values of the variables that they pass on."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import quote

from mcp_workflows.config.home import Home
from mcp_workflows.domain.access import Grants
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.access.hosts import AllowedHosts
from mcp_workflows.workspace.access.paths import real, within
from mcp_workflows.workspace.access.project_folders import holds_home

# Hiding a value such as "1" or "true" would garble every text, and such a value is no secret.
_SHORTEST_SECRET = 6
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


def masker(grants: Grants) -> Callable[[str], str]:
    """A function that replaces each value of `pass_env` in a text with `[masked NAME]`."""
    labels = masks(grants)
    if not labels:
        return lambda text: text
    pattern = re.compile("|".join(map(re.escape, labels)))
    return lambda text: pattern.sub(lambda found: labels[found[0]], text)


def masks(grants: Grants) -> dict[str, str]:
    """What replaces each value, also as JSON and URLs spell it. The longest come first."""
    labels = {}
    for name in grants.pass_env:
        value = os.environ.get(name, "").strip()
        if len(value) >= _SHORTEST_SECRET:
            in_json = (json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False))
            for spelling in (value, *in_json, quote(os.fsencode(value), safe="")):
                labels[spelling] = f"[masked {name}]"
    return dict(sorted(labels.items(), key=lambda item: -len(item[0])))
