"""The user's pre-commit hook judges a change as it would judge the user's own commit."""

import pytest

from mcp_workflows.domain.checks import Revision
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.workspace.worktrees.hooks import HookResult, run_pre_commit_hook
from tests.support.repository import git, write_files
from tests.support.trials import commit_beside

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "symlinks", "confinement")]
confined = pytest.mark.parametrize("way", ["copies"], indirect=True)


def add_hook(project, text, place=".git/hooks/pre-commit"):
    write_files(project, {place: f"#!/bin/sh\n{text}\n"})
    (project / place).chmod(0o755)


async def hooked(bench, project):
    revision = Revision(str(project), commit_beside(project, {"new.txt": "TODO\n"}))
    parent = git(project, "rev-parse", "main")
    return revision.commit, await run_pre_commit_hook(
        bench.trials, revision, parent, bench.scope(project), bench.link
    )


@pytest.mark.parametrize("kind", ["plain", "linked", "in the project", "outside"])
async def test_it_sees_the_staged_change(bench, project, kind):
    folder = {"plain": ".git/hooks", "outside": project.parent / "hooks"}.get(kind, "scripts")
    add_hook(project, "git diff --cached --name-status; exit 1", f"{folder}/pre-commit")
    if kind == "linked":
        (project / ".git/hooks/pre-commit").symlink_to("../../scripts/pre-commit")
    elif kind != "plain":
        git(project, "config", "core.hooksPath", folder)
    commit, result = await hooked(bench, project)
    assert result == HookResult(False, "A\tnew.txt", commit)


@confined
async def test_what_it_rewrites_is_committed_and_judged_again(bench, project):
    add_hook(project, "grep -q DONE new.txt || { echo DONE > new.txt; exit 1; }")
    _, result = await hooked(bench, project)
    assert result.passed
    assert git(project, "show", f"{result.commit}:new.txt") == "DONE"


@confined
async def test_without_one_nothing_is_checked_out(bench, project):
    commit, result = await hooked(bench, project)
    assert result == HookResult(True, "", commit)
    assert not bench.parent.exists()


@confined
async def test_one_that_confinement_refuses_gives_no_verdict(bench, project):
    add_hook(project, f"cat {project.parent}/secret.txt")
    with pytest.raises(CallFailure, match="read_paths") as raised:
        await hooked(bench, project)
    assert raised.value.cause is Cause.UNJUDGED
