import pytest

from tests.support.model_server import ModelServer
from tests.support.world import World


@pytest.fixture
def model(workflows):
    with ModelServer() as server:
        workflows.use(server)
        yield server


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch)
