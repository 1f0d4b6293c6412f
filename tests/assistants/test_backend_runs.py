"""A real program as the backend of a whole run, through the server."""

import pytest
import tomlkit

from tests.support.assistants import offline_assistant
from tests.support.client import Place, connect
from tests.support.mcp_server import noted, stdio_entry
from tests.support.model_server import Answer, Call, ModelServer, in_turn
from tests.support.repository import make_repository

pytestmark = [pytest.mark.assistants, pytest.mark.anyio]

SCRIPT = "return await agent('File a ticket with mcp__tracker.', { maxTurns: 2, isolation: 'worktree' })"


@pytest.mark.parametrize(
    ("program", "spec", "prefix"),
    [("codex", "codex:another-model", ""), ("claude", "claude-code:claude-sonnet-4-6", "mcp__confined__")],
)
async def test_it_uses_the_users_server_and_a_resume_goes_on_in_its_session(tmp_path, program, spec, prefix):
    ticket = Call(f"{prefix}mcp__tracker__file_ticket", {"context": "Door"})
    command = Call(f"{prefix}shell", {"command": "echo x >> a.txt"})
    with ModelServer(in_turn(Answer(calls=[ticket]), Answer(calls=[command]), "Filed.")) as model:
        place = Place(tmp_path, **offline_assistant(program, model.url).environment)
        place.environment["MCP_WORKFLOWS_HOME"] = str(place.home)
        place.configure(tomlkit.dumps({"model": spec, "mcp_servers": {"tracker": stdio_entry(place.user)}}))
        make_repository(place.project, {"a.txt": ""})
        async with connect(place, "auto") as assistant:
            first = await assistant.run(SCRIPT, access="write")
            assert "turn_limit" in first
            second = await assistant.run(resume_from_run_id=first.id, access="write")
    assert second.status == "completed", second
    assert "Filed." in second
    assert len(model.requests) == 3
    assert len(model.requests[2].tool_results) == 2
    assert noted(place.user, "tickets") == ["Door"]
    assert (place.project / "a.txt").read_text() == ""
