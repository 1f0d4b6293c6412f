import sys

import pytest

from tests.saved_workflows.scripted import APPROVED, FAILS, account, answer, by_prompt, commit, is_review
from tests.support.model_server import Answer, Call
from tests.support.repository import git, write_files

pytestmark = pytest.mark.anyio

CHECK = 'echo "answer is $(cat answer.txt)"; grep -qx 42 answer.txt'


def fixer(guesses, review):
    """Writes the next guess in each round."""

    def respond(request):
        if is_review(request):
            return answer(review)
        if request.after_tool:
            return (
                answer(account(said="I changed answer.txt.")) if request.schema else "I changed answer.txt."
            )
        guess = guesses[len(request.user_texts) - 1]
        return Answer(calls=[Call("write", {"path": "answer.txt", "content": f"{guess}\n"})])

    return respond


async def test_the_agent_is_shown_the_failed_check_and_tries_again(run, project):
    done = await run(
        "gated-fix", {"check": CHECK}, fixer([41, 42], {"reason": "", "approve": True}), access="write"
    )
    assert (done.result["status"], done.result["rounds"], done.result["complete"]) == ("fixed", 2, True)
    assert (project / "answer.txt").read_text() == "42\n"
    assert any("answer is 41" in prompt for prompt in done.prompts)
    assert "I changed answer.txt." in done.prompts[-1]
    assert done.status == "completed"
    assert [(each["outcome"], each["output"]) for each in done.result["history"]] == [
        ("the check exited with 1", "answer is 41"),
        ("the check passed", None),
    ]


@pytest.mark.parametrize(
    ("guess", "review", "status"),
    [
        (42, {"reason": "Hard-coded.", "approve": False}, "disputed"),
        (42, FAILS, "unreviewed"),
        (41, FAILS, "not-fixed"),
    ],
)
async def test_only_a_passed_and_reviewed_change_is_fixed(run, guess, review, status):
    done = await run("gated-fix", {"check": CHECK, "rounds": 1}, fixer([guess], review), access="write")
    assert (done.result["status"], done.result["complete"]) == (status, False)


async def test_a_passing_check_does_not_cover_for_a_failed_agent(run):
    args = {"check": "true", "task": "Rename half.", "rounds": 2}
    done = await run("gated-fix", args, by_prompt({"Rename half.": FAILS}), access="write")
    assert (done.status, done.result["status"]) == ("completed_with_errors", "not-fixed")
    assert "the agent did not finish" in done.result["summary"]
    assert len(done.prompts) == 2


async def test_no_agent_is_paid_for_a_check_that_passes_or_cannot_run(run):
    passing = await run("gated-fix", {"check": "true"}, by_prompt({}), access="write")
    assert passing.result["status"] == "already-passing"
    missing = await run("gated-fix", {"check": "no-such-program"}, by_prompt({}), access="write")
    assert missing.status == "failed" and "no-such-program" in missing.error


@pytest.mark.parametrize("worktree", [False, True])
async def test_the_reviewer_sees_the_first_failure_and_only_the_agents_diff(run, project, worktree):
    write_files(project, {"a.py": "# mine\n", "notes.txt": "mine\n"})
    git(project, "add", "a.py")
    args = {"check": CHECK, "worktree": worktree}
    done = await run(
        "gated-fix", args, fixer([41, 42], {"reason": "Sound.", "approve": True}), access="write"
    )
    assert (done.result["status"], done.result["changedFiles"]) == ("fixed", ["answer.txt"])
    assert "answer.txt: No such file" in done.prompts[-1] and "\n+42\n" in done.prompts[-1]
    assert "mine" not in done.prompts[-1]
    untracked = "?? notes.txt" if worktree else "?? answer.txt\n?? notes.txt"
    assert git(project, "status", "--porcelain") == f"M  a.py\n{untracked}"
    if worktree:
        assert git(project, "show", f"{done.result['branch']}:answer.txt") == "42"


@pytest.mark.needs("bash", "confinement")
async def test_it_stops_as_soon_as_only_confinement_fails_the_check(run, project):
    denied = f"touch {sys.prefix}/out-of-reach"
    done = await run("gated-fix", {"check": denied}, by_prompt({}), access="write")
    assert done.status == "failed"
    assert "was not allowed to" in done.error

    both = f"grep -qx 42 answer.txt && {denied}"
    done = await run("gated-fix", {"check": both}, fixer([42], FAILS), access="write")
    assert (done.result["status"], done.result["rounds"]) == ("not-fixed", 1)
    assert "was not allowed to" in done.result["notCovered"][0]


@pytest.mark.parametrize("place", [{}, {"into": "fixed"}])
async def test_an_empty_diff_is_never_fixed(run, place):
    respond = by_prompt({"Review the work": APPROVED, "Rename": account("not_needed")})
    done = await run("gated-fix", {"check": "true", "task": "Rename half.", **place}, respond, access="write")
    assert done.result["status"] == "not-fixed"


async def test_it_works_from_a_base_and_lists_every_failure(run, project):
    base = commit(
        project,
        {"errors": "".join(f"m{n}.py:1: error: Wrong  [misc]\n{'noise ' * 2000}\n" for n in range(3))},
    )
    commit(project, {"later.txt": ""})
    args = {
        "check": "grep -qsx 42 built || ! cat errors",
        "base": base,
        "into": "fixed",
        "setup": "cat answer.txt > built || true",
    }
    done = await run("gated-fix", args, fixer([42], APPROVED), access="write")
    assert (done.result["status"], done.result["branch"]) == ("fixed", "fixed")
    assert git(project, "rev-parse", "fixed^") == base
    assert done.prompts[0].count("mypy: m") == 3
    assert "noise" not in done.prompts[0]


async def test_a_disputed_fix_is_not_offered_and_one_off_the_branch_is_none(run, project):
    args, objection = {"check": CHECK, "worktree": True}, {"reason": "Hard-coded.", "approve": False}
    done = await run("gated-fix", args | {"rounds": 1}, fixer([42], objection), access="write")
    assert done.result["status"] == "disputed" and "to merge:" not in done.report
    commit(project, {".gitignore": "answer.txt\n"})
    done = await run("gated-fix", args, fixer([42] * 3, APPROVED), access="write")
    assert done.result["status"] == "not-fixed"
