import pytest

from mcp_workflows.domain.access import Access
from tests.support.model_server import ModelServer
from tests.support.repository import make_repository

FILES = {"a.py": "def half(n):\n    return 1 / 0\n", "src/b.py": "import a\n", "README.md": "# Halves\n"}


@pytest.fixture
def project(project):
    return make_repository(project, FILES)


@pytest.fixture
def run(workflows):
    """Runs a built-in workflow against a scripted model. The outcome has each request's latest prompt."""

    async def run(name, args, respond, access="read", api="openai-chat", **keywords):
        with ModelServer(respond) as server:
            workflows.use(server, api)
            done = await workflows.run(name=name, args=args, access=Access(access), **keywords)
        done.requests = server.requests
        done.prompts = [request.last_prompt for request in server.requests]
        return done

    return run
