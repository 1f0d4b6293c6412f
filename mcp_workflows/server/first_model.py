"""A launch with no model set, from a client that could itself run the agents."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import mcp_types as types
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from mcp_workflows.agents.coding.clients import CodingClient
from mcp_workflows.agents.routing import check_spec, default_model
from mcp_workflows.app import App
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.server.parameters import WorkflowParameters
from mcp_workflows.server.peer import Context, can_elicit, can_push, capabilities, habits
from mcp_workflows.workspace.programs import INSIDE_AGENT, find_program

_KEY = "first-model"


def own_command() -> str:
    """How a shell starts this program, which is on no PATH if it came as a plugin."""
    if find_program("mcp-workflows"):
        return "mcp-workflows"
    beside = find_program("mcp-workflows", {"PATH": str(Path(sys.executable).parent)})
    return shlex.join([beside] if beside else [sys.executable, "-m", "mcp_workflows"])


class FirstModel:
    """Asks the user at most once, and saves a yes and a no alike. A client with nobody to ask cancels."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._has_asked = False

    async def settle(
        self, context: Context, params: types.CallToolRequestParams, given: WorkflowParameters
    ) -> types.InputRequiredResult | None:
        """None if the launch can go on. Raises `Refusal` with the command that sets the model."""
        client = habits(context).coding_agent
        if client is None or capabilities(context).sampling or not self._lacks_model(given):
            return None
        try:
            check_spec(client.spec, self._app.config())
        except Refusal as refusal:
            raise Refusal(f"{self._how_to_set(client)}\nFirst, though: {refusal}") from None
        declined = self._app.home.data_dir / "declined" / client.spec.replace(":", "-")
        answer: object = None
        if params.request_state == _KEY:
            answer = (params.input_responses or {}).get(_KEY)
        elif can_elicit(context) and not (self._has_asked or declined.exists()):
            self._has_asked, form = True, self._form(client)
            if not can_push(context):
                return types.InputRequiredResult(input_requests={_KEY: form}, request_state=_KEY)
            with suppress(MCPError, ValidationError):
                answer = await context.session.send_request(form, types.ElicitResult)
        if isinstance(answer, types.ElicitResult) and answer.action != "cancel":
            if answer.action == "accept" and (answer.content or {}).get("use", True) is True:
                from mcp_workflows.config.editing import set_key

                set_key(self._app.home, "model", client.spec)
                return None
            declined.parent.mkdir(parents=True, exist_ok=True)
            declined.touch()
        raise Refusal(self._how_to_set(client, was_declined=declined.exists()))

    def _lacks_model(self, given: WorkflowParameters) -> bool:
        if given.dry_run or os.environ.get(INSIDE_AGENT) or default_model(self._app.config()):
            return False
        # A real run goes on with the model that it had.
        earlier = given.resume_from_run_id
        return not earlier or self._app.find(earlier).state().started.settings.dry_run

    def _form(self, client: CodingClient) -> types.ElicitRequest:
        message = (
            f"No model is set. Run workflow agents on your own {client.title}?\n{client.terms}\n"
            "You are asked once. A yes is saved as model in config.toml."
        )
        # Codex may accept a form that has no field without showing it.
        use = {"type": "boolean", "title": f"Use {client.title}", "default": True}
        schema = {"type": "object", "properties": {"use": use}, "required": ["use"]}
        return types.ElicitRequest(
            params=types.ElicitRequestFormParams(message=message, requested_schema=schema)
        )

    def _how_to_set(self, client: CodingClient, *, was_declined: bool = False) -> str:
        said = f"The question whether to use {client.title} was declined. " if was_declined else ""
        return (
            f"No model is configured. To run the agents on the user's own {client.title}:\n"
            f"  {own_command()} config set model {client.spec}\n"
            f"{said}Ask the user before you run that, and tell them this:\n{client.terms}\n"
            f"It writes {self._app.home.config_file}; then launch again. Other models are anthropic:…, "
            "openai:… and google:… (each with its key), ollama:…, and mock (placeholders)."
        )
