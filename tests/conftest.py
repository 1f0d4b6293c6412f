import gc
import os
import sys

import pytest
from hypothesis import settings

from tests import capabilities
from tests.capabilities import SYSTEM_PATH, WINDOWS_VARIABLES

# The SDKs make many objects that stay, and each collection would walk them.
gc.set_threshold(20_000, 5, 5)

pytest.register_assert_rewrite("tests.agents.contract", "tests.support")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

collect_ignore = capabilities.unimportable_files()


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*capabilities): skipped without them; see capabilities.py")


def pytest_collection_modifyitems(items):
    capabilities.skip_what_this_system_cannot(items)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def scrubbed_environment(monkeypatch, tmp_path_factory):
    """No test sees the keys, settings or home folder of whoever runs it."""
    for name in list(os.environ):
        if not name.startswith("PYTEST_") and name not in WINDOWS_VARIABLES:
            monkeypatch.delenv(name)
    user = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("HOME", str(user))
    if sys.platform == "win32":
        monkeypatch.setenv("USERPROFILE", str(user))
        monkeypatch.setenv("APPDATA", str(user / "AppData" / "Roaming"))
        monkeypatch.setenv("LOCALAPPDATA", str(user / "AppData" / "Local"))
    monkeypatch.setenv("MCP_WORKFLOWS_HOME", str(user / "mcp-workflows"))
    monkeypatch.setenv("PATH", SYSTEM_PATH)
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture(autouse=True)
def skipped_on_first_use(monkeypatch):
    capabilities.skip_on_first_use(monkeypatch)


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
