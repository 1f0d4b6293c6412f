import itertools
import re

import pytest

from tests.saved_workflows.scripted import FAILS, answer, by_prompt, verdict
from tests.support.repository import git, write_files

pytestmark = pytest.mark.anyio


def review(*findings):
    keys = ("line", "severity", "title")
    rest = {"file": "./a.py", "detail": "It breaks.", "fix": "Mend it."}
    return {"couldRead": True, "findings": [dict(zip(keys, each, strict=True)) | rest for each in findings]}


def commit(project, files):
    write_files(project, files)
    git(project, "add", "--all")
    git(project, "commit", "--quiet", "--message", "Change")


@pytest.fixture
def edited(project):
    write_files(project, {"a.py": "def half(n):\n    log(n)\n    return n / 0\n"})


async def test_duplicates_are_merged_and_what_stands_is_ranked(run, edited):
    answers = {
        "angle is logic": review((3, "high", "Division by zero in half"), (2, "low", "log is not defined")),
        "angle is failures": review((2, "critical", "half raises on division by zero")),
        "angle is security": review((3, "medium", "Timing leak")),
        "angle is callers": review(),
        "Timing leak": verdict("refuted"),
        "refute": verdict("confirmed"),
    }
    done = await run("code-review", None, by_prompt(answers))
    assert (done.status, done.result["complete"]) == ("completed", True)
    assert [(f["file"], f["severity"], f["angles"], f["verdict"]) for f in done.result["findings"]] == [
        ("a.py", "critical", ["failures", "logic"], "confirmed"),
        ("a.py", "low", ["logic"], "confirmed"),
    ]
    assert [finding["title"] for finding in done.result["refuted"]] == ["Timing leak"]
    assert len(done.prompts) == 4 + 3
    assert "\n3\t+    return n / 0\n" in done.prompts[0]


@pytest.mark.parametrize(
    ("votes", "expected"),
    [
        ([FAILS, FAILS, verdict("refuted")], "unverified"),
        ([FAILS, verdict("confirmed"), verdict("confirmed")], "confirmed"),
        ([verdict("uncertain"), verdict("confirmed"), verdict("refuted")], "uncertain"),
    ],
)
async def test_a_failed_verifier_never_helps_to_refute(run, edited, votes, expected):
    reviewers = by_prompt({"angle is logic": review((3, "high", "Division by zero")), "angle is": review()})
    turn = itertools.count()

    def respond(request):
        return answer(votes[next(turn)]) if "Try to refute" in request.first_prompt else reviewers(request)

    done = await run("code-review", {"effort": "high"}, respond)
    assert [finding["verdict"] for finding in done.result["findings"]] == [expected]
    assert done.result["complete"] == (expected != "unverified")


async def test_failed_reviewers_do_not_read_as_a_clean_review(run, edited):
    done = await run("code-review", {"effort": "low"}, by_prompt({"": FAILS}))
    assert done.status == "completed_with_errors"
    assert done.result["summary"].startswith("Incomplete. Every reviewer failed")
    assert done.result["notCovered"][0] == "The logic review of a.py: its agent failed."
    assert done.result["reviewed"] == []


@pytest.mark.parametrize(
    ("args", "reviewed"),
    [
        ({}, ["a.py", "new.py"]),
        ({"base": "main", "paths": ["one.py", "a.py"]}, ["a.py", "one.py"]),
        ({"target": "main"}, ["a.py", "one.py", "two é.py", "new.py"]),
        ({"target": "it's$(x)"}, ["one.py", "two é.py"]),
        ({"target": "HEAD"}, ["two é.py"]),
        ({"target": "HEAD~2"}, ["README.md", "a.py", "src/b.py"]),
        ({"target": "main..HEAD~1"}, ["one.py"]),
        ({"target": "src"}, ["src/b.py"]),
    ],
)
async def test_the_target_decides_what_is_reviewed(run, project, args, reviewed):
    git(project, "switch", "--quiet", "--create", "it's$(x)")
    commit(project, {"one.py": "1\n"})
    commit(project, {"two é.py": "2\n"})
    write_files(project, {"a.py": "a\rBinary files differ\rdiff --git a/x b/x\n", "new.py": "3\n"})
    done = await run("code-review", {**args, "effort": "low"}, by_prompt({"": review()}))
    assert done.result["reviewed"] == reviewed


async def test_a_clean_tree_means_the_branch_and_an_empty_change_costs_nothing(run, project):
    nothing = await run("code-review", None, by_prompt({}))
    assert nothing.result["summary"] == "There is nothing to review in the changes since main."
    git(project, "switch", "--quiet", "--create", "work")
    git(project, "mv", "a.py", "moved.py")
    commit(project, {"uv.lock": "1\n", "logo.png": "\0\1"})
    done = await run("code-review", {"effort": "low"}, by_prompt({"": review()}))
    assert (done.result["reviewed"], done.result["skipped"]) == (["moved.py"], ["logo.png", "uv.lock"])


@pytest.mark.parametrize("args", ["mian", "main..--output=x", {"base": "--output=x"}])
async def test_an_unknown_target_fails_before_any_agent(run, args):
    done = await run("code-review", args, by_prompt({}))
    assert done.status == "failed"
    assert "git knows no branch" in done.error


async def test_a_long_diff_is_split_and_what_is_past_the_cap_is_named(run, project):
    write_files(project, {"a.py": "".join(f"v{n} = {'x' * 200!r}\n" for n in range(1, 1500))})
    done = await run("code-review", {"effort": "low"}, by_prompt({"": review()}))
    numbered = [pair for prompt in done.prompts for pair in re.findall(r"^(\d+)\t\+v(\d+)", prompt, re.M)]
    assert len(done.prompts) == 4 * 2 and len(numbered) > 2000
    assert all(shown == real for shown, real in numbered)
    assert done.result["notCovered"] == ["More than effort low reviews: a.py. Raise effort or narrow paths."]
