"""Finds the programs that the host starts, so that a project's files never stand in for them.

Windows, and `shutil.which` there, look in the current folder before PATH. An empty or relative entry in
PATH does the same on any system. So every program is started by the full path that this module gives.
"""

import os
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import sandbox_worker

# Set for every program started here, so that a server below it can refuse to launch.
INSIDE_AGENT = "MCP_WORKFLOWS_INSIDE_AGENT"
# What Windows can start without a file association, in its own order.
_WINDOWS_SUFFIXES = (".com", ".exe", ".bat", ".cmd")


def find_program(name: str, environment: Mapping[str, str] = os.environ) -> str | None:
    """The full path of a program in an absolute folder of the environment's PATH, or None.

    A name with a folder in it, such as `~/bin/agent`, is the user's own choice and is not searched for.
    """
    if os.sep in name or "/" in name:
        candidates = [str(Path(os.path.expanduser(name)).absolute())]  # noqa: PTH111 - it keeps an unknown `~user`
    else:
        candidates = _places_of(name, _path_in(environment))
    files = (file for candidate in candidates for file in _spellings(candidate))
    return next((file for file in files if os.path.isfile(file) and os.access(file, os.X_OK)), None)  # noqa: PTH113


def with_safe_search(environment: Mapping[str, str]) -> dict[str, str]:
    """An environment in which a program's own search, such as a launcher's for `node`, is as strict."""
    strict = {name: value for name, value in environment.items() if not _is_path(name)}
    # An empty PATH means the current folder.
    strict["PATH"] = os.pathsep.join(_search_folders(_path_in(environment))) or os.devnull
    if sys.platform == "win32":
        strict["NODEFAULTCURRENTDIRECTORYINEXEPATH"] = "1"
    return strict


def _path_in(environment: Mapping[str, str]) -> str:
    return next((environment[name] for name in environment if _is_path(name)), os.defpath)


@lru_cache(maxsize=64)
def _places_of(name: str, path: str) -> list[str]:
    # The dot keeps Windows from taking `C:git` for a file in that drive's current folder.
    return [str(Path(folder, f"./{name}")) for folder in _search_folders(path)]


@lru_cache(maxsize=16)
def _search_folders(path: str) -> list[str]:
    entries = path.replace('"', "").split(";") if sys.platform == "win32" else path.split(":")
    return [entry for entry in entries if Path(entry).is_absolute()]


def _is_path(variable: str) -> bool:
    return (variable.upper() if sys.platform == "win32" else variable) == "PATH"


def _spellings(file: str) -> list[str]:
    if sys.platform != "win32" or file.lower().endswith(_WINDOWS_SUFFIXES):
        return [file]
    return [file + suffix for suffix in _WINDOWS_SUFFIXES]


def bare_python(code: str) -> list[str]:
    """A quick interpreter that sees the standard library and `sandbox_worker`, and nothing of the project."""
    packages = str(Path(sandbox_worker.__file__).parent.parent)
    return [
        sys.executable,
        "-I",
        "-S",
        "-X",
        "utf8",
        "-c",
        f"import sys; sys.path.append({packages!a}); {code}",
    ]
