"""Build caches of our own for each project, so that confined commands never write the user's.

Commands at `read` and at `write` have separate ones. Otherwise a reader could plant what a writer then runs.
"""

import contextlib
import functools
import hashlib
import os
import re
import shlex
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from mcp_workflows.config.home import Home
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.workspace.access.hosts import AllowedHosts
from mcp_workflows.workspace.commands.shelves import link_below
from mcp_workflows.workspace.commands.toolchains import toolchain_variables

# Most tools go by the first, though not on macOS.
_CACHES = {
    "XDG_CACHE_HOME": "",
    "GOCACHE": "go-build",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "pypoetry",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "PNPM_HOME": "pnpm",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "DENO_DIR": "deno",
    "CCACHE_DIR": "ccache",
    "COMPOSER_CACHE_DIR": "composer",
    "NUGET_PACKAGES": "nuget",
    "GRADLE_USER_HOME": "gradle",
}
# What tools would otherwise put in the project, which they cannot write at `read`.
_LEFT_IN_PROJECT = {
    "MYPY_CACHE_DIR": "mypy",
    "RUFF_CACHE_DIR": "ruff",
    "HYPOTHESIS_STORAGE_DIRECTORY": "hypothesis",
    "COVERAGE_FILE": ".coverage",
}
_GO_PROXY = "proxy.golang.org"
_LOCKED_CRATE = re.compile(r'^name = "([\w-]+)"\s+version = "([\w.+-]+)"', re.MULTILINE)


@functools.lru_cache(maxsize=64)
def caches_of(home: Home, project: Path) -> Path:
    return home.caches / _name_for(project)


def cache_folders(home: Home) -> list[Path]:
    """One for each project that has caches."""
    return sorted(folder for parent in home.every(home.caches) for folder in parent.glob("*"))


def remove_folder(folder: Path) -> None:
    """Removes what commands have filled, as far as it can. Go makes its folders read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_symlink() or not folder.exists():
        return
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not inner.is_symlink():
                    inner.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def prepare_caches(scope: Scope, call_home: Path) -> dict[str, str]:
    """Makes the caches for a confined command, and gives the variables that point to them."""
    variables = {}
    if scope.access is Access.READ:
        variables = {name: str(call_home / sub_folder) for name, sub_folder in _LEFT_IN_PROJECT.items()}
        variables["PYTEST_ADDOPTS"] = f"-o {shlex.quote(f'cache_dir={call_home}/pytest')}"
    if scope.caches is None:
        return variables
    own = scope.caches / scope.access
    own.mkdir(parents=True, exist_ok=True)
    if sys.platform == "darwin":
        # Apple's git, python3 and make look themselves up through this cache.
        variables["xcrun_db"] = str(own / "xcrun_db")
    variables |= {name: str(own / sub_folder) for name, sub_folder in _CACHES.items()}
    # With hard links, an edit in one environment would change the cache and every other.
    variables["UV_LINK_MODE"] = "copy"
    if scope.access is Access.READ:
        # Cargo goes by the files' times, so two checkouts must not share one.
        variables["CARGO_TARGET_DIR"] = str(own / "cargo-target" / _name_for(scope.roots[0]))
    users = toolchain_variables()
    for variable, sub_folder in (("GOMODCACHE", "go-mod"), ("CARGO_HOME", "cargo")):
        writers = scope.caches / Access.WRITE / sub_folder
        # While nothing can be downloaded, the user's own downloads serve as they are, read-only.
        if variable in users and not scope.grants.allowed_hosts and not writers.exists():
            continue
        variables[variable] = str(own / sub_folder)
        sources = [Path(users[variable])] if variable in users else []
        sources += [writers] if scope.access is Access.READ else []
        if variable == "GOMODCACHE":
            variables["GOPROXY"] = _go_proxies(scope, sources)
        else:
            _link_locked_crates(scope, sources, own)
    return variables


def _go_proxies(scope: Scope, caches: list[Path]) -> str:
    """A module cache can serve as a proxy. It knows no newer versions, so a real one comes first."""
    granted = scope.granted
    named = os.environ.get("GOPROXY") if "GOPROXY" in granted.pass_env else None
    local = [(cache / "cache/download").as_uri() for cache in caches]
    if named or AllowedHosts.parse(granted.allowed_hosts).allows(_GO_PROXY, 443):
        return named or ",".join([f"https://{_GO_PROXY}", *local, "direct"])
    return ",".join([*local, f"https://{_GO_PROXY}", "direct"])


def _link_locked_crates(scope: Scope, homes: list[Path], own: Path) -> None:
    """Cargo has one home, so ours gets the crates of Cargo.lock from those that already have them."""
    locks = (folder / "Cargo.lock" for folder in (scope.directory, *scope.directory.parents))
    with contextlib.suppress(OSError):
        if lock := next((lock for lock in locks if lock.is_file()), None):
            crates = _LOCKED_CRATE.findall(lock.read_text(encoding="utf-8", errors="replace"))
            for home in homes:
                for file in _crate_files(home, crates):
                    if not os.path.lexists(own / "cargo" / file) and (home / file).is_file():
                        link_below(own, "cargo" / file, home / file)


def _crate_files(home: Path, crates: list[tuple[str, str]]) -> Iterator[Path]:
    for registry in (index.name for index in home.glob("registry/index/*")):
        yield Path("registry/index", registry, "config.json")
        for name, version in crates:
            short = name.lower()
            shelf = {1: "1", 2: "2", 3: f"3/{short[0]}"}.get(len(short), f"{short[:2]}/{short[2:4]}")
            yield Path("registry/index", registry, ".cache", shelf, short)
            yield Path("registry/cache", registry, f"{name}-{version}.crate")


def _name_for(folder: Path) -> str:
    readable = re.sub(r"[^\w.-]", "_", folder.name, flags=re.ASCII)[:40]
    return f"{readable}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"
