"""Which layers of confinement commands get on this system, learnt by trying each one."""

import functools
import os
import subprocess
import sys
from dataclasses import dataclass

from mcp_workflows.workspace.supervised import bare_python

# Set to 0, it makes commands run as where namespaces are not to be had.
NAMESPACES_VARIABLE = "MCP_WORKFLOWS_NAMESPACES"
_PROBE = "from sandbox_worker.confinement.command.namespaces import probe; probe()"


@dataclass(frozen=True)
class MissingLayer:
    name: str
    # What commands cannot do, or are not kept from, without it.
    effect: str
    remedy: str


@dataclass(frozen=True)
class CommandLayers:
    # Whether commands run at `read` and `write` at all.
    confined: bool
    active: tuple[str, ...]
    missing: tuple[MissingLayer, ...]


def command_layers() -> CommandLayers:
    from mcp_workflows.workspace.commands import commands_confined

    return CommandLayers(commands_confined(), ("namespaces",) if namespaces_available() else (), ())


def namespaces_available() -> bool:
    """Whether commands get a loopback and mounts of their own. The first call starts a process."""
    return sys.platform == "linux" and os.environ.get(NAMESPACES_VARIABLE) != "0" and _namespaces_work()


@functools.cache
def _namespaces_work() -> bool:
    return subprocess.run(bare_python(_PROBE), capture_output=True, check=False).returncode == 0
