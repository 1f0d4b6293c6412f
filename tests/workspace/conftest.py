import pytest

from mcp_workflows.domain.access import Access, Scope
from tests.support.repository import make_repository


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
