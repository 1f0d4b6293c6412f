"""Checks that start the real program: a handshake with the server, and one agent call."""

import os
import shlex
import tempfile
from pathlib import Path

import anyio

from mcp_workflows.agents.providers import SAMPLING
from mcp_workflows.agents.routing import default_model, expanded
from mcp_workflows.app import App
from mcp_workflows.cli.clients.entry import ServerEntry, server_command
from mcp_workflows.cli.doctor.diagnosis import Diagnosis, broken, fine, warning
from mcp_workflows.cli.doctor.models import SET_MODEL, overlaid
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Cause, Refusal
from mcp_workflows.domain.launch import Choices, Launch
from mcp_workflows.domain.status import RunStatus
from mcp_workflows.domain.text import one_line
from mcp_workflows.reports.wording import headline, spend
from mcp_workflows.server.handshake import HandshakeFailure, shake_hands

_SCRIPT = """\
export const meta = { name: 'doctor' }
return await agent('Use no tool. Reply with the one word: ready', { timeoutMs: 120000 })
"""
_FIXES: dict[Cause | None, str] = {
    Cause.AUTH: "Set a valid key, or sign in to the coding agent.",
    Cause.QUOTA: "Add credit to the account, or choose another model.",
    **dict.fromkeys((Cause.THROTTLED, Cause.OVERLOADED), "Try again later."),
    **dict.fromkeys(
        (Cause.CONNECTION, Cause.STALLED, Cause.TIMEOUT), "Check the provider's address and your network."
    ),
}


def check_server() -> Diagnosis:
    command = server_command()
    try:
        handshake = anyio.run(shake_hands, command, os.environ)
    except HandshakeFailure as failure:
        fix = f"Run {shlex.join(command)} to see why. To reinstall: uv tool install --reinstall ."
        return broken("server", f"The handshake failed: {failure}", fix)
    return fine("server", f"Speaks MCP {handshake.protocol} and offers {', '.join(handshake.tools)}")


def check_agent(config: Config, entries: list[ServerEntry]) -> Diagnosis:
    """On the default model, else on the first that a client's entry names."""
    candidates = [(default_model(config), {}), *((e.default_model(config), e.environment) for e in entries)]
    for model, variables in candidates:
        if model and expanded(model, config).model != SAMPLING:
            with overlaid(variables):
                return anyio.run(_call_agent, model)
    return warning("agent", "No call was made: there is no model that works without a client.", SET_MODEL)


async def _call_agent(model: str) -> Diagnosis:
    # In an empty folder, so that nothing of the user's project is sent.
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder).resolve()
        launch = Launch(project, script=_SCRIPT, choices=Choices(model), from_user=True, attended=False)
        try:
            async with App() as app:
                run = await app.launch(launch)
                await run.closed()
        except Refusal as refusal:
            return broken("agent", f"No call was made on {model}.", str(refusal))
    state = run.state()
    if state.status is RunStatus.COMPLETED:
        answer = one_line(run.folder.read_result(), 60)
        return fine("agent", f"{model} answered {answer!r} ({spend(state.calls[0].usage)})")
    failed = next((call for call in state.calls if call.cause), None)
    why = f"{failed.cause}: {one_line(failed.message, 600)}" if failed else headline(state)
    fix = _FIXES.get(failed.cause if failed else None, "Check the model's name, or choose another model.")
    return broken("agent", f"{model}: {why}", f"{fix} For details: mcp-workflows status {state.run_id}")
