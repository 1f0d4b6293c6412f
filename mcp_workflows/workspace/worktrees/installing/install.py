"""What the installers of all languages share."""

import re
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import Entry, Link
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.commands.running import CommandResult
from mcp_workflows.workspace.worktrees.setup import failure_of, machines_trouble, output_of, run_step

_NOT_FOUND = 127
_UNREACHABLE = re.compile(
    r"EAI_AGAIN|ENOTFOUND|ECONN(?:REFUSED|RESET)|ETIMEDOUT|ENETUNREACH|ENOTCACHED|ENOSPC|No space left"
    r"|\bE(?:401|403|429|5\d\d)\b|ERR_PNPM_(?:FETCH_(?:401|403|429|5\d\d)|META_FETCH_FAIL|NO_OFFLINE)"
    r"|trouble with your network|offline mode|network connectivity is disabled|network was disabled"
    r"|error sending request|failed to fetch|NewConnectionError|ProxyError|ConnectTimeout|SSLError"
    r"|HTTP (?:error|status client error \(|status server error \() ?(?:401|403|429|5\d\d)",
    re.IGNORECASE,
)
# The install must not set up git hooks, and nobody can confirm anything.
_VARIABLES = {"HUSKY": "0", "npm_config_confirm_modules_purge": "false"}


@dataclass(frozen=True)
class Folders:
    """One project's folder, in the main checkout and in the trial checkout."""

    repository: Path
    top: Path
    # The folder's path from the checkout's top, which is empty for the top itself.
    name: str

    @property
    def users(self) -> Path:
        return self.repository / self.name

    @property
    def own(self) -> Path:
        return self.top / self.name

    def texts(self, file: str) -> tuple[str, str]:
        """What the file holds for the user and in the commit."""
        return _text(self.users / file, self.repository), _text(self.own / file, self.top)


@dataclass
class Installer:
    """Runs the commands of one install in a trial checkout."""

    scope: Scope
    link: Link
    # The folders that the install has filled, from the checkout's top.
    made: list[str] = field(default_factory=list)
    # The folders that later commands must search before the others, by the variable that lists them.
    search_first: dict[str, Path] = field(default_factory=dict)
    # False if the next commit needs the install again in any case.
    is_lasting: bool = True

    async def attempt(
        self, folders: Folders, command: Sequence[str], env: Mapping[str, str] | None = None
    ) -> CommandResult:
        scope = replace(self.scope, directory=folders.own)
        result = await run_step(shlex.join(command), scope, self.link, {**_VARIABLES, **(env or {})})
        said = f"The install `{shlex.join(command)}` exited with code {result.code}:\n{output_of(result)}"
        self.link.record(Entry("note", said))
        return result

    async def run(
        self,
        folders: Folders,
        command: Sequence[str],
        *,
        offline: Sequence[str] = (),
        outdated_lock: str = "",
        env: Mapping[str, str] | None = None,
    ) -> None:
        """With the `offline` options it first tries the stores alone.

        `outdated_lock` names a lock file that stayed the same although its manifest changed.
        """
        if offline and not (await self.attempt(folders, [*command, *offline], env)).code:
            return
        result = await self.attempt(folders, command, env)
        if not result.code:
            return
        what = f"The commit's dependencies differ from those in {folders.users}, and `{shlex.join(command)}`"
        output = output_of(result)
        if result.code == _NOT_FOUND and command[0] in result.stderr:
            raise MissingInstaller(
                Cause.UNJUDGED, f"{what} was not found. Add it to PATH, or give a `setup` that installs them."
            )
        if outdated_lock and not (result.timed_out or result.limit):
            raise CallFailure(
                Cause.SETUP,
                f"{what} failed. The manifest changed and {outdated_lock} did not: update it too.\n{output}",
            )
        for denial in result.denials:
            self.link.denied(denial)
        if not machines_trouble(result) and _UNREACHABLE.search(output):
            raise CallFailure(
                Cause.UNJUDGED,
                f"{what} could not fetch them. Check the network, and allowed_hosts and pass_env in "
                f"config.toml.\n{output}",
            )
        raise failure_of(what, result)


class MissingInstaller(CallFailure):
    """The package manager is not on PATH."""


@dataclass(frozen=True)
class Install:
    """An install that a commit needs."""

    # What the install depends on. Another commit with the same needs gets no new install.
    purpose: object
    run: Callable[[Installer], Awaitable[None]] = field(compare=False)
    # The commit asks for nothing new. Only the user's own install differs from the lock file.
    is_catching_up: bool = False


def _text(file: Path, top: Path) -> str:
    """A commit can hold a link to any file of the user's."""
    if real(file).is_relative_to(top) and file.is_file():
        return file.read_text("utf-8-sig", "replace")
    return ""
