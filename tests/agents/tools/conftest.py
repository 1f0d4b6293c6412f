import pytest

from mcp_workflows.domain.access import Access, Scope
from tests.agents.tools.agent import Agent


@pytest.fixture
def project(tmp_path):
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    return folder


@pytest.fixture
def new_agent(project):
    def make(access="read", kinds=None, directory=project, **scope):
        return Agent(Scope(directory, (project,), Access(access), **scope), kinds and frozenset(kinds))

    return make


@pytest.fixture
def reader(new_agent):
    return new_agent()


@pytest.fixture
def writer(new_agent):
    return new_agent("write")
