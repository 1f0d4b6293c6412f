"""npm, pnpm, Yarn and Bun."""

import hashlib
import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.worktrees.installing.install import Folders, Install, Installer

_PNPM = ("pnpm", "install", "--frozen-lockfile")
_LOCKS = {
    "pnpm-lock.yaml": _PNPM,
    "npm-shrinkwrap.json": ("npm", "install", "--no-save", "--no-audit"),
    "package-lock.json": ("npm", "install", "--no-save", "--no-audit"),
    "yarn.lock": ("yarn", "install", "--frozen-lockfile"),
    "bun.lock": ("bun", "install", "--frozen-lockfile"),
    "bun.lockb": ("bun", "install", "--frozen-lockfile"),
}
_WITHOUT_LOCK = {
    "pnpm": ("pnpm", "install", "--no-frozen-lockfile"),
    "npm": ("npm", "install", "--no-save", "--no-audit", "--no-package-lock"),
    "yarn": ("yarn", "install"),
    "bun": ("bun", "install", "--no-save"),
}
_LISTS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_KEYS = (*_LISTS, "overrides", "resolutions", "dependenciesMeta", "pnpm", "workspaces")
# Where a manager notes what it has installed.
_STATE_FILES = ("node_modules/.package-lock.json", "node_modules/.pnpm/lock.yaml")
_BY_FILE = re.compile(r'"file:([^"]+)"')
_INJECTED = re.compile(r'"injected": true|inject-?workspace-?packages\s*[:=]\s*true', re.IGNORECASE)
_CHECKSUM = re.compile(r"sha512-[\w+/=]+")


def node_installs(repository: Path, top: Path, lent: frozenset[str], here: str) -> Iterator[Install]:
    """`lent` are the main checkout's dependency folders, and `here` is the folder where commands run."""
    paths = map(PurePosixPath, lent)
    installed = {path.parent for path in paths if path.name in ("node_modules", ".pnp.cjs")}
    roots = {_root(top, folder) for folder in (*installed, PurePosixPath(), PurePosixPath(here))}
    for root in sorted(root for root in roots if (top / root / "package.json").is_file()):
        folders = Folders(repository, top, root.as_posix())
        members = _members(folders)
        before, after = ({name: _needs(folders, name, side) for name in members} for side in (0, 1))
        has_needs = any(needs.get(key) for needs in before.values() for key in _LISTS)
        # The user has not installed these packages, so no check can have used them.
        if has_needs and not any(_root(top, folder) == root for folder in installed):
            continue
        lock = next((name for name in _LOCKS if (folders.own / name).is_file()), "")
        texts = [folders.texts(name) for name in (lock, "pnpm-workspace.yaml", *_patches(folders))]
        edited = [] if _manager(folders, lock) == "npm" else list(_edits_to_copied_packages(folders, after))
        if edited or before != after or any(old != new for old, new in texts) or _lags(folders, texts[0][1]):
            outdated = lock if before != after and texts[0][0] == texts[0][1] else ""
            purpose = (root, after, [new for _, new in texts], edited)
            yield Install(purpose, partial(_install, folders, members, lock, outdated, bool(edited)))


async def _install(
    folders: Folders, members: list[str], lock: str, outdated_lock: str, has_edits: bool, installer: Installer
) -> None:
    command = _LOCKS[lock] if lock else _WITHOUT_LOCK[_manager(folders, lock)]
    if command[0] == "yarn" and (folders.own / ".yarnrc.yml").exists():
        command, offline = ("yarn", "install", *(["--immutable"] if lock else [])), []
    else:
        offline = [] if command[0] == "bun" else ["--offline"]
    if has_edits and offline and command[0] == "yarn":
        command += ("--force",)
    if lock and command[0] == "npm":
        # `npm install` would mend a lock file that `npm ci` refuses, and `npm ci` needs every package anew.
        trial = ("npm", "ci", "--dry-run", "--ignore-scripts", "--no-audit")
        await installer.run(folders, trial, offline=offline, outdated_lock=outdated_lock)
    await installer.run(folders, command, offline=offline, outdated_lock=outdated_lock)
    made = (PurePosixPath(folders.name, member, "node_modules") for member in members)
    installer.made += [folder.as_posix() for folder in made if (folders.top / folder).is_dir()]
    # Plug'n'Play writes files beside the source, which do not outlast the check.
    installer.is_lasting &= not (folders.own / ".pnp.cjs").exists()


