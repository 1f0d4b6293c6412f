"""Commands, gates, access and worktrees, on real repositories."""

import subprocess
import threading
from pathlib import Path

import pytest

from mcp_workflows.domain.steering import Steering
from tests.support.model_server import Answer, Call, in_turn
from tests.support.repository import git, make_repository

pytestmark = pytest.mark.anyio

BROKEN = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
    ".gitignore": "__pycache__/\n",
}
FIX = """
const options = { label: 'fixer', gate: 'python -B -m pytest -q -p no:cacheprovider' }
return await agent('Fix add.', { ...options, isolation: 'worktree' })
  ?? await agent('Try again.', { ...options, resume: 'fixer' })
"""
WRITE_NOTE = Answer(calls=[Call("write", {"path": "note.txt", "content": "work"})])


def edit(old, new):
    return Answer(calls=[Call("edit", {"path": "calc.py", "old_text": old, "new_text": new})])


async def test_a_gate_rejects_the_first_fix_and_the_same_agent_mends_it_in_its_worktree(workflows, model):
    repository = make_repository(workflows.project, BROKEN)
    model.respond = in_turn(edit("a - b", "a * b"), "Fixed.", edit("a * b", "a + b"), "Really fixed.")
    outcome = await workflows.run(FIX, access="write")
    assert (outcome.result, outcome.json["failures"]) == ("Really fixed.", {})
    assert [call.status for call in outcome.state.calls] == ["recovered", "succeeded"]
    assert model.requests[2].first_prompt.startswith("Fix add.")
    assert "assert 6 == 5" in model.requests[2].last_prompt
    assert git(repository, "status", "--porcelain") == ""
    assert (repository / "calc.py").read_text() == BROKEN["calc.py"]
    (worktree,) = outcome.json["worktrees"]
    assert (worktree["base"], worktree["changed_files"]) == (
        git(repository, "rev-parse", "HEAD"),
        ("calc.py",),
    )

    resumed = await workflows.run(resume=outcome.id)
    assert (resumed.result, len(model.requests)) == ("Really fixed.", 4)
    merge = next(line for line in resumed.report.splitlines() if "to merge: " in line)
    subprocess.run(merge.partition("to merge: ")[2], shell=True, check=True, capture_output=True)
    assert "a + b" in (repository / "calc.py").read_text()


async def test_sixteen_unchanged_worktrees_come_and_go(workflows):
    repository = make_repository(workflows.project, BROKEN)
    script = (
        "await parallel(Array.from({length: 16}, (_, i) => () => agent(`${i}`, {isolation: 'worktree'})))"
    )
    outcome = await workflows.run(script, access="write", model="mock")
    assert (outcome.status, outcome.json["worktrees"], len(outcome.state.worktrees)) == ("completed", [], 16)
    assert git(repository, "branch", "--format=%(refname:short)") == "main"


@pytest.mark.parametrize("ending", ["stopped", "interrupted"])
async def test_work_in_a_worktree_outlives_its_run(workflows, model, ending):
    repository = make_repository(workflows.project, BROKEN)
    model.respond = in_turn(WRITE_NOTE, Answer(hold=threading.Event()))
    run = await workflows.start("await agent('a', {isolation: 'worktree'})", access="write")
    await model.until(2)
    await (run.steer(Steering("stop")) if ending == "stopped" else run.interrupt())
    outcome = await workflows.finish(run)
    (worktree,) = outcome.json["worktrees"]
    assert (outcome.status, Path(worktree["path"], "note.txt").read_text()) == (ending, "work")
    if ending == "stopped":
        assert git(repository, "show", f"{worktree['branch']}:note.txt") == "work"
    else:
        assert "not committed" in outcome.report
    model.respond = lambda _: "done"
    (resumed,) = (await workflows.run(resume=outcome.id)).json["worktrees"]
    assert (resumed["path"], resumed["changed_files"]) == (worktree["path"], ("note.txt",))


@pytest.mark.parametrize(("access", "says"), [("read", "needs write access"), ("write", "repository")])
async def test_isolation_fails_loudly_at_read_access_and_outside_a_repository(workflows, model, access, says):
    outcome = await workflows.run("return await agent('a', {isolation: 'worktree'})", access=access)
    assert (outcome.json["failures"], model.requests) == ({"worktree": 1}, [])
    assert says in outcome.state.calls[0].message


async def test_a_commands_exit_code_is_an_answer_and_is_replayed(workflows):
    (workflows.project / "sub").mkdir()
    script = "return await shell('echo ran >> log; basename $PWD; echo oops >&2; exit 3', {cwd: 'sub'})"
    first = await workflows.run(script, access="write", model="mock")
    assert (first.status, first.result) == (
        "completed",
        {"code": 3, "stdout": "sub\n", "stderr": "oops\n", "truncated": False},
    )
    assert (await workflows.run(resume=first.id)).result == first.result
    assert (workflows.project / "sub/log").read_text() == "ran\n"


async def test_a_command_that_times_out_is_a_failure_whose_output_is_kept(workflows):
    outcome = await workflows.run(
        "return await shell('echo so far; sleep 60', {timeoutMs: 1500})", model="mock"
    )
    assert (outcome.json["failures"], outcome.result["stdout"]) == ({"timeout": 1}, "so far\n")
    assert outcome.result["code"] != 0


async def test_denials_are_reported_with_the_setting_that_would_allow_them(workflows, model):
    model.respond = in_turn(WRITE_NOTE, "done")
    outcome = await workflows.run("await agent('a'); await shell('touch note.txt')")
    assert not (workflows.project / "note.txt").exists()
    assert len(outcome.state.denials) == 2
    assert all("write" in denial.setting for denial in outcome.state.denials)
    assert "To allow it" in outcome.report


async def test_a_call_can_narrow_access_and_move_within_the_workspace(workflows, model):
    (workflows.project / "sub").mkdir()
    model.respond = lambda request: "done" if request.after_tool else WRITE_NOTE
    await workflows.run(
        "await agent('a', {access: 'read'}); await agent('b', {workingDir: 'sub'})", access="write"
    )
    assert list(workflows.project.rglob("note.txt")) == [workflows.project / "sub/note.txt"]


@pytest.mark.parametrize(
    ("call", "says"),
    [
        ("agent('a', {access: 'full'})", "can only narrow"),
        ("agent('a', {workingDir: '..'})", "outside the workspace"),
        ("agent('a', {workingDir: 'link'})", "outside the workspace"),
        ("shell('ls', {cwd: '~'})", "home folder"),
        ("shell('ls', {cwd: 'missing'})", "not a folder"),
        ("workflow({scriptPath: 'link/other.js'})", "outside the workspace"),
    ],
)
async def test_a_script_cannot_reach_further_than_its_run(workflows, call, says):
    (workflows.project / "link").symlink_to(workflows.project.parent)
    outcome = await workflows.run(f"await {call}", model="mock")
    assert (outcome.status, outcome.state.calls) == ("failed", [])
    assert says in outcome.error


async def test_a_command_that_plants_a_hook_where_that_cannot_be_prevented_fails_its_call(
    workflows, monkeypatch
):
    monkeypatch.setenv("MCP_WORKFLOWS_NAMESPACES", "0")
    make_repository(workflows.project, BROKEN)
    outcome = await workflows.run(
        "await shell('echo x > .git/hooks/pre-commit')", access="write", model="mock"
    )
    assert (outcome.status, outcome.json["failures"]) == ("failed", {"protected_files": 1})
    assert "pre-commit" in outcome.error
