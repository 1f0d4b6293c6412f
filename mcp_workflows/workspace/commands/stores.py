"""Lends what the user's package managers have downloaded to commands at `write`, which never change it.

A package manager has one store and writes to it. So ours gets a link to each package in the user's, and
copies of the small files that are rewritten in place.
"""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.workspace.access.paths import real, within
from mcp_workflows.workspace.commands.shelves import Shelf, lend
from mcp_workflows.workspace.commands.toolchains import python_behind
from mcp_workflows.workspace.commands.uv_cache import packages_in

# Where our pnpm store lies in the caches. PNPM_HOME is its parent.
PNPM_STORE = "pnpm/store"
# The file that pnpm keeps in node_modules, and the line in it that names the store.
PNPM_STATE_FILE = ".modules.yaml"
PNPM_STORE_LINE = re.compile(r"""(?m)^(\s*"?storeDir"?: )["']?([^"'\n]+)["']?(,?)$""")

_NODE_VERBS = r"\b[^\n;&|]*?\s(?:i|install|ci|add|up|update|upgrade|remove|rm|uninstall|dedupe|fetch)\b"
_REGISTRY_VARIABLES = (
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "npm_config_registry", "NPM_CONFIG_REGISTRY"),
)
_REGISTRY_KEY = re.compile(r"(?:@[\w.-]+:)?registry")
# Addresses with no password, and with no part long enough to be a token.
_PLAIN_ADDRESSES = re.compile(r"(?:(?:[\w-]+=)?https?://[\w.:-]+(?:/[\w.+-]{1,15})*/? ?)+")
_lending = threading.Lock()


@dataclass(frozen=True)
class _Store:
    name: str
    # The commands that need this store. Looking through a large store takes seconds.
    needed_by: str
    shelves: Callable[[Scope], Iterator[Shelf]]
    # With no host to ask, these make the program use what it has, and give up at once on the rest.
    offline: tuple[tuple[str, str], ...] = ()
    # The parts that depend on the project and the command.
    chosen: Callable[[Scope, str], Iterable[Shelf]] = lambda *_: ()


def lend_stores(scope: Scope, command: str) -> tuple[list[Path], dict[str, str]]:
    """Gives what the command must be able to read, and the variables that it needs."""
    readable: list[Path] = []
    variables: dict[str, str] = {}
    if scope.caches is None or scope.access is not Access.WRITE:
        return readable, variables
    variables |= _registry_variables()
    for store in _STORES:
        is_needed, mark = re.search(store.needed_by, command), scope.caches / f"lent-{store.name}"
        # Any later command may come upon the links.
        if not is_needed and not mark.exists():
            continue
        shelves = [shelf for shelf in store.shelves(scope) if _is_users(shelf.source, scope)]
        readable += [real(shelf.source) for shelf in shelves if shelf.lent != "copies"]
        if is_needed and shelves:
            mark.touch()
            with _lending:
                for shelf in (
                    shelf for shelf in (*shelves, *store.chosen(scope, command)) if shelf.destination
                ):
                    with contextlib.suppress(OSError):
                        lend(shelf, scope.caches / scope.access)
            if not scope.grants.allowed_hosts:
                variables |= store.offline
        if store.name == "pnpm" and shelves:
            variables |= pnpm_variables(scope.caches / scope.access / PNPM_STORE)
    return readable, variables


def pnpm_variables(store: Path) -> dict[str, str]:
    """With hard links, an edit in one node_modules would change the store and every other."""
    settings = {"store_dir": str(store), "package_import_method": "clone-or-copy"}
    # The second prefix of the variables is that of pnpm 11.
    return {f"{tool}_config_{key}": value for tool in ("npm", "pnpm") for key, value in settings.items()}


def _registry_variables() -> dict[str, str]:
    """A store files each package under its registry, and a lock file may name that too."""
    named = {name: os.environ.get(name, "") for name in _REGISTRY_VARIABLES}
    return {name: value for name, value in named.items() if _PLAIN_ADDRESSES.fullmatch(value)}


def write_npm_config(home: Path) -> None:
    """Copies only the registries from the user's own npm config."""
    registries = [(key, value) for key, value in _users_npmrc().items() if _REGISTRY_KEY.fullmatch(key)]
    if lines := [f"{key}={value}\n" for key, value in registries if _PLAIN_ADDRESSES.fullmatch(value)]:
        (home / ".npmrc").write_bytes("".join(lines).encode())


def _users_npmrc() -> dict[str, str]:
    file = _folder(os.environ.get("NPM_CONFIG_USERCONFIG"), Path.home() / ".npmrc")
    try:
        lines = (line.partition("=") for line in file.read_text("utf-8-sig", "replace").splitlines())
    except OSError:
        return {}
    return {key.strip(): value.strip().strip("\"'") for key, _, value in lines}


def _npm_setting(key: str) -> str | None:
    variable = f"npm_config_{key.replace('-', '_')}"
    return os.environ.get(variable) or os.environ.get(variable.upper()) or _users_npmrc().get(key)


