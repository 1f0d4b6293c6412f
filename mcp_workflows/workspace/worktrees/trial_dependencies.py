"""Keeps a trial checkout's dependencies from one commit to the next, exactly as they were installed."""

import contextlib
import glob
import os
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from mcp_workflows.domain.access import Scope
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.commands.caches import remove_folder
from mcp_workflows.workspace.git.checkouts import support_folder
from mcp_workflows.workspace.git.uncommitted import own_paths
from mcp_workflows.workspace.worktrees.dependencies import (
    Offer,
    Provided,
    choose,
    forget_layers,
    lay_out,
    overlays_of,
)
from mcp_workflows.workspace.worktrees.installing.install import Installer
from mcp_workflows.workspace.worktrees.installing.python import packages_folder
from mcp_workflows.workspace.worktrees.redirects import build_folder

# What Cargo checks against the sources before it uses it. The programs beside these could be stale.
_CARGO_CACHES = (".fingerprint", "build", "deps", "incremental")

_Stamps = dict[str, tuple[int, ...]]


class TrialDependencies:
    """For each commit: `set_aside`, the checkout, `bring_back`, and `seal` unless the folders are sealed."""

    def __init__(self, repository: Path, top: Path) -> None:
        self._repository, self._top = repository, top
        self._aside = support_folder(top) / "aside"
        self._layers: list[str] = []
        # The folders that an install made, where the main checkout has none.
        self._installed: list[str] = []
        self._purpose: object = None
        self._stamps: _Stamps | None = None
        self._search_first: dict[str, Path] = {}

    @property
    def is_sealed(self) -> bool:
        return self._stamps is not None

    def set_aside(self) -> None:
        """Git then cleans all the rest, and a commit that tracks one of these paths can have it."""
        if self._stamps is not None and not _restore(self._watched(), self._stamps):
            self._stamps = None
        remove_folder(self._aside)
        _empty_but_for_cargo_caches(build_folder(self._top))
        for name in {*self._layers, *self._installed, *_cargo_caches(self._top, "target")}:
            _move(self._top / name, self._aside / name)

    def bring_back(self, offer: Offer, purpose: object) -> None:
        """`purpose` says what the dependencies must be installed for.

        If that has changed, they start anew.
        """
        provided = self._choose(offer)
        is_free = not any(os.path.lexists(self._top / name) for name in self._installed)
        if (provided.layers, purpose) != (self._layers, self._purpose) or not is_free:
            self._stamps = None
        names = {*self._layers, *self._installed, *_cargo_caches(self._aside, "target")}
        if self._stamps is None:
            forget_layers(self._top)
            remove_folder(packages_folder(self._top))
            names -= {*self._layers, *self._installed, *provided.layers}
            self._installed = []
        for name in names:
            _move(self._aside / name, self._top / name)
        self._layers, self._purpose = provided.layers, purpose
        lay_out(self._repository, self._top, provided)

    def seal(self, installer: Installer) -> None:
        """The dependencies are now as they should be. Whatever commands do to them from here on is undone."""
        self._installed = [name for name in installer.made if name not in self._layers]
        self._search_first = installer.search_first
        if installer.is_lasting:
            self._stamps = dict(_stamps_below(self._watched()))

    def found_by(self, scope: Scope) -> Scope:
        """The scope whose commands also find what was installed outside the checkout."""
        variables = dict(scope.variables)
        for name, folder in self._search_first.items():
            variables[name] = os.pathsep.join(filter(None, (str(folder), variables.get(name))))
        return replace(scope, variables=tuple(variables.items()))

    def _choose(self, offer: Offer) -> Provided:
        provided = choose(self._repository, self._top, offer, own_paths())
        builds = [name for name in provided.layers if _is_build(name) and name not in offer.included]
        caches = [cache for name in builds for cache in _cargo_caches(self._repository, glob.escape(name))]
        return Provided([name for name in provided.layers if name not in builds] + caches, provided.copies)

    def _watched(self) -> list[Path]:
        """Where writes to the dependencies end up, with mounts and without."""
        watched = [packages_folder(self._top), *(self._top / name for name in self._installed)]
        for overlay in overlays_of(self._repository, self._top):
            if not _is_build(overlay.mount_point.parent.parent.name):
                (overlay.changes / "upper").mkdir(parents=True, exist_ok=True)
                watched += [overlay.mount_point, overlay.changes / "upper"]
        return watched


def _is_build(name: str) -> bool:
    return PurePosixPath(name).name == "target"


def _cargo_caches(top: Path, build: str) -> list[str]:
    profiles = sorted(mark.parent for mark in top.glob(f"{build}/*/.fingerprint"))
    caches = (profile / name for profile in profiles for name in _CARGO_CACHES)
    return [cache.relative_to(top).as_posix() for cache in caches if cache.is_dir()]


def _empty_but_for_cargo_caches(builds: Path) -> None:
    kept = {builds / name for name in _cargo_caches(builds, "*")}
    leading = {above for cache in kept for above in cache.parents}
    for entry in [
        entry
        for folder in {builds, *leading}
        if real(folder).is_relative_to(builds)
        for entry in folder.glob("*")
    ]:
        if entry not in kept and entry not in leading:
            remove_folder(entry)
            entry.unlink(missing_ok=True)


def _move(folder: Path, destination: Path) -> None:
    """A command or a commit may have put a link on the way to either path."""
    if (
        real(folder) == folder
        and folder.is_dir()
        and real(destination) == destination
        and not destination.exists()
    ):
        with contextlib.suppress(FileExistsError, NotADirectoryError):
            destination.parent.mkdir(parents=True, exist_ok=True)
            folder.rename(destination)


def _restore(folders: list[Path], sealed: _Stamps) -> bool:
    """Removes what was added, such as a test runner's cache. False if that is not all that was done."""
    try:
        now = dict(_stamps_below(folders))
        if any(now.get(path) != stamp for path, stamp in sealed.items()):
            return False
        # What a folder holds comes before the folder.
        for path in sorted(now.keys() - sealed.keys(), reverse=True):
            (os.rmdir if stat.S_ISDIR(now[path][0]) else os.unlink)(path)
    except OSError:
        return False
    return True


def _stamps_below(folders: list[Path]) -> Iterator[tuple[str, tuple[int, ...]]]:
    pending = [str(folder) for folder in folders if real(folder) == folder and folder.is_dir()]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    # On Windows, a link to a folder looks like a folder.
                    if not getattr(status, "st_reparse_tag", 0):
                        pending.append(entry.path)
                    yield entry.path, (status.st_mode, status.st_ino)
                else:
                    yield entry.path, (status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
