"""The shell tool. The kernel confines the command; this module words what came of it."""

from dataclasses import replace
from functools import partial

import anyio

from mcp_workflows.agents.tools.tool import PAGE_CHARS, Context, Parameter, Tool
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import head_and_tail, printable
from mcp_workflows.workspace.access.paths import remedy
from mcp_workflows.workspace.commands.running import CommandResult, run_command, start_in_background
from mcp_workflows.workspace.commands.sessions import session_of
from mcp_workflows.workspace.commands.shells import shell_name

# A server that cannot start says so within this time, and the agent need not ask.
_FIRST_OUTPUT_SECONDS = 1
_NARROW_IT = "pipe it through grep, head or sed -n"


async def _check(
    context: Context, command: str = "", timeout: int = 0, background: bool = False, stop: int = 0
) -> None:
    if not command.strip() and not stop:
        raise Refusal("The command is empty.")
    if context.scope.access is not Access.READ and (labels := context.secrets.labels_in(command)):
        raise Refusal(
            f"{labels[0]} only stands for a secret, and the command could write it in place of the value. "
            "Have the command read the value from its file or variable, or use edit."
        )


async def _shell(
    context: Context, command: str = "", timeout: int = 0, background: bool = False, stop: int = 0
) -> str:
    answers = [await _stop(context, stop)] if stop else []
    if command.strip():
        if context.scope.granted.write_paths:
            await context.had_effect("outside")
        answers.append(await (_start(context, command) if background else _run(context, command, timeout)))
    if context.scope.access is not Access.READ:
        context.seen.note("\n".join((command, *answers)))
    return "\n".join(answers)


async def _run(context: Context, command: str, timeout: int) -> str:
    most = context.scope.command_timeout
    seconds = min(timeout, most) if timeout > 0 else most
    result = await run_command(
        command,
        context.scope,
        timeout=seconds,
        save_over=PAGE_CHARS // 2,
        before_reaching=partial(context.had_effect, "outside"),
    )
    for denial in result.denials:
        context.denied(denial)
    return outcome(result, seconds, _NARROW_IT)


async def _start(context: Context, command: str) -> str:
    before_reaching = partial(context.had_effect, "outside")
    started = await start_in_background(command, context.scope, context.denied, before_reaching)
    with anyio.move_on_after(_FIRST_OUTPUT_SECONDS):
        return f"{outcome(await started.result(), 0, _NARROW_IT)}\n[It has ended already.]"
    so_far = head_and_tail(printable(started.output()).rstrip(), PAGE_CHARS // 8)
    note = f"Its output goes to {started.log}. To end it, pass stop={started.number}."
    return f"{so_far}\n[Running in the background. {note}]".lstrip("\n")


async def _stop(context: Context, number: int) -> str:
    session = session_of(context.scope)
    if session is None or not 0 < number <= len(session.background):
        raise Refusal(f"No background command has the number {number}.")
    command = session.background[number - 1]
    how = "had ended" if command.ended.is_set() else "was stopped"
    command.stop()
    result = await command.result()
    shown = result if how == "had ended" else replace(result, code=0)
    return f"{outcome(shown, 0, _NARROW_IT)}\n[Background command {number} {how}.]"


def outcome(result: CommandResult, seconds: float, narrow_it: str) -> str:
    """A command's output and how it ended. `narrow_it` says how to get at output that is cut."""
    stdout, stderr = (printable(stream).rstrip() for stream in (result.stdout, result.stderr))
    # Each stream gets what the other leaves, and at least half, so a flood hides no error message.
    out = head_and_tail(stdout, max(PAGE_CHARS - len(stderr), PAGE_CHARS // 2))
    errors = head_and_tail(stderr, max(PAGE_CHARS - len(stdout), PAGE_CHARS // 2))
    parts = [out, errors and f"[stderr]\n{errors}"]
    if (out, errors) != (stdout, stderr):
        rest = f"read or search {' and '.join(map(str, result.saved))}" if result.saved else narrow_it
        parts.append(f"[The output was cut. To see the rest, {rest}.]")
    parts += (f"[Not allowed in this run: {denial.action}.{remedy(denial)}]" for denial in result.denials)
    if result.timed_out:
        parts.append(f"[Killed after {seconds:g} s.]")
    elif result.code:
        parts.append(f"[Exit code {result.code}]")
    return "\n".join(filter(None, parts)) or "[No output.]"


def shell_tool(scope: Scope) -> Tool:
    return Tool(
        "shell",
        f"Run a command, such as git, with {shell_name()} in the working directory. Each starts afresh, with "
        f"no input.{_limits(scope)}",
        {
            "command": Parameter(str),
            "timeout": Parameter(int, "Seconds"),
            "background": Parameter(bool, "Keep it running, as for a server"),
            "stop": Parameter(int, "A background command to end"),
        },
        _shell,
        effect="command",
        kind="shell",
        check=_check,
        has_deadline=True,
    )


def _limits(scope: Scope) -> str:
    """It names no folder of the run or the call, as requests that start alike share a provider's cache."""
    if scope.access is Access.FULL:
        return " All agents of this run share $WORKFLOW_SCRATCH." if scope.scratch else ""
    granted = scope.granted
    writable = ["the workspace"] if scope.access is Access.WRITE else []
    writable += [*map(str, granted.write_paths), "your $TMPDIR"]
    writable += ["$WORKFLOW_SCRATCH, which all agents of this run share"] if scope.scratch else []
    network = (
        f"can reach only {', '.join(granted.allowed_hosts)}" if granted.allowed_hosts else "has no internet"
    )
    variables = f" It has {', '.join(f'${name}' for name in granted.pass_env)}." if granted.pass_env else ""
    return f" It {network}, and can write only to {', '.join(writable)}.{variables}"
