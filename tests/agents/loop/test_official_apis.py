"""The makers' own APIs, whose streams reach the SDKs unmended. A loopback server counts as an imitation."""

import pytest

from mcp_workflows.agents.models.api import Endpoint
from tests.support.model_server import Answer, Call, ModelServer, in_turn


@pytest.mark.anyio
@pytest.mark.parametrize("api", ["anthropic", "openai", "openai-chat", "google", "openrouter"])
async def test_an_agent_reads_survives_a_broken_stream_and_answers(workflows, monkeypatch, api):
    monkeypatch.setattr(Endpoint, "is_official", True)
    (workflows.project / "a.txt").write_text("the contents")
    read = Answer(calls=[Call("read", {"path": "a.txt"})])
    with ModelServer(in_turn(read, Answer("Half of it", breaks="end"), Answer(value={"n": 1}))) as server:
        workflows.use(server, api)
        outcome = await workflows.run("return await agent('a', {schema: {type: 'object', required: ['n']}})")
    assert (outcome.status, outcome.result, len(server.requests)) == ("completed", {"n": 1}, 3)
    assert "the contents" in server.requests[2].tool_results[0]
    assert server.requests[2].assistant_texts == []
