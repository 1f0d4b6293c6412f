"""What this system can do. A test marked `@pytest.mark.needs("symlinks")` is skipped where it cannot."""

import functools
import os
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

from mcp_workflows.workspace.programs import find_program


def _system_folders():
    if sys.platform != "win32":
        return ["/usr/local/bin", "/usr/bin", "/bin"]
    windows = Path(os.environ["SYSTEMROOT"])
    # Python's own libraries may lie beside it, as they do in a conda environment.
    return [
        Path(find_program("git") or sys.executable).parent,
        windows / "System32",
        Path(sys.base_prefix, "Library/bin"),
    ]


SYSTEM_PATH = os.pathsep.join(map(str, [Path(sys.executable).parent, *_system_folders()]))
# Programs on Windows do not start, or find no temporary folder, without these.
_ESSENTIAL = ("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP", "WINE")
WINDOWS_VARIABLES = {
    name: value
    for name, value in os.environ.items()
    if sys.platform == "win32" and name.startswith(_ESSENTIAL)
}


def _makes_symlinks():
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "link")
        try:
            link.symlink_to(folder)
        except OSError:
            return False
        # Wine reports success and makes nothing.
        return link.is_symlink()


def _confines_commands():
    from mcp_workflows.workspace.access.layers import commands_confined

    return commands_confined()


def _has_namespaces():
    from mcp_workflows.workspace.access.layers import namespaces_available

    return namespaces_available()


_PROBES = {
    "linux": lambda: sys.platform == "linux",
    "windows": lambda: sys.platform == "win32",
    # Signals, process groups, file modes, pipes with a name, terminals, and any character in a file's name.
    "posix": lambda: os.name == "posix",
    # Commands that are written for bash and the usual small tools, such as sleep and cat.
    "bash": lambda: os.name == "posix",
    "no-wine": lambda: "WINEPREFIX" not in WINDOWS_VARIABLES,
    "symlinks": _makes_symlinks,
    "confinement": _confines_commands,
    "namespaces": _has_namespaces,
}


@functools.cache
def has(capability):
    return _PROBES[capability]()


_TESTS = Path(__file__).parent
LISTED_NEEDS = tomllib.loads((_TESTS / "needs.toml").read_text(encoding="utf-8"))


def skip_what_this_system_cannot(items):
    for item in items:
        needed = [capability for mark in item.iter_markers("needs") for capability in mark.args]
        name = item.nodeid.removeprefix("tests/")
        needed += [
            capability for capability, starts in LISTED_NEEDS.items() if name.startswith(tuple(starts))
        ]
        if missing := [capability for capability in needed if not has(capability)]:
            item.add_marker(pytest.mark.skip(reason=f"needs {', '.join(missing)}"))


def unimportable_files():
    """A file that needs a system as a whole may import a module that only that system has."""
    listed = [entry for system in ("posix", "linux") if not has(system) for entry in LISTED_NEEDS[system]]
    return [entry for entry in listed if entry.endswith(".py")]


def skip_on_first_use(monkeypatch):
    """A test that lays out a symlink or a named pipe needs no mark."""

    def skip(capability):
        return lambda *_, **__: pytest.skip(f"needs {capability}")

    if not has("symlinks"):
        monkeypatch.setattr(Path, "symlink_to", _only_in_tests(Path.symlink_to, skip("symlinks")))
    if not has("posix"):
        monkeypatch.setattr(os, "mkfifo", skip("posix"), raising=False)


def _only_in_tests(method, skip):
    """The product's own calls go through, as it must cope without the capability."""

    def call(*arguments, **options):
        is_test = Path(sys._getframe(1).f_code.co_filename).is_relative_to(_TESTS)
        return (skip if is_test else method)(*arguments, **options)

    return call
