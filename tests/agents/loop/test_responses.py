"""What the loop notes of a model's response."""

import pytest
from pydantic_ai.messages import ModelResponse, NativeToolCallPart

from mcp_workflows.agents.requests.responses import record
from mcp_workflows.agents.tools.toolbox import still_holds
from mcp_workflows.domain.access import Scope
from tests.agents.contract import RecordingLink


@pytest.mark.anyio
async def test_an_answer_built_on_the_providers_own_search_cannot_be_verified(project):
    link = RecordingLink()
    record(ModelResponse([NativeToolCallPart("web_search", {"query": "news"})]), link)
    assert not await still_holds(Scope(project, (project,), web=True), link.observations)
