import gc

import pytest

from mcp_workflows.app import preloading
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(preloading, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(gc, "freeze", lambda: None)


async def test_preloading_never_contacts_the_provider(workflows):
    with ModelServer() as server:
        workflows.use(server)
        await preloading.preload(workflows.app)
        assert server.connections == 0
        assert (await workflows.run("return await agent('hi')")).result == "Answer to: hi"


@pytest.mark.parametrize("config", ["model = ", 'model = "anthropic:no-key"', 'model = "sampling"'])
async def test_a_setup_that_cannot_be_preloaded_can_be_mended_later(workflows, config):
    workflows.configure(config)
    await preloading.preload(workflows.app)
    workflows.configure('model = "mock"')
    assert (await workflows.run("return await agent('hi')")).status == "completed"
