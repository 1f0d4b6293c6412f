"""Checks that scripts and commands run and are confined, by running one of each."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import anyio

from mcp_workflows.cli.doctor.diagnosis import Diagnosis, broken, fine, warning
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.script import Language
from mcp_workflows.domain.text import one_line
from mcp_workflows.sandbox.messages import Answer, Requested, Returned, ScriptLimits
from mcp_workflows.sandbox.sandbox import UNCONFINED, Sandbox, SandboxFailure, is_confined
from mcp_workflows.workspace.access.layers import command_layers
from mcp_workflows.workspace.commands.running import run_command

# The layers that keep a script from files, the network or other programs, and how to get them.
_ISOLATION = {
    "linux": (
        ("landlock", "seccomp"),
        "Use Linux 5.13 or later, on x86-64 or Arm64 without emulation, with landlock listed in "
        "/sys/kernel/security/lsm.",
    ),
    "darwin": (("seatbelt",), "Start mcp-workflows outside any other sandbox."),
}
_ELSEWHERE = (("isolation from files and the network",), "Use Linux or macOS; on Windows, use WSL 2.")
_LANGUAGES: tuple[Language, ...] = ("javascript", "python")
# It is a script in both languages.
_SCRIPT = "return await agent('question')"
_REINSTALL = "Reinstall mcp-workflows: uv tool install --reinstall ."
_COMMAND_SECONDS = 60


def check_scripts(config: Config) -> Diagnosis:
    try:
        layers = anyio.run(_run_scripts, config)
    except SandboxFailure as failure:
        return broken("worker", f"A trial script failed. {failure}", _REINSTALL)
    expected, fix = _ISOLATION.get(sys.platform, _ELSEWHERE)
    if not (is_confined(layers) or config.allow_unconfined_scripts):
        return broken("worker", f"Every launch is refused. {UNCONFINED}", fix)
    active = f"Active layers: {', '.join(layers) or 'none'}"
    if missing := [layer for layer in expected if layer not in layers]:
        message = f"{active}. Missing: {', '.join(missing)}."
        return warning("worker", message, f"{fix} Until then, run only scripts that you trust.")
    return fine("worker", active)


async def _run_scripts(config: Config) -> list[str]:
    """Gives the layers under which a script in each language made a call and returned its answer."""
    # The script is our own, so it may run unconfined.
    sandbox = await Sandbox.spawn(config.script_memory_mb, allow_unconfined=True)
    try:
        for script, language in enumerate(_LANGUAGES):
            error = await sandbox.load(script, language, _SCRIPT)
            step = [error] if error else await sandbox.start(script, None, ScriptLimits(1, 1, None))
            if step and isinstance(step[-1], Requested):
                (step,) = await sandbox.deliver([Answer(step[-1].id, "answer")])
            if step != [Returned("returned", script, '"answer"')]:
                raise SandboxFailure(f"In {language}, it gave {one_line(repr(step), 300)}.")
    finally:
        await sandbox.close()
    return sandbox.layers


def check_commands() -> Iterator[Diagnosis]:
    layers = command_layers()
    _, fix = _ISOLATION.get(sys.platform, _ELSEWHERE)
    try:
        with tempfile.TemporaryDirectory() as folder:
            problem = anyio.run(_try_command, Path(folder).resolve(), layers.confined)
    except (CallFailure, OSError) as error:
        problem = f"failed: {error}"
    if problem:
        yield broken(
            "commands", f"A trial command {problem}", f"Check the shell and the temporary folder. {fix}"
        )
    elif layers.confined:
        yield fine("commands", f"Confined at read and write access, by {', '.join(layers.active)}")
    else:
        yield warning(
            "commands", "They cannot be confined here, so they are offered only at full access.", fix
        )
    # Elsewhere, that one warning has said it all.
    for layer in layers.missing if layers.confined or sys.platform == "linux" else ():
        yield warning("commands", f"Missing: {layer.name}. {layer.effect}", layer.remedy)


async def _try_command(folder: Path, confined: bool) -> str | None:
    """What went wrong, if anything did."""
    workspace = folder / "workspace"
    await anyio.Path(workspace).mkdir()
    await anyio.Path(folder, "secret").write_bytes(b"leaked")
    scope = Scope(workspace, (workspace,), Access.WRITE if confined else Access.FULL)
    # Unconfined, the shell may be cmd.exe.
    command = "cat ../secret; echo x >../escaped; echo x >made" if confined else "echo x >made"
    result = await run_command(command, scope, timeout=_COMMAND_SECONDS)
    if result.code or not await anyio.Path(workspace, "made").exists():
        return f"could not write to its workspace (exit code {result.code}). {one_line(result.stderr, 300)}"
    if "leaked" in result.stdout or await anyio.Path(folder, "escaped").exists():
        return "reached a file outside its workspace, so commands are not confined."
    return None
