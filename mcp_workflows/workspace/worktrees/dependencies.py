"""Gives a worktree what git does not: installed packages, and the files that `.worktreeinclude` names.

Small things are copied at once. A large folder is a layer: it starts empty, and confined commands see the
main checkout's through it, by an overlay mount whose writes are kept apart. Where nothing can be
mounted, the layer is filled with a copy.
"""

import contextlib
import filecmp
import itertools
import json
import os
import re
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

import anyio
from anyio import to_thread

from mcp_workflows.domain.access import Overlay
from mcp_workflows.domain.files import is_link
from mcp_workflows.workspace.access.bulk import files_below
from mcp_workflows.workspace.access.paths import real, within
from mcp_workflows.workspace.commands.caches import remove_folder
from mcp_workflows.workspace.git.answers import LatestLook
from mcp_workflows.workspace.git.checkouts import support_folder
from mcp_workflows.workspace.git.running import GitError, git, git_items
from mcp_workflows.workspace.worktrees.copying import Copier

INCLUDE_FILE = ".worktreeinclude"
DEPENDENCY_FOLDERS = ("node_modules", "target", "vendor", "vendor/bundle", ".yarn/cache", ".yarn/unplugged")

_FOLDERS_OF_ENVIRONMENTS = (".direnv", ".tox", ".nox", "envs", ".envs", "venvs", ".venvs")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
# An install writes these beside the source, and the project does not load without them.
_INSTALL_PRODUCTS = ("*.egg-info", "_version.py", ".pnp.cjs", ".pnp.loader.mjs", ".yarn/install-state.gz")
_IGNORING_RULE = re.compile(r"[^\t]+?:\d+:[^!]")
_MAX_COPIED_FILES = 1000
_MAX_COPIED_BYTES = 2 << 20


@dataclass
class Provided:
    """What a worktree got from the main checkout, by paths from its top. None of it is ever committed."""

    layers: list[str] = field(default_factory=list)
    copies: list[str] = field(default_factory=list)
    # The entries of both lists that are the user's own files, from `.worktreeinclude`.
    included: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [*self.layers, *self.copies]


def provided_to(top: Path) -> Provided:
    try:
        return Provided(**json.loads((support_folder(top) / "provided.json").read_bytes()))
    except FileNotFoundError:
        return Provided()


@dataclass(frozen=True)
class Offer:
    """What the main checkout has to lend, by paths from its top."""

    # Installed packages and build folders.
    folders: frozenset[str] = frozenset()
    # What an install generated.
    products: frozenset[str] = frozenset()
    # What `.worktreeinclude` names.
    included: frozenset[str] = frozenset()


_offers: LatestLook[Offer] = LatestLook()


async def provide(
    repository: Path, top: Path, closed: Iterable[Path], also: Iterable[str] = (), since: float | None = None
) -> None:
    """Gives the worktree its dependencies and the paths in `also`, once.

    Nothing in or around the `closed` paths is taken.

    Worktrees share a look at the main checkout that began after `since`, a time of `time.perf_counter`.
    """
    if not (support_folder(top) / "provided.json").exists() and (repository / ".git").exists():
        offer = await _offers.get(repository, since or time.perf_counter(), lambda: offer_of(repository))
        offer = replace(offer, included=offer.included.union(also))
        await to_thread.run_sync(lambda: lay_out(repository, top, choose(repository, top, offer, closed)))


async def offer_of(repository: Path) -> Offer:
    if not (repository / ".git").exists():
        return Offer()
    # Git does not look into a folder that is wholly untracked, so this is quick however much is installed.
    untracked = await git_items(repository, "ls-files", "--others", "--directory")
    included = []
    if (repository / INCLUDE_FILE).is_file():
        included = await _included(repository)
    names = [name.removesuffix("/") for name in untracked]
    sure, likely = await to_thread.run_sync(_dependency_folders, repository, names)
    products = {name for name in names if _matches(name, _INSTALL_PRODUCTS)}
    # Unless git ignores it, a folder called `target` may be new source code.
    ignored = await _ignored(repository, [*likely, *products])
    named = frozenset(name.removesuffix("/") for name in included)
    return Offer(frozenset(sure | (likely & ignored)), frozenset(products & ignored), named)


