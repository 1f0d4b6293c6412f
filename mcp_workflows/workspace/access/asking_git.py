"""Questions to git from code that already runs in a thread. None makes git run another program."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from mcp_workflows.workspace.programs import find_program, with_safe_search

# Set when we are started from a hook, and they would point every call at that repository.
_LOCATION_VARIABLES = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"}
)


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES}


def ask_git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """Git's output, or None if it says no, finds no repository or is not installed. It blocks."""
    if (program := find_program("git")) is None:
        return None
    quiet = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0"}
    done = subprocess.run(
        [program, "-C", str(folder), "-c", "core.fsmonitor=false", "-c", "protocol.allow=never", *arguments],
        input=stdin,
        env=with_safe_search(inherited_environment() | quiet),
        capture_output=True,
        check=False,
    )
    return None if done.returncode else done.stdout


def ask_names(folder: Path, subcommand: str, *arguments: str, given: Iterable[str] = ()) -> list[str] | None:
    """The entries that a subcommand prints with `-z`. `given` are the entries of its input."""
    stdin = os.fsencode("".join(f"{name}\0" for name in given))
    listed = ask_git(folder, subcommand, "-z", *arguments, stdin=stdin)
    return None if listed is None else os.fsdecode(listed).split("\0")[:-1]


def configured_path(folder: Path, key: str) -> str | None:
    """A setting such as core.hooksPath, as it applies in `folder`."""
    return next(iter(ask_names(folder, "config", "--type=path", "--get", key) or ()), None) or None


def global_ignore_file(folder: Path) -> Path:
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    return folder / (configured_path(folder, "core.excludesFile") or usual)
