"""Our own calls to git. They run no hook and no file monitor, and never wait for a person."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import TypeVar

import anyio

from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.workspace.access.asking_git import inherited_environment as inherited_environment
from mcp_workflows.workspace.programs import find_program, with_safe_search

NO_GIT = "it is in no folder of PATH. Install git, or add its folder to PATH."
_GRACE_SECONDS = 5
# With `safecrlf`, git would refuse to save any file whose line ends it converts.
_SWITCHED_OFF = (
    "-c",
    f"core.hooksPath={os.devnull}",
    "-c",
    "core.fsmonitor=false",
    "-c",
    "core.safecrlf=false",
)
# A worktree lies deeper than its project, and Git for Windows stops at 260 characters unless told not to.
_LONG_PATHS = ("-c", "core.longpaths=true")

Result = TypeVar("Result")


class GitError(Exception):
    """Git failed or could not be started. The message is git's own."""

    def __init__(self, message: str, code: int | None = None, output: str = "") -> None:
        super().__init__(message)
        self.code, self.output = code, output


async def git(
    directory: Path, *arguments: str, env: Mapping[str, str] | None = None, stdin: str | bytes | None = None
) -> str:
    """Git's output, without its final newline."""
    return os.fsdecode(await git_bytes(directory, *arguments, env=env, stdin=stdin)).removesuffix("\n")


async def git_bytes(
    directory: Path, *arguments: str, env: Mapping[str, str] | None = None, stdin: str | bytes | None = None
) -> bytes:
    """`env` is added to our own environment.

    If the caller is cancelled, git is ended and has removed its lock files before this returns.
    """
    if (program := find_program("git")) is None:
        raise GitError(f"git could not be started: {NO_GIT}")
    quiet = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    await anyio.lowlevel.checkpoint_if_cancelled()
    try:
        process = Popen(
            [program, "-C", str(directory), *_SWITCHED_OFF, *_LONG_PATHS, *arguments],
            env=with_safe_search({**inherited_environment(), **quiet, **(env or {})}),
            stdin=DEVNULL if stdin is None else PIPE,
            stdout=PIPE,
            stderr=PIPE,
            # A Ctrl-C meant for the run must not cut short the commit that saves its work.
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise GitError(f"git could not be started: {error}") from error
    try:
        # A thread that waits costs less than half of what the event loop's pipes and watchers do.
        output, errors = await _in_own_thread(
            process.communicate, None if stdin is None else os.fsencode(stdin)
        )
    except BaseException:
        await to_the_end(_in_own_thread(_end, process))
        raise
    if process.returncode:
        said = errors.decode(errors="replace").strip()
        code = process.returncode
        raise GitError(said or f"git {arguments[0]} ended with code {code}", code, os.fsdecode(output))
    return output


async def git_items(directory: Path, subcommand: str, *arguments: str) -> list[str]:
    """The entries that a subcommand prints with `-z`, so that any file name comes through whole."""
    return (await git(directory, subcommand, "-z", *arguments)).split("\0")[:-1]


async def _in_own_thread(wait: Callable[..., Result], *arguments: object) -> Result:
    """Git may take long, so it must use up none of the threads that other work shares."""
    own = anyio.CapacityLimiter(1)
    return await anyio.to_thread.run_sync(wait, *arguments, abandon_on_cancel=True, limiter=own)


def _end(process: Popen[bytes]) -> None:
    # On SIGTERM git removes its lock files.
    process.terminate()
    try:
        process.wait(_GRACE_SECONDS)
    except TimeoutExpired:
        process.kill()
        process.wait()


@contextlib.contextmanager
def failing_as(explanation: str) -> Iterator[None]:
    try:
        yield
    except (GitError, OSError) as error:
        raise CallFailure(Cause.WORKTREE, f"{explanation} ({error})") from error


def as_pattern(name: str) -> str:
    """A pattern for git that matches only this name."""
    return re.sub(r"[*?\[ ]", r"[\g<0>]", name.replace("\\", "\\\\"))
