"""Finds the installs that a commit needs. Cargo and Go follow their manifests by themselves."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from mcp_workflows.workspace.worktrees.dependencies import Offer
from mcp_workflows.workspace.worktrees.installing.install import Folders, Install, Installer
from mcp_workflows.workspace.worktrees.installing.node import node_installs
from mcp_workflows.workspace.worktrees.installing.python import python_installs

# What fills an ignored folder `vendor`, by the file that it follows.
_VENDORING = {
    "composer.lock": ("composer", "install", "--no-interaction"),
    "Gemfile.lock": ("bundle", "install"),
    "go.mod": ("go", "mod", "vendor"),
}


def installs_for(repository: Path, top: Path, offer: Offer, directory: Path) -> list[Install]:
    """The commit is checked out at `top`. Commands run in its counterpart of `directory`."""
    here = directory.relative_to(repository).as_posix() if directory.is_relative_to(repository) else ""
    lent = offer.folders | offer.products
    return [
        *node_installs(repository, top, lent, here),
        *python_installs(repository, top, lent, here),
        *vendorings(repository, top, lent),
    ]


def vendorings(repository: Path, top: Path, lent: frozenset[str]) -> Iterator[Install]:
    for parts in (PurePosixPath(name).parts for name in sorted(lent)):
        if "vendor" in parts:
            folders = Folders(repository, top, "/".join(parts[: parts.index("vendor")]))
            for file, command in _VENDORING.items():
                before, after = folders.texts(file)
                if after and before != after:
                    yield Install((folders.name, after), partial(_run, folders, command))


async def _run(folders: Folders, command: tuple[str, ...], installer: Installer) -> None:
    await installer.run(folders, command)