def _manager(folders: Folders, lock: str) -> str:
    # Git may ignore the user's lock file.
    lock = lock or next((name for name in _LOCKS if (folders.users / name).exists()), "package-lock.json")
    return _LOCKS[lock][0]


def _edits_to_copied_packages(folders: Folders, needs: dict[str, dict[str, Any]]) -> Iterator[object]:
    """Only npm links a package that is named by `file:`. pnpm also copies those that are "injected"."""
    settings = (folders.texts(name)[1] for name in (".npmrc", "pnpm-workspace.yaml"))
    is_injected = _INJECTED.search(f"{json.dumps(needs)} {' '.join(settings)}")
    copied = {folders.own / member for member in needs if is_injected and member != "."}
    for member, listed in needs.items():
        copied |= {real(folders.own / member / path) for path in _BY_FILE.findall(json.dumps(listed))}
    for package in sorted(package for package in copied if package.is_relative_to(folders.top)):
        for file in sorted(file for file in (package, *package.rglob("*")) if file.is_file()):
            name = file.relative_to(folders.top)
            users = folders.repository / name
            if not file.is_symlink() and not (users.is_file() and users.read_bytes() == file.read_bytes()):
                yield name, hashlib.sha256(file.read_bytes()).digest()


def _root(top: Path, folder: PurePosixPath) -> PurePosixPath:
    """Where the install runs that fills the folder's node_modules."""
    for above in (folder, *folder.parents):
        has_lock = any((top / above / name).exists() for name in _LOCKS)
        if above == folder and has_lock:
            return folder
        members = _members(Folders(top, top, above.as_posix())) if above != folder else []
        if folder.relative_to(above).as_posix() in members:
            return above
    return folder


def _members(folders: Folders) -> list[str]:
    """The packages of a workspace in the commit, with its root."""
    named = _manifest(folders.texts("package.json")[1]).get("workspaces")
    if text := folders.texts("pnpm-workspace.yaml")[1]:
        import yaml

        try:
            named = yaml.safe_load(text)
        except yaml.YAMLError:  # The install says what is wrong with it.
            named = None
    named = named.get("packages") if isinstance(named, dict) else named
    members = {"."}
    for pattern in map(str, named if isinstance(named, list) else ()):
        try:
            found = [file.parent for file in folders.own.glob(f"{pattern.lstrip('!')}/package.json")]
            names = {folder.relative_to(folders.own).as_posix() for folder in found}
        except (ValueError, NotImplementedError):
            continue
        members = members - names if pattern.startswith("!") else members | names
    return sorted(name for name in members | {"."} if {"..", "node_modules"}.isdisjoint(name.split("/")))


def _needs(folders: Folders, member: str, side: int) -> dict[str, Any]:
    text = folders.texts(f"{member}/package.json")[side]
    # Other packages find a member by its name, and its programs by their links.
    keys = _KEYS if member == "." else (*_KEYS, "name", "bin")
    manifest = _manifest(text)
    return {key: manifest[key] for key in keys if manifest.get(key)} if manifest or not text else {"": text}


def _manifest(text: str) -> dict[str, Any]:
    try:
        manifest = json.loads(text)
    except ValueError:
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _patches(folders: Folders) -> list[str]:
    """pnpm and patch-package apply patches as they install."""
    found = (file.name for folder in (folders.users, folders.own) for file in folder.glob("patches/*.patch"))
    return sorted({f"patches/{name}" for name in found})


def _lags(folders: Folders, lock: str) -> bool:
    """Has the user's lock file changed since the user last installed?"""
    locked = set(_CHECKSUM.findall(lock))
    installed = (_CHECKSUM.findall(folders.texts(state_file)[0]) for state_file in _STATE_FILES)
    return bool(locked) and not all(map(locked.issuperset, installed))
