"""What a command must read to run the programs on PATH, found without opening the home folder to it."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from mcp_workflows.domain.access import Scope
from mcp_workflows.workspace.access.paths import real, within

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/proc", "/sys"),
    *("/nix/store", "/gnu/store", "/snap", "/var/lib/dpkg", "/var/cache/fontconfig"),
    *("/System/Library", "/System/Cryptexes", "/Library", "/Applications", "/var/select", "/var/db/timezone"),
)
# A folder with one of these holds a toolchain and nothing else: venv, conda, Homebrew, Go, a JDK, and
# version managers such as pyenv, rbenv, asdf and mise.
_TOOLCHAIN_MARKS = ("pyvenv.cfg", "conda-meta", "Cellar", "go.env", "jmods", "shims")
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "share")
# Tools that look under HOME, which a command does not share. By the variable that points them back: the usual
# folder, and the parts that hold no keys.
_HOMES = {
    "PYENV_ROOT": (".pyenv", ("versions",)),
    "UV_PYTHON_INSTALL_DIR": (".local/share/uv/python", ("",)),
    "PYTHONUSERBASE": (".local", ("lib",)),
    "RUSTUP_HOME": (".rustup", ("",)),
    "CARGO_HOME": (".cargo", ("registry", "git/checkouts")),
    "GOMODCACHE": ("go/pkg/mod", ("",)),
    "VOLTA_HOME": (".volta", ("tools",)),
    "COREPACK_HOME": (".cache/node/corepack", ("",)),
    "ASDF_DATA_DIR": (".asdf", ("installs", "plugins")),
    "MISE_DATA_DIR": (".local/share/mise", ("installs",)),
}
_VENV_NAMES = (".venv", "venv", "env")


def toolchain_variables() -> dict[str, str]:
    tool_homes = {
        name: os.environ.get(name) or str(Path.home() / usual) for name, (usual, _) in _HOMES.items()
    }
    return {name: tool_home for name, tool_home in tool_homes.items() if os.access(tool_home, os.X_OK)}


def toolchain_paths(scope: Scope) -> set[Path]:
    home = real(Path.home())
    granted = (*scope.roots, *scope.read_paths)

    def plantable(path: Path) -> bool:
        """A command can plant links in the workspace, so there only a link to a Python is followed."""
        return any(within(real(step), granted) for step in (path, *path.parents))

    projects = {*granted, *(folder for folder in scope.directory.parents if within(folder, granted))}
    venvs = [folder / name / "bin" for folder in (scope.directory, *projects) for name in _VENV_NAMES]
    venvs += [overlay.main / "bin" for overlay in scope.mounts.overlays] if scope.mounts else []
    found: set[Path] = set()
    for name, tool_home in toolchain_variables().items():
        if not plantable(Path(tool_home)):
            found.update(real(tool_home) / part for part in _HOMES[name][1])
    for entry in filter(Path.is_absolute, map(Path, os.get_exec_path())):
        if plantable(entry):
            venvs.append(entry)
            continue
        with contextlib.suppress(OSError):
            found.update(_for_programs_in(real(entry), home, entry.stat().st_mtime_ns))
    for folder in venvs:
        found.update(python_behind(folder, home))
    return {*_system_paths(), *(path for path in found if not home.is_relative_to(path))}


@functools.cache
def _system_paths() -> frozenset[Path]:
    return frozenset(real(path) for path in _SYSTEM if os.path.lexists(path))


@functools.lru_cache(maxsize=256)
def _for_programs_in(folder: Path, home: Path, _modified: int) -> frozenset[Path]:
    found = {folder, *_installation(folder, home)}
    with os.scandir(folder) as entries:
        programs = {real(entry.path) for entry in entries if entry.is_symlink()}
    # pipx, `uv tool` and `npm link` put only a link on PATH.
    for program in programs:
        if os.access(program, os.X_OK) and program.is_file():
            found.add(program)
            found.update(_installation(program.parent, home))
    system = [path for path in _system_paths() if not home.is_relative_to(path)]
    return frozenset(path for path in found if not within(path, system))


@functools.lru_cache(maxsize=256)
def _installation(folder: Path, home: Path) -> tuple[Path, ...]:
    """What the programs in a folder load from around it."""
    if packages := [above for above in folder.parents if above.name == "node_modules"]:
        return (packages[-1],)
    prefix = folder.parent
    if folder.name not in ("bin", "sbin", "shims", "condabin") or home.is_relative_to(prefix):
        return ()
    if prefix == home / ".local":  # Its `share` holds the data of every program, keyrings among them.
        return ()
    if any(os.path.lexists(prefix / mark) for mark in _TOOLCHAIN_MARKS):
        return (prefix, *python_behind(folder, home))
    return (folder, *(prefix / name for name in _BESIDE_BIN))


def python_behind(folder: Path, home: Path) -> Iterator[Path]:
    """The installation that a virtual environment was made from."""
    if not os.path.lexists(folder / "python"):
        return
    prefix = real(folder / "python").parent.parent
    if prefix not in (home, home / ".local") and any(prefix.glob("lib/python3*/os.py")):
        yield from (prefix / name for name in ("bin", *_BESIDE_BIN))
