"""Finds a project's packages in the user's uv cache.

uv takes a link in place of a file but not of a folder, and a whole cache has too many files to link.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from mcp_workflows.domain.access import Scope
from mcp_workflows.workspace.access.paths import real, within
from mcp_workflows.workspace.commands.shelves import Shelf

_MANIFESTS = ("uv.lock", "pyproject.toml", "*requirements*.txt", "requirements/*.txt")
_POINTERS = [
    f"{kind}-v*/{index}/*" for kind in ("wheels", "sdists", "simple") for index in ("pypi", "index/*")
]
_REQUIRED = re.compile(r"(?m)^Requires-Dist: ([\w.-]+)(?!.*\bextra\b)")


def packages_in(cache: Path, scope: Scope, command: str) -> Iterator[Shelf]:
    """Every version of the packages that the command or a manifest names, and of their dependencies."""
    pointers: dict[str, list[Path]] = {}
    for pointer in (pointer for pattern in _POINTERS for pointer in cache.glob(pattern)):
        pointers.setdefault(pointer.name.removesuffix(".rkyv"), []).append(pointer)
    folders = (
        folder for folder in (scope.directory, *scope.directory.parents) if within(folder, scope.roots)
    )
    files = (file for folder in folders for pattern in _MANIFESTS for file in folder.glob(pattern))
    # Hatchling asks for the last of these packages only while it builds.
    pending = _names_in(" ".join([command, *map(_text, files), "setuptools wheel editables"]))
    while pending:
        for pointer in pointers.pop(pending.pop(), ()):
            for archive in {
                real(link) for link in (*pointer.glob("*"), *pointer.glob("*/*/*")) if link.is_symlink()
            }:
                if archive.parent.parent == cache and archive.is_dir():
                    yield Shelf(archive, f"uv/{archive.relative_to(cache).as_posix()}", "package")
                    for metadata in archive.glob("*.dist-info/METADATA"):
                        pending |= _names_in(" ".join(_REQUIRED.findall(_text(metadata))))
            # The pointer is lent after the files that it points to.
            yield Shelf(pointer, f"uv/{pointer.relative_to(cache).as_posix()}", "copies")


def _names_in(text: str) -> set[str]:
    return {re.sub(r"[-_.]+", "-", word) for word in set(re.findall(r"[\w.-]+", text.lower()))}


def _text(file: Path) -> str:
    with contextlib.suppress(OSError):
        if file.is_file():
            return file.read_text("utf-8", "replace")
    return ""
