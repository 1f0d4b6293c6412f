import pytest

from tests.support.mcp_server import stdio_entry
from tests.support.model_server import Answer, Call, ModelServer
from tests.support.repository import make_repository
from tests.temporal.cluster import Cluster


def obey(request):
    """Runs a prompt's line that starts with `$ ` as a command, and answers with the output."""
    line = next((line for line in request.last_prompt.splitlines() if line.startswith("$ ")), None)
    if line is None:
        return f"Heard: {' | '.join(request.user_texts)}"
    return (
        request.tool_results[-1]
        if request.after_tool
        else Answer(calls=[Call("shell", {"command": line[2:]})])
    )


@pytest.fixture(scope="session")
def shared_server():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, shared_server):
    with Cluster(tmp_path_factory.mktemp("cluster").resolve(), shared_server) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def steady(cluster):
    """The worker on the queue `main`, which outlives the tests."""
    entry = stdio_entry(cluster.folder)
    config = (
        f"allow_web = false\n[mcp_servers.team]\ncommand = {entry['command']!r}\nargs = {entry['args']!r}"
    )
    return cluster.worker("steady", "main", 4, config).wait_for("serves")


@pytest.fixture
def server(shared_server):
    shared_server.wait_for(lambda _: shared_server.in_flight == 0)
    shared_server.requests.clear()
    shared_server.respond = obey
    return shared_server


@pytest.fixture
def remote(workflows, cluster, steady, server):
    """Runs whose owner has no key, in a repository."""
    make_repository(workflows.project, {"a.txt": "one\n", "b.txt": "two\n", ".gitignore": "*.env\n"})
    workflows.configure(cluster.config("main"))
    return workflows
