"""A program's own tools open the real path, whatever confined commands would find there."""

from dataclasses import replace

import pytest

from mcp_workflows.agents.coding.permissions import effect_of, objection
from mcp_workflows.domain.access import Access, Grants, Mounts, Scope
from mcp_workflows.domain.backend import AgentTask, Route


@pytest.fixture
def task(tmp_path):
    top = tmp_path.resolve()
    mounts = Mounts(top / "tree", top / "project", top / "project/.git", top / "git")
    scope = Scope(top / "tree", (top / "tree",), Access.WRITE, scratch=top / "scratch", mounts=mounts)
    return AgentTask("Go.", Route("claude-code"), replace(scope, grants=Grants(write_paths=(top / "out",))))


@pytest.mark.parametrize("kind", ["read", "edit"])
def test_a_path_that_is_allowed_only_as_commands_see_it_is_refused(task, kind):
    for path in ("/tmp/lighthouse.txt", "$WORKFLOW_SCRATCH/a.txt", str(task.scope.mounts.project / "a.txt")):
        assert objection(task, kind, [path], "use it")
    for path in ("a.txt", str(task.scope.scratch / "a.txt")):
        assert objection(task, kind, [path], "use it") is None


def test_an_edit_beyond_the_workspace_is_an_effect_outside(task):
    effects = [effect_of(task.scope, "edit", paths) for paths in (["a.txt"], ["a.txt", "../out/b.txt"], [])]
    assert effects == ["edit", "outside", "outside"]
