import pytest

from mcp_workflows.agents.remote.backend import RemoteBackend
from mcp_workflows.agents.remote.workers import RemoteWorkers
from mcp_workflows.config.home import Home
from mcp_workflows.config.settings import Temporal
from mcp_workflows.domain.backend import Route
from tests.agents.contract import BackendContract
from tests.temporal.cluster import MODEL

pytestmark = pytest.mark.temporal


class TestRemoteBackend(BackendContract):
    @pytest.fixture
    def server(self, server):
        return server

    @pytest.fixture
    def route(self):
        return Route(MODEL)

    @pytest.fixture
    async def backend(self, cluster, steady, workspace):
        settings = Temporal(**cluster.settings("main"))
        async with RemoteWorkers(settings, workspace, Home.locate(), lambda notice: None) as workers:
            yield RemoteBackend(workers, MODEL)
