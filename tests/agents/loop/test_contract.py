import pytest

from mcp_workflows.domain.backend import Route
from tests.agents.contract import BackendContract
from tests.support.model_server import APIS


class TestLoopBackend(BackendContract):
    @pytest.fixture(params=APIS)
    def rig(self, request, rig_for):
        return rig_for(request.param)

    @pytest.fixture
    def workspace(self, tmp_path):
        return tmp_path.resolve()

    @pytest.fixture
    def route(self, rig):
        return Route(rig.task.route.model)

    @pytest.fixture
    def backend(self, rig):
        return rig.backend
