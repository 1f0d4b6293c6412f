import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# As in the command: the SDKs make many objects that stay, and each collection would walk them.
gc.set_threshold(20_000, 5, 5)

pytest.register_assert_rewrite("tests.agents.contract", "tests.support")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

SYSTEM_PATH = os.pathsep.join([str(Path(sys.executable).parent), "/usr/local/bin", "/usr/bin", "/bin"])


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def scrubbed_environment(monkeypatch, tmp_path_factory):
    """No test sees the keys, settings or home folder of whoever runs it."""
    for name in list(os.environ):
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    user = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("MCP_WORKFLOWS_HOME", str(user / "mcp-workflows"))
    monkeypatch.setenv("PATH", SYSTEM_PATH)
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def project(tmp_path):
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    return folder


@pytest.fixture
async def workflows(project, monkeypatch, scrubbed_environment):
    from tests.support.runs import Workflows

    workflows = Workflows(project, monkeypatch)
    async with workflows.app:
        yield workflows
