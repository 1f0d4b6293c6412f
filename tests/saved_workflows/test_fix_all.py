"""`fix-all` on small projects. tests/jobs has it on real libraries."""

import re
import sys

import pytest

from tests.saved_workflows.scripted import APPROVED, account, branches, commit, crew, is_review
from tests.support.repository import git

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "confinement")]

# It prints mypy's line for each line of a module that holds BAD.
LINT = r"""! grep -n 'BAD$' *.py | sed -E 's/^([^:]*:[0-9]+):(.*)/\1: error: \2  [misc]/' | grep ."""
STUB = "def {}():\n    raise NotImplementedError\n"
TEST = """import unittest, outer
class Test(unittest.TestCase):
    def test_one(self): assert outer.outer() == 1
    def test_again(self): assert outer.outer() > 0
"""
BODIES = {
    "outer": "import inner\ndef outer():\n    return inner.inner()\n",
    "inner": "def inner():\n    return 1\n",
}


def file_of(request):
    return re.search(r"^- (\w+\.py):", request.first_prompt, re.MULTILINE)[1]


def writers(done):
    return [each for each in done.requests if not is_review(each) and not each.after_tool]


def mend(request):
    return {file_of(request): "fine\n"}


async def test_a_changed_cause_lands_and_what_it_uncovers_is_taken_up(run, project, workflows):
    commit(project, {f"{name}.py": STUB.format(name) for name in BODIES} | {"test_it.py": TEST})

    def write(request):
        name = file_of(request)
        cheat = {"test_it.py": TEST.replace("== 1", "or 1")}
        return {name: BODIES[name[:-3]], "test_it.py": TEST} | (cheat if len(request.user_texts) == 1 else {})

    args = {"check": f"{sys._base_executable} -B -m unittest", "into": "green"}
    done = await run("fix-all", args, crew(write), access="write")
    assert done.status == "completed"
    assert done.result["before"] == {"failing": 2, "passed": 0, "skipped": 0}
    assert done.result["after"] == {"failing": 0, "passed": 2, "skipped": 0}
    assert done.result["commit"] == git(project, "rev-parse", "green")
    assert git(project, "log", "--format=", "--name-only", "main..green").split() == ["inner.py", "outer.py"]
    assert "changes protected files:\ntest_it.py" in writers(done)[1].last_prompt
    assert list(workflows.app.home.worktrees.glob("*/*")) == []

    again = await run("fix-all", args, crew(None), access="write", resume=done.id)
    assert again.result == done.result


@pytest.mark.jobs
async def test_a_cause_that_resists_goes_deep_once_and_the_same_launch_goes_on(run, project, workflows):
    workflows.configure('[tiers]\ndeep = "openai-chat:strong"\n')
    commit(project, {"easy.py": "BAD\n", "hard.py": "BAD\n"})
    args = {"check": LINT, "into": "green"}

    def write(request):
        return mend(request) if file_of(request) == "easy.py" else account("gave_up", "It needs a licence.")

    done = await run("fix-all", args, crew(write), access="write")
    assert done.status == "completed_with_errors"
    hard = [each for each in writers(done) if file_of(each) == "hard.py"]
    assert [each.model == "strong" for each in hard] == [False, True]
    assert "It needs a licence." in hard[1].first_prompt
    [left] = done.result["left"]
    assert left["cause"] == "misc in hard.py"
    assert "It needs a licence." in left["learned"]
    assert branches(project) == ["green", "main"]

    again = await run("fix-all", args, crew(mend), access="write")
    assert again.status == "completed"
    assert [file_of(each) for each in writers(again)] == ["hard.py"]


@pytest.mark.jobs
async def test_work_that_moves_nothing_does_not_land(run, project):
    commit(project, {"one.py": "BAD\n"})
    done = await run("fix-all", {"check": LINT}, crew(lambda _: {"notes.txt": "Busy.\n"}), access="write")
    assert done.result["branch"] is None
    assert not any(map(is_review, done.requests))
    assert "FAILED mypy: one.py" in done.prompts[-1]


@pytest.mark.jobs
async def test_a_branch_that_the_user_has_merged_goes_on_from_their_newer_work(run, project):
    commit(project, {"one.py": "BAD\n"})
    await run("fix-all", {"check": LINT, "into": "green"}, crew(mend), access="write")
    git(project, "merge", "--quiet", "green")
    newer = commit(project, {"two.py": "BAD\n"})
    done = await run("fix-all", {"check": LINT, "into": "green"}, crew(mend), access="write")
    assert done.result["before"]["failing"] == 1
    assert git(project, "rev-parse", "green^") == newer


async def test_what_is_silenced_is_shown_to_the_reviewer_and_counted(run, project):
    commit(project, {"one.py": "import a\nBAD\n"})
    silence = crew(lambda _: {"one.py": "import a\nBAD  # type: ignore\n"}, lambda _: APPROVED)
    done = await run("fix-all", {"check": LINT}, silence, access="write")
    assert "It silences diagnostics" in done.prompts[-1]
    assert done.result["silenced"] == [{"file": "one.py", "line": 2, "text": "BAD # type: ignore"}]
    assert "1 line now silences a diagnostic" in done.result["summary"]


@pytest.mark.jobs
async def test_a_spent_budget_gives_a_result_and_a_resume_finishes(run, project):
    commit(project, {f"m{number}.py": "BAD\n" for number in range(2)})
    args = {"check": LINT, "into": "green"}
    done = await run("fix-all", args, crew(mend), access="write", budget_tokens=90, concurrency=1)
    assert done.status == "completed_with_errors"
    assert done.result["after"]["failing"] == 1
    assert "The budget was spent" in done.result["summary"]
    again = await run("fix-all", args, crew(mend), access="write", resume=done.id, budget_tokens=9000)
    assert again.status == "completed"
    assert sum(len(each.user_texts) == 1 for each in writers(done) + writers(again)) == 2


async def test_a_dry_run_counts_each_cause_once(run, project):
    commit(project, {"one.py": "BAD\n", "two.py": "BAD\n"})
    done = await run("fix-all", {"check": LINT}, crew(None), access="write", dry_run=True)
    assert done.json["agents"]["total"] == 4
    assert branches(project) == ["main"]


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ({"check": "true", "into": "green"}, "passes already"),
        ({"check": "no-such-program"}, "could not find no-such-program"),
        ({"check": "false", "into": "main"}, "main exists"),
        ({"check": "false", "base": "nowhere"}, "nowhere"),
        ({"check": "false", "setup": "echo No compiler; false"}, "No compiler"),
    ],
)
async def test_nothing_is_spent_or_made_where_there_is_nothing_to_do(run, project, args, said):
    done = await run("fix-all", args, crew(None), access="write")
    assert said in (done.error or done.result["summary"])
    assert done.prompts == []
    assert branches(project) == ["main"]
