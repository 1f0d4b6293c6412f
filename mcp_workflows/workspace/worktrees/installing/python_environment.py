"""What is installed in a Python environment, read from its files."""

import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.worktrees.installing.python_manifests import extras_of, name_of

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_ONLY_WITH_EXTRA = re.compile(r"""extra\s*==\s*['"]([^'"]+)""")
_INSTALLERS = {"pip", "setuptools", "wheel", "uv"}


class Installed:
    def __init__(self, folders: Iterable[Path]) -> None:
        """`folders` are as on `sys.path`: the first hides the others."""
        dist_infos = [dist_info for folder in folders for dist_info in folder.glob("*.dist-info")]
        self._dist_infos = {
            name_of(dist_info.stem.partition("-")[0]): dist_info for dist_info in reversed(dist_infos)
        }
        self.versions = {
            name: dist_info.stem.partition("-")[2] for name, dist_info in self._dist_infos.items()
        }

    def has_all(self, requirements: Collection[str]) -> bool:
        """A requirement with a marker may be meant for another system, so it counts only if it is there."""
        present = {entry for entry in requirements if name_of(entry) in self.versions}
        return bool(present) and all(entry in present or ";" in entry for entry in requirements)

    def is_local(self, name: str) -> bool:
        """Was the package installed from a folder, as the project itself is?"""
        return name in self.versions and '"dir_info"' in (
            self._package(name).read_text("direct_url.json") or ""
        )

    def sources(self) -> list[Path]:
        """The folders that such packages came from."""
        origins = (
            self._package(name).read_text("direct_url.json") for name in filter(self.is_local, self.versions)
        )
        urls = (json.loads(origin or "{}").get("url", "") for origin in origins)
        return [real(re.sub(r"^/(?=\w:)", "", unquote(urlsplit(url).path))) for url in urls]

    def orphaned(self, dropped: set[str], kept: set[str]) -> set[str]:
        """The packages that only the `dropped` requirements brought in."""
        brought = self._needed_by(dropped)
        if not brought:
            return brought
        others = {name for name in self.versions.keys() - brought if not self.is_local(name)}
        return {
            name for name in brought - self._needed_by(kept | others) - _INSTALLERS if not self.is_local(name)
        }

    def modules_of(self, name: str) -> set[str]:
        """The package's top-level modules and regular packages."""
        files = map(str, self._package(name).files or ())
        return {found[1] for file in files if (found := re.fullmatch(r"(\w+)(?:/__init__)?\.py", file))}

    def _package(self, name: str) -> "Distribution":
        from importlib.metadata import PathDistribution

        return PathDistribution(self._dist_infos[name])

    def _needed_by(self, requirements: set[str]) -> set[str]:
        seen, pending = set(), list(requirements)
        while pending:
            requirement = pending.pop()
            if requirement not in seen and name_of(requirement) in self.versions:
                seen.add(requirement)
                for entry in self._package(name_of(requirement)).requires or ():
                    extras = set(map(name_of, _ONLY_WITH_EXTRA.findall(entry)))
                    if not extras or extras & extras_of(requirement):
                        pending.append(entry)
        return set(map(name_of, seen))
