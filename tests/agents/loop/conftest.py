from dataclasses import replace

import pytest

from mcp_workflows.agents.loop.backend import LoopBackend
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import AgentTask, Route
from tests.agents.contract import RecordingLink
from tests.support.model_server import ModelServer
from tests.support.repository import write_files


class Rig:
    """A backend on a workspace. `link` is that of the latest task."""

    def __init__(self, spec, config, workspace, sampling):
        self.backend = LoopBackend(spec, config, sampling)
        self.task = AgentTask("Describe the lighthouse.", Route(spec), Scope(workspace, (workspace,)))
        self.link = None

    async def run(self, prompt="Describe the lighthouse.", link=None, **changes):
        self.link = link or RecordingLink()
        reply = await self.backend.run(replace(self.task, prompt=prompt, **changes), self.link)
        return reply.text

    async def go_on(self, prompt, **changes):
        return await self.run(prompt, conversation=self.link.conversation, **changes)


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def workspace(tmp_path):
    write_files(tmp_path, {"notes.txt": "The lighthouse is red.\n", "log.txt": "The keeper is Ada.\n"})
    return tmp_path.resolve()


@pytest.fixture
async def rig_for(server, workspace, monkeypatch):
    """`rig_for(api)` points that API at the server. With `spec`, the config must do so."""
    rigs = []

    def make(api="anthropic", model=None, *, spec=None, sampling=None, **config):
        environment = server.environment(api, model)
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        rigs.append(Rig(spec or environment["MCP_WORKFLOWS_MODEL"], Config(**config), workspace, sampling))
        return rigs[-1]

    yield make
    for rig in rigs:
        await rig.backend.close()


@pytest.fixture(params=["anthropic", "openai", "openai-chat", "google"])
def api(request):
    """One API for each wire format."""
    return request.param


@pytest.fixture
def rig(rig_for, api):
    return rig_for(api)