def _is_users(source: Path, scope: Scope) -> bool:
    """A command can plant a link wherever it can write."""
    written = (*scope.roots, *scope.grants.write_paths, *filter(None, (scope.caches, scope.scratch)))
    project = (*scope.hidden_from_commands, *([scope.mounts.project] if scope.mounts else ()))
    return os.access(source, os.R_OK) and not within(source, (*written, *project))


def _folder(named: str | None, usual: Path) -> Path:
    return Path(os.path.expanduser(named)) if named else usual  # noqa: PTH111


def _cache_home(*, on_macos: str = ".cache") -> Path:
    usual = on_macos if sys.platform == "darwin" else ".cache"
    return _folder(os.environ.get("XDG_CACHE_HOME"), Path.home() / usual)


def _npm(scope: Scope) -> Iterator[Shelf]:
    cache = _folder(_npm_setting("cache"), Path.home() / ".npm") / "_cacache"
    yield Shelf(cache / "content-v2", "npm/_cacache/content-v2")
    yield Shelf(cache / "index-v5", "npm/_cacache/index-v5", "copies")


def _pnpm(scope: Scope) -> Iterator[Shelf]:
    data = _folder(
        os.environ.get("XDG_DATA_HOME"),
        Path.home() / ("Library" if sys.platform == "darwin" else ".local/share"),
    )
    home = _folder(os.environ.get("PNPM_HOME"), data / "pnpm")
    stores = {*_folder(_npm_setting("store-dir"), home / "store").glob("v*"), *_pnpm_store_in_use(scope)}
    for store in stores:
        for name in ("files", "index", "index.db"):
            if real(store / name) == real(store) / name:
                destination = f"{PNPM_STORE}/{store.name}/{name}"
                yield Shelf(store / name, destination, "copies" if name == "index.db" else "files")
    # The other versions of pnpm that projects ask for.
    for tool in home.glob(".tools/*"):
        yield Shelf(tool, f"pnpm/.tools/{tool.name}", "entries")
    cache = _folder(_npm_setting("cache-dir"), _cache_home(on_macos="Library/Caches") / "pnpm")
    for listings in (*cache.glob("metadata*"), *cache.glob("v*/metadata*")):
        yield Shelf(listings, f"pnpm/{listings.relative_to(cache).as_posix()}")


def _pnpm_store_in_use(scope: Scope) -> Iterator[Path]:
    """pnpm has a separate store on each disk."""
    for project in scope.hidden_from_commands or [scope.mounts.project if scope.mounts else scope.directory]:
        with contextlib.suppress(OSError):
            found = PNPM_STORE_LINE.search(
                (project / "node_modules" / PNPM_STATE_FILE).read_text("utf-8", "replace")
            )
            if found and re.search(r"store/v\d+$", (store := real(found[2])).as_posix()):
                yield store


def _yarn(scope: Scope) -> Iterator[Shelf]:
    usual = _cache_home(on_macos="Library/Caches") / ("Yarn" if sys.platform == "darwin" else "yarn")
    if not usual.exists():
        # Yarn keeps the cache of the user root here.
        usual = Path("/usr/local/share/.cache/yarn")
    yield Shelf(_folder(os.environ.get("YARN_CACHE_FOLDER"), usual) / "v6", "yarn/v6", "entries")


def _uv(scope: Scope) -> Iterator[Shelf]:
    yield from map(Shelf, _uv_cache().glob("archive-v*"))


def _uv_packages(scope: Scope, command: str) -> Iterator[Shelf]:
    return packages_in(_uv_cache(), scope, command)


def _uv_cache() -> Path:
    return real(_folder(os.environ.get("UV_CACHE_DIR"), _cache_home() / "uv"))


def _pre_commit(scope: Scope) -> Iterator[Shelf]:
    """pre-commit's database names each hook's folder in full.

    The patches beside those folders are the user's edits.
    """
    store = _folder(os.environ.get("PRE_COMMIT_HOME"), _cache_home() / "pre-commit")
    yield Shelf(store / "db.db", "pre-commit/db.db", "copies")
    yield from map(Shelf, store.glob("repo*"))
    for programs in store.glob("repo*/py_env-*/bin"):
        yield from map(Shelf, python_behind(programs, real(Path.home())))


_NODE_OFFLINE = (("npm_config_prefer_offline", "true"), ("npm_config_fetch_retries", "0"))
_STORES = (
    _Store("npm", rf"\bnpm{_NODE_VERBS}", _npm, _NODE_OFFLINE),
    _Store("pnpm", r"\b(?:pnpm|turbo)\b", _pnpm, _NODE_OFFLINE),
    _Store("yarn", rf"\byarn(?:{_NODE_VERBS}|\s*(?:$|[;&|]|--))", _yarn),
    _Store("uv", r"\buv (?:sync|add|remove|lock|pip|run|build)\b", _uv, (("UV_OFFLINE", "1"),), _uv_packages),
    # Git starts pre-commit too.
    _Store("pre-commit", r"\bpre.commit\b|\bgit\b.*\bcommit\b|\bmake\b|\b[nt]ox\b", _pre_commit),
)