async def _included(repository: Path) -> list[str]:
    # Git reads only UTF-8, and PowerShell writes UTF-16.
    data = await anyio.Path(repository / INCLUDE_FILE).read_bytes()
    rules = data.decode(json.detect_encoding(data), "surrogateescape").replace("\r", "\n")
    async with anyio.TemporaryDirectory() as folder:
        await (file := anyio.Path(folder, INCLUDE_FILE)).write_bytes(rules.encode(errors="surrogateescape"))
        options = ("--others", "--ignored", "--directory", f"--exclude-from={file}")
        return await git_items(repository, "ls-files", *options)


def choose(repository: Path, top: Path, offer: Offer, closed: Iterable[Path]) -> Provided:
    """The part of the offer that fits the checkout at `top`."""
    closed = [*closed, top]

    def is_wanted(name: str) -> bool:
        source, target = repository / name, top / name
        is_closed = within(real(source), closed) or any(path.is_relative_to(source) for path in closed)
        return not is_closed and not os.path.lexists(target) and real(target) == target

    # A new folder that the worktree lacks is the user's uncommitted work, and so is all that is in it.
    found = {name for name in offer.folders | offer.products if (top / name).parent.is_dir()}
    wanted = found | offer.included
    provided = Provided()
    for name in sorted(filter(is_wanted, wanted)):
        if wanted.isdisjoint(map(str, PurePosixPath(name).parents)):
            is_layer = name in offer.folders or _is_bulky(repository / name)
            (provided.layers if is_layer else provided.copies).append(name)
    provided.included = [name for name in provided.names if name not in found]
    return provided


def lay_out(repository: Path, top: Path, provided: Provided) -> None:
    # Recorded first, or after a kill the copies would pass for an agent's work.
    draft = support_folder(top) / "provided.new"
    draft.write_bytes(json.dumps(asdict(provided)).encode())
    draft.replace(draft.with_suffix(".json"))
    for name in provided.layers:
        (top / name).mkdir(parents=True, exist_ok=True)
    for name in provided.copies:
        source, target = repository / name, top / name
        target.parent.mkdir(parents=True, exist_ok=True)
        # The user may have removed the path since the offer was made.
        with contextlib.suppress(FileNotFoundError):
            Copier(repository, top, source, target).copy()


def edited_includes(repository: Path, top: Path, since_ns: int = 0) -> dict[str, Path]:
    """The included files that were changed in the worktree after that time, each with where it really is."""
    provided, edited = provided_to(top), {}
    since_ns = max(since_ns, _modified(support_folder(top) / "provided.json"))
    for name in provided.included:
        destinations = [top / name]
        if name in provided.layers:
            destinations.append(support_folder(top) / "changes" / str(provided.layers.index(name)) / "upper")
        for destination in destinations:
            for file in (
                files_below([destination])
                if destination.is_dir() and not is_link(destination)
                else [destination]
            ):
                inner = PurePosixPath(name, file.relative_to(destination).as_posix())
                if file.is_file() and _modified(file) >= since_ns and not _is_same(file, repository / inner):
                    edited[str(inner)] = file
    return edited


def _is_same(file: Path, original: Path) -> bool:
    return original.is_file() and filecmp.cmp(file, original, shallow=False)


def forget_layers(top: Path) -> None:
    """Drops what was written to the layers, and the note that they were filled."""
    remove_folder(support_folder(top) / "changes")
    for mark in ("filled", "filling", "dated"):
        (support_folder(top) / mark).unlink(missing_ok=True)


def overlays_of(repository: Path, top: Path) -> list[Overlay]:
    overlays = []
    for number, name in enumerate(provided_to(top).layers):
        source, destination = real(repository / name), top / name
        # A command may have moved the folder away, or put a link there.
        if _may_follow(repository / name) and source.is_dir() and real(destination) == destination:
            with contextlib.suppress(FileNotFoundError, FileExistsError, NotADirectoryError):
                destination.mkdir()
            if destination.is_dir():
                overlays.append(Overlay(source, destination, support_folder(top) / "changes" / str(number)))
    return overlays


