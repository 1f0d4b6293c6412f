"""Runs one command within a scope. Below `full` access it is confined by the kernel or does not run.

However it ends, by itself, by timeout, by cancellation or with this process, nothing of it lives on.
"""

import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import anyio

from mcp_workflows.domain.access import Access, Denial, Scope
from mcp_workflows.domain.command_result import CommandResult as CommandResult
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.text import well_formed
from mcp_workflows.workspace.access.hosts import AllowedHosts
from mcp_workflows.workspace.access.layers import LinuxLayers, commands_confined, linux_layers
from mcp_workflows.workspace.access.paths import make_scratch, scratch_folders
from mcp_workflows.workspace.access.secrets import secrets_of
from mcp_workflows.workspace.access.watching import Watch
from mcp_workflows.workspace.commands.caches import prepare_caches
from mcp_workflows.workspace.commands.denials import denials_in, network_denials_in, variable_denials_in
from mcp_workflows.workspace.commands.environment import (
    certificate_paths,
    confined_environment,
    full_environment,
)
from mcp_workflows.workspace.commands.grants import CommandGrants, OwnFolders, grants_of, untracked_around
from mcp_workflows.workspace.commands.limits import limits_of
from mcp_workflows.workspace.commands.output import Output
from mcp_workflows.workspace.commands.sessions import CallSession, call_session, session_of
from mcp_workflows.workspace.commands.shells import shell_command
from mcp_workflows.workspace.commands.stores import lend_stores
from mcp_workflows.workspace.commands.supervised import not_started, run_supervised
from mcp_workflows.workspace.git import packed_refs
from sandbox_worker.confinement.command import OVER_LIMIT_CODE, OVER_LIMIT_MARK
from sandbox_worker.confinement.command.order import CommandCeilings, CommandOrder

# As timeout(1) gives it.
TIMEOUT_CODE = 124
MAX_BACKGROUND_COMMANDS = 8
_logger = logging.getLogger(__name__)

BeforeReaching = Callable[[], Awaitable[None]]


async def run_command(
    command: str | Sequence[str],
    scope: Scope,
    *,
    timeout: float | None = None,
    stdin: str | None = None,
    env: Mapping[str, str] | None = None,
    save_over: int | None = None,
    before_reaching: BeforeReaching | None = None,
) -> CommandResult:
    """A string goes to the shell. A non-zero code or a timeout is a result, not an error.

    In a call's session, a stream of more than `save_over` bytes is also saved whole. `before_reaching` is
    awaited before the command first reaches a host.
    """
    async with contextlib.AsyncExitStack() as stack:
        if session_of(scope) is None:
            scope, save_over = await stack.enter_async_context(call_session(scope)), None
        scope = await _with_secrets(scope)
        if scope.access is not Access.READ and (
            labels := secrets_of(scope).labels_in(f"{command} {stdin} {env}")
        ):
            await anyio.to_thread.run_sync(_check_masks, scope, command, labels)
        running = _RunningCommand(command, scope, stdin, env or {}, before_reaching)
        if save_over is not None:
            await running.save_output(save_over, separately=True)
        return await running.run(scope.command_timeout if timeout is None else timeout)


class BackgroundCommand:
    """A command that runs on beside the call's others, until it ends, is stopped, or the call ends."""

    def __init__(
        self, running: "_RunningCommand", number: int, log: Path, denied: Callable[[Denial], None]
    ) -> None:
        self.number = number
        # It takes both streams as they come.
        self.log = log
        self.ended = anyio.Event()
        self._running, self._denied = running, denied
        self._outcome: CommandResult | CallFailure | None = None

    @property
    def violation(self) -> CallFailure | None:
        outcome = self._outcome
        return outcome if isinstance(outcome, CallFailure) and outcome.cause is Cause.PROTECTED else None

    def stop(self) -> None:
        self._running.limit.cancel()

    def output(self) -> str:
        return self._running.outputs[0].text()

    async def result(self) -> CommandResult:
        await self.ended.wait()
        if isinstance(self._outcome, CommandResult):
            return self._outcome
        raise self._outcome or CallFailure(Cause.COMMAND, "The command was ended with its call.")

    async def run(self) -> None:
        try:
            self._outcome = await self._running.run(None)
            for denial in self._outcome.denials:
                self._denied(denial)
        except CallFailure as failure:
            self._outcome = failure
        finally:
            self.ended.set()


