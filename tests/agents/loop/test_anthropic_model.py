"""The shortcut in the Anthropic model changes no request."""

import pytest
from pydantic_ai.models.anthropic import AnthropicModel

from mcp_workflows.agents.models.anthropic import lean_model
from tests.support.model_server import Answer, ModelServer


@pytest.mark.anyio
async def test_the_tools_are_sent_as_pydantic_ai_would_send_them(workflows, monkeypatch):
    script = "await agent('a', {schema: {title: 'T', type: 'object', properties: {n: {title: 'N'}}}})"
    with ModelServer(lambda _: Answer(value={"n": 1})) as server:
        workflows.use(server, "anthropic")
        await workflows.run(script, access="write", web=True)
        stock = AnthropicModel.customize_request_parameters
        monkeypatch.setattr(lean_model(), "customize_request_parameters", stock)
        await workflows.run(script, access="write", web=True)
    lean, whole = server.requests
    assert {"edit", "fetch", "final_result"} <= set(lean.tools)
    assert lean.body == whole.body