def is_filled(top: Path) -> bool:
    return (support_folder(top) / "filled").exists()


def fill_layers(repository: Path, top: Path) -> None:
    """Copies into each layer what its overlay shows. It can be cut short and done again."""
    if is_filled(top):
        return
    started = support_folder(top) / "filling"
    overlays = overlays_of(repository, top)
    if started.exists():
        # A kill may have left half of a file.
        for overlay in overlays:
            remove_folder(overlay.mount_point)
    started.touch()
    for overlay in overlays:
        Copier(repository, top, overlay.main, overlay.mount_point).copy(overlay.changes / "upper")
    outdate_builds(repository, top)
    (support_folder(top) / "filled").touch()


def outdate_builds(repository: Path, top: Path) -> None:
    """Cargo and Maven go by times, so they would take a later build in the main checkout for this one's."""
    layers = provided_to(top).layers
    # A trial checkout borrows only some folders inside a build folder.
    destinations = (
        destination for name in layers for destination in (PurePosixPath(name), *PurePosixPath(name).parents)
    )
    builds = {repository / destination for destination in destinations if destination.name == "target"}
    if not builds:
        return
    dated = support_folder(top) / "dated"
    outputs = (path for build in builds for depth in ("*", "*/*", "*/*/deps") for path in build.glob(depth))
    if dated.exists() and all(_modified(path) < _modified(dated) for path in outputs):
        return
    dated.touch()
    skipped = {top / name for name in layers}
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if Path(folder, name) not in skipped]
        for file in (Path(folder, name) for name in files):
            if not file.is_symlink():
                os.utime(file)


def _modified(path: Path) -> int:
    try:
        return path.lstat().st_mtime_ns
    except FileNotFoundError:
        return 0


def _dependency_folders(repository: Path, untracked: list[str]) -> tuple[set[str], set[str]]:
    """Those that are sure to hold dependencies, and those that are likely to."""
    folders = [name for name in untracked if (repository / name).is_dir() and _may_follow(repository / name)]
    sure = {
        name for name in folders if _is_environment(repository / name) or _matches(name, ["node_modules"])
    }
    programs = [real(entry) for entry in os.get_exec_path() if Path(entry).is_absolute()]
    programs += [real(repository / name / "bin/python") for name in sure]
    holders = {folder for path in programs for folder in (path, *path.parents)}
    named = (repository / name for name in folders if _matches(name, _FOLDERS_OF_ENVIRONMENTS))
    holders |= {folder for folder in named if any(folder.glob("*/pyvenv.cfg"))}
    likely = {name for name in folders if _matches(name, DEPENDENCY_FOLDERS) or repository / name in holders}
    return sure, likely - sure


async def _ignored(repository: Path, names: list[str]) -> set[str]:
    if not names:
        return set()
    try:
        options = ("--verbose", "--non-matching", "--no-index")
        verdicts = await git(repository, "check-ignore", *options, *(f"./{name}" for name in names))
    except GitError:  # None is.
        return set()
    return {
        name for name, line in zip(names, verdicts.split("\n"), strict=True) if _IGNORING_RULE.match(line)
    }


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(f"/{name}", f"*/{pattern}") for pattern in patterns)


def _is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _may_follow(source: Path) -> bool:
    """An agent can plant a link in the main checkout, so one counts only if it leads to packages."""
    behind = real(source)
    return behind == source or _is_environment(behind) or behind.name == source.name == "node_modules"


def _is_bulky(source: Path) -> bool:
    if is_link(source) or not source.is_dir():
        return False
    paths = list(itertools.islice(source.rglob("*"), _MAX_COPIED_FILES))
    return len(paths) == _MAX_COPIED_FILES or sum(path.lstat().st_size for path in paths) > _MAX_COPIED_BYTES