async def start_in_background(
    command: str, scope: Scope, denied: Callable[[Denial], None], before_reaching: BeforeReaching
) -> BackgroundCommand:
    """Returns once it runs, or has failed to start."""
    session = session_of(scope)
    if session is None:
        raise CallFailure(Cause.COMMAND, "A command cannot be left in the background here.")
    if sum(not other.ended.is_set() for other in session.background) >= MAX_BACKGROUND_COMMANDS:
        raise CallFailure(
            Cause.COMMAND, f"{MAX_BACKGROUND_COMMANDS} commands are in the background. Stop one."
        )
    running = _RunningCommand(command, await _with_secrets(scope), None, {}, before_reaching)
    log = await running.save_output(0, separately=False)
    started = BackgroundCommand(running, len(session.background) + 1, log, denied)
    session.start(started.run)
    session.background.append(started)
    await running.launched.wait()
    return started


class _RunningCommand:
    """One command, from its order to its result. It is run once, in the session of its scope."""

    def __init__(
        self,
        command: str | Sequence[str],
        scope: Scope,
        stdin: str | None,
        env: Mapping[str, str],
        before_reaching: BeforeReaching | None,
    ) -> None:
        if not isinstance(command, str) and not command:
            raise CallFailure(Cause.COMMAND, "The command is empty.")
        session = session_of(scope)
        assert session
        self._session: CallSession = session
        self._scope, self._before_reaching = scope, before_reaching
        self._text = command if isinstance(command, str) else " ".join(map(str, command))
        program, variables = (
            shell_command(command) if isinstance(command, str) else ([*map(str, command)], {})
        )
        self._order = CommandOrder(
            command=program,
            directory=str(scope.seen_at(scope.directory)),
            environment={**env, **variables},
            stdin=None if stdin is None else well_formed(stdin).encode(),
            background=False,
            limits=None,
            ceilings=CommandCeilings(
                memory_mb=scope.ceilings.memory_mb,
                processes=scope.ceilings.processes,
                scratch_mb=scope.ceilings.scratch_mb,
                folders=[],
            ),
            namespaces=None,
            folder=None,
        )
        self._masks = secrets_of(scope).masks
        self._reached_host = False
        self.outputs = (Output(self._masks), Output(self._masks))
        # Cancelling it ends the command, which still gives a result.
        self.limit = anyio.CancelScope()
        self.launched = anyio.Event()

    async def save_output(self, save_over: int, *, separately: bool) -> Path:
        """Gives the file for standard output."""
        number = self._session.next_number()
        try:
            start = await self._session.made_folder() / "output" / str(number)
            files = [start.with_suffix(suffix) for suffix in ((".out", ".err") if separately else (".log",))]
            if not separately:
                files[0].touch()
        except OSError as error:
            raise not_started(error) from error
        outputs = [Output(self._masks, file, save_over) for file in files]
        self.outputs = (outputs[0], outputs[-1])
        return files[0]

    async def run(self, seconds: float | None) -> CommandResult:
        """With no time limit, it is in the background."""
        self._order["background"] = seconds is None
        try:
            if self._scope.access is Access.FULL:
                return await self._run_unconfined(seconds)
            if self._scope.access is Access.READ:
                return await self._run_confined(seconds)
            return await self._run_watching_protected_files(seconds)
        except OSError as error:
            raise not_started(error) from error
        finally:
            self.launched.set()

    async def _run_unconfined(self, seconds: float | None) -> CommandResult:
        make_scratch(self._scope)
        self._order["environment"] = full_environment(self._scope) | self._order["environment"]
        layers = await anyio.to_thread.run_sync(linux_layers) if self._scope.mounts else LinuxLayers()
        return await self._supervise(seconds, layers)

    async def _run_watching_protected_files(self, seconds: float | None) -> CommandResult:
        watch = await anyio.to_thread.run_sync(Watch, self._scope)
        try:
            result = await self._run_confined(seconds)
        except anyio.get_cancelled_exc_class():
            if complaint := await to_the_end(anyio.to_thread.run_sync(watch.complaint)):
                _logger.warning(complaint)
            raise
        except CallFailure:
            # A command can pretend that it never started.
            await _check_protected(watch)
            raise
        await _check_protected(watch)
        return result

    async def _run_confined(self, seconds: float | None) -> CommandResult:
        scope = self._scope
        layers = await anyio.to_thread.run_sync(_usable_layers, scope)
        private_loopback = bool(layers.namespaces)
        folder = await self._session.furnished_folder(scope)
        untracked = await untracked_around(scope)
        refused: list[Denial] = []
        ports: list[int] = []
        variables: dict[str, str] = {}
        with contextlib.ExitStack() as stack:
            if hosts := scope.granted.allowed_hosts:
                from mcp_workflows.workspace.commands.proxy import Traffic

                proxy, port = self._session.proxy(scope, private_loopback=private_loopback)
                stack.enter_context(proxy.open_for(Traffic(self._reach, refused)))
                variables = proxy.variables(port)
                ports = [] if private_loopback else [port, *AllowedHosts.parse(hosts).machine_ports]
            # These connections pass no proxy, so there is no telling whether one is made.
            if ports[1:] or (scope.grants.allow_loopback and not private_loopback):
                await self._reach()
            grants = await anyio.to_thread.run_sync(
                self._confine, folder, untracked, layers, ports, variables
            )
            stack.callback(packed_refs.clear_finished_picks, scope)
            result = await self._supervise(seconds, layers)
        return await self._explained(result, grants, refused, private_loopback)

    def _confine(
        self,
        folder: Path,
        untracked: dict[Path, set[Path]],
        layers: LinuxLayers,
        ports: list[int],
        variables: dict[str, str],
    ) -> CommandGrants:
        """Puts the limits and the environment in the order."""
        scope = self._scope
        make_scratch(scope)
        variables = variables | prepare_caches(scope, folder / "home")
        lent, for_stores = lend_stores(scope, self._text)
        variables |= for_stores
        self._order["environment"] = (
            confined_environment(scope, folder, variables) | self._order["environment"]
        )
        own_caches = [scope.caches / scope.access] if scope.caches else []
        downloads = [scope.caches / Access.WRITE] if scope.caches else []
        own = OwnFolders(
            readable=(folder / "output", *downloads, *lent, *certificate_paths(scope)),
            writable=(folder / "home", *scratch_folders(scope), *own_caches),
        )
        grants = grants_of(scope, untracked, own, namespaces=bool(layers.namespaces))
        self._order["limits"] = limits_of(scope, grants, layers, ports)
        return grants

    async def _supervise(self, seconds: float | None, layers: LinuxLayers) -> CommandResult:
        scope, order = self._scope, self._order
        if scope.mounts and not layers.namespaces:
            raise not_started("its worktree needs namespaces, which this system does not offer")
        async with self._session.entry(scope, layers.namespaces) as entry:
            order["namespaces"] = entry.order
            order["folder"] = str(self._session.folder) if self._session.folder else None
            order["ceilings"]["folders"] = _written_folders(scope, order["environment"])

            async def started() -> None:
                await entry.started()
                if seconds is not None:
                    self.limit.deadline = anyio.current_time() + seconds
                self.launched.set()

            code = await run_supervised(order, self.outputs, self.limit, entry.descriptors, started)
        timed_out = self.limit.cancelled_caught and seconds is not None
        out, errors = self.outputs
        return CommandResult(
            TIMEOUT_CODE if timed_out else code,
            out.text(),
            "" if errors is out else errors.text(),
            timed_out,
            reached_host=self._reached_host,
            saved=tuple(dict.fromkeys(filter(None, (out.saved, errors.saved)))),
            limit=_limit_named_in(errors.text()) if code == OVER_LIMIT_CODE else None,
            truncated=out.is_cut or errors.is_cut,
        )

    async def _reach(self) -> None:
        self._session.reached_host = True
        if self._before_reaching and not self._reached_host:
            await self._before_reaching()
        self._reached_host = True

    async def _explained(
        self, result: CommandResult, grants: CommandGrants, refused: list[Denial], private_loopback: bool
    ) -> CommandResult:
        scope = self._scope
        # What a successful command prints is its answer, and may merely quote an error.
        has_errors = result.code != 0 or "2>&1" in self._text
        output = f"{result.stderr}\n{result.stdout}" if has_errors else result.stderr
        if scope.command_write_paths and packed_refs.LOCK_NAME in output:
            result = replace(result, stderr=result.stderr + packed_refs.EXPLANATION)
            output = "\n".join(line for line in output.splitlines() if packed_refs.LOCK_NAME not in line)

        def read_denials() -> tuple[Denial, ...]:
            network = refused or network_denials_in(output, self._text, scope, private_loopback)
            unset = os.environ.keys() - self._order["environment"].keys() if result.code else set()
            files = denials_in(output, result.code, scope, grants, self._text)
            return (*network, *files, *variable_denials_in(output, unset, scope))

        return replace(
            result, denials=await anyio.to_thread.run_sync(read_denials) if output else (*refused,)
        )


