"""Our own calls to git. They run no hook and no file monitor, and never wait for a person."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from subprocess import DEVNULL, PIPE

_SWITCHED_OFF = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
# Set when we are started from a hook, and they would point every call at that repository.
_LOCATION_VARIABLES = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"}
)


class GitError(Exception):
    """Git failed or could not be started. The message is git's own."""


async def git(directory: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    """Git's output, less its final newline. `env` is added to our own environment."""
    quiet = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    try:
        process = await asyncio.create_subprocess_exec(
            *("git", "-C", str(directory), *_SWITCHED_OFF, *arguments),
            env={**inherited_environment(), **quiet, **(env or {})},
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            # A Ctrl-C meant for the run must not cut short the commit that saves its work.
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise GitError(f"git could not be started: {error}") from error
    try:
        output, errors = await process.communicate()
    except asyncio.CancelledError:
        # On SIGTERM git removes its lock files.
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.communicate()
        raise
    if process.returncode:
        said = errors.decode(errors="replace").strip()
        raise GitError(said or f"git {arguments[0]} ended with code {process.returncode}")
    return os.fsdecode(output).removesuffix("\n")


async def git_records(directory: Path, subcommand: str, *arguments: str) -> list[str]:
    """The records of a subcommand that takes `-z`, so that any file name comes through whole."""
    return (await git(directory, subcommand, "-z", *arguments)).split("\0")[:-1]


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES}
