from dataclasses import replace

import pytest

from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.workspace.access.layers import NAMESPACES_VARIABLE, namespaces_available
from tests.support.repository import make_repository
from tests.support.trials import Bench


@pytest.fixture
def project(tmp_path):
    """A repository, with a file beside it that is none of its business."""
    (tmp_path / "secret.txt").write_text("top secret")
    files = {"notes.txt": "hello\n", "src/app.py": "x = 1\n", ".gitignore": "*.log\n"}
    return make_repository(tmp_path / "project", files)


@pytest.fixture
def reading(project):
    return Scope(project, (project,), Access.READ)


@pytest.fixture
def writing(project):
    return Scope(project, (project,), Access.WRITE)


@pytest.fixture
def in_run(tmp_path, writing):
    """As a run gives it, with a scratch folder and caches."""
    return replace(writing, scratch=tmp_path / "ours/scratch/one", caches=tmp_path / "ours/caches/project")


@pytest.fixture(params=[True, False], ids=["namespaces", "no namespaces"])
def namespaces(request, monkeypatch, scrubbed_environment):
    """Runs a test in both ways of confining a command."""
    if not request.param:
        monkeypatch.setenv(NAMESPACES_VARIABLE, "0")
    elif not namespaces_available():
        pytest.skip("needs namespaces")
    return request.param


@pytest.fixture
def no_namespaces(monkeypatch, scrubbed_environment):
    monkeypatch.setenv(NAMESPACES_VARIABLE, "0")


@pytest.fixture(params=[pytest.param("mounts", marks=pytest.mark.needs("namespaces")), "copies", "full"])
def way(request, monkeypatch):
    """Runs a test in each way that a worktree can get its dependencies."""
    if request.param == "copies":
        monkeypatch.setenv(NAMESPACES_VARIABLE, "0")
    return request.param


@pytest.fixture
def bench(tmp_path, way):
    return Bench(tmp_path / "ours", way)