def _written_folders(scope: Scope, environment: Mapping[str, str]) -> list[str]:
    temporary = environment.get("TMPDIR") or tempfile.gettempdir()
    own = (scope.session and scope.session.folder, scope.scratch, scope.caches)
    return [temporary, *map(str, (*scope.roots, *scope.granted.write_paths, *filter(None, own)))]


def _limit_named_in(errors: str) -> str | None:
    _, mark, rest = errors.rpartition(OVER_LIMIT_MARK)
    return rest.partition("]")[0] if mark else None


def _usable_layers(scope: Scope) -> LinuxLayers:
    if not commands_confined():
        raise CallFailure(
            Cause.COMMAND,
            f'This system cannot confine a command to "{scope.access}" access, so commands run only at '
            '"full". `mcp-workflows doctor` says what is missing.',
        )
    layers = linux_layers()
    wants_network = scope.granted.allowed_hosts or scope.grants.allow_loopback
    if wants_network and layers.landlock_version and not (layers.namespaces or layers.listener):
        raise CallFailure(
            Cause.COMMAND,
            "allowed_hosts and allow_loopback need namespaces or a seccomp listener, and this system offers "
            "neither. Remove those settings, or see what `mcp-workflows doctor` says is missing.",
        )
    return layers


async def _with_secrets(scope: Scope) -> Scope:
    return replace(scope, secrets=await secrets_of(scope).found())


def _check_masks(scope: Scope, command: str | Sequence[str], labels: list[str]) -> None:
    """A script may post a text that quotes a mask, but not hand one to the file that holds the value."""
    for word in re.findall(r"[\w./-]{1,200}", command) if isinstance(command, str) else command:
        if label := secrets_of(scope).label_held_by(scope.directory / word, labels):
            raise CallFailure(
                Cause.COMMAND,
                f"{label} only stands for a secret, and the command could write it over the value in "
                f"{word}. Have the command change that file in place, as sed does.",
            )


async def _check_protected(watch: Watch) -> None:
    if complaint := await anyio.to_thread.run_sync(watch.complaint):
        raise CallFailure(Cause.PROTECTED, complaint)
