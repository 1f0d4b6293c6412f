"""Makes any Python that is started in a worktree import the project from there, or not at all.

An editable install names the main checkout, in an environment that may lie anywhere. So this file is copied
to a folder on PYTHONPATH as `sitecustomize`. It runs in the project's Python, which may be old, at every
start: it keeps to old syntax and to modules that are loaded anyway.
"""

# ruff: noqa: PTH100, PTH116, PTH117, PTH118, PTH119, PTH120, PTH123, PTH206, PTH208

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from types import ModuleType

# With this variable, a copy of the project that `pip install .` made is used as it is.
AS_INSTALLED = "MCP_WORKFLOWS_AS_INSTALLED"
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


class WorktreeFinder:
    """Asks the other finders, and replaces what they find in the main checkout."""

    def __init__(self, top: str, checkouts: "list[str]", made: float) -> None:
        self._made = made
        self._top = top
        self._checkouts = checkouts
        self._standard_library = os.path.realpath(os.path.dirname(os.__file__))
        self._moved_folders: dict[str, str] = {}
        self._installed_copies: dict[str, dict[str, str]] = {}
        self._searching: set[str] = set()

    def moved(self, folder: str) -> str:
        """The worktree's counterpart of a folder of the main checkout's code."""
        if folder not in self._moved_folders:
            self._moved_folders[folder] = self._move(folder) if os.path.isabs(folder) else folder
        return self._moved_folders[folder]

    def _move(self, folder: str) -> str:
        real = os.path.realpath(folder)
        if any(part in _PACKAGE_FOLDERS for part in real.split(os.sep)):
            return folder
        if _is_in(real, self._top):
            return real
        for checkout in self._checkouts:
            if _is_in(real, checkout) and not _is_in(real, self._standard_library):
                return self._top + real[len(checkout) :]
        return folder

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        # Another finder may ask all finders too.
        if name in self._searching:
            return None
        self._searching.add(name)
        try:
            path = None if path is None else [self.moved(folder) for folder in path]
            for finder in sys.meta_path:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec:
                    return self._own(name, spec) if spec.has_location and spec.origin else spec
            return None
        finally:
            self._searching.discard(name)

    def _own(self, name: str, spec: ModuleSpec) -> ModuleSpec:
        folder, file = os.path.split(str(spec.origin))
        if self.moved(folder) != folder:
            return _load_from(name, spec, [os.path.join(self.moved(folder), file)])
        # A namespace package has no file of its own, so its modules are looked up too.
        packages = folder
        for _ in range(name.count(".") + bool(spec.submodule_search_locations)):
            packages = os.path.dirname(packages)
        if os.path.basename(packages) not in _PACKAGE_FOLDERS:
            return spec
        if packages not in self._installed_copies:
            self._installed_copies[packages] = dict(self._copies_in(packages))
        inside = str(spec.origin)[len(packages) + 1 :]
        project = self._installed_copies[packages].get(inside.replace(os.sep, "/"))
        if not project:
            return spec
        return _load_from(name, spec, [os.path.join(project, part, inside) for part in ("src", "", "lib")])

    def _copies_in(self, packages: str) -> "Iterator[tuple[str, str]]":
        """Each file that a plain `pip install` copied from the main checkout, and its project here."""
        for entry in os.listdir(packages):
            origin = _text(packages, entry, "direct_url.json") if entry.endswith(".dist-info") else ""
            if '"dir_info"' not in origin or '"editable":true' in origin.replace(" ", ""):
                continue
            import json
            from urllib.parse import unquote, urlsplit

            path = unquote(urlsplit(json.loads(origin)["url"]).path)
            project = os.path.abspath(path.lstrip("/") if os.name == "nt" else path)
            # One that is younger than the worktree was installed in it, by its setup command.
            is_old = os.stat(os.path.join(packages, entry, "direct_url.json")).st_mtime < self._made
            if is_old and _is_in(self.moved(project), self._top):
                for line in _text(packages, entry, "RECORD").splitlines():
                    yield line.partition(",")[0], self.moved(project)


def _load_from(name: str, found: ModuleSpec, files: "list[str]") -> ModuleSpec:
    from importlib.util import spec_from_file_location

    for file in filter(os.path.exists, files):
        spec = spec_from_file_location(name, file)
        if spec:
            return spec
    # It may have become a package there, or a module.
    folder = os.path.dirname(files[0])
    spec = PathFinder.find_spec(
        name, [os.path.dirname(folder) if found.submodule_search_locations else folder]
    )
    if spec and spec.has_location:
        return spec
    raise ModuleNotFoundError(
        f"No module named {name!r} in this worktree. {found.origin} is the main checkout's code and is not "
        "used. If the module is built, give the worktree a setup command that builds or installs it.",
        name=name,
    )


def _is_in(path: str, folder: str) -> bool:
    return os.path.normcase(path + os.sep).startswith(os.path.normcase(folder + os.sep))


def _text(*path: str) -> str:
    try:
        with open(os.path.join(*path), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _start() -> None:
    here = os.path.dirname(__file__)
    made, top, *checkouts = _text(here, "places").split("\0")
    finder = WorktreeFinder(top, checkouts, 0 if AS_INSTALLED in os.environ else float(made))
    sys.path[:] = [finder.moved(folder) for folder in sys.path if folder != here]
    sys.meta_path.insert(0, finder)
    # This file hides the system's or the project's own.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _start()
