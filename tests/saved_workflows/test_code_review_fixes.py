"""`fix: true`: confirmed findings go to gated fixers in worktrees, and come back as one branch."""

import pytest

from tests.saved_workflows.scripted import (
    APPROVED,
    account,
    answer,
    by_prompt,
    commit,
    grouping,
    is_review,
    review,
    verdict,
)
from tests.support.model_server import Answer, Call
from tests.support.repository import git, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "confinement"), pytest.mark.slow]

CHECK = "! grep -r broken --include=*.py ."


@pytest.fixture(autouse=True)
def branch(project):
    git(project, "switch", "--quiet", "--create", "work")
    commit(project, {"one.py": "bug\n", "two.py": "bug\n", "three.py": "sound\n"})


def model(writes, approval=APPROVED):
    """Finds a bug in each of three files, of which the third is refuted. A fixer writes what it is given."""
    found = [review((1, "high", name), file=name)["findings"][0] for name in ("one.py", "two.py", "three.py")]
    reviewers = by_prompt(
        {
            "Group the": grouping(),
            "angle is logic": {"couldRead": True, "findings": found},
            "angle is": review(),
            '"title": "three.py"': verdict("refuted"),
            "refute": verdict("confirmed"),
        }
    )

    def respond(request):
        if is_review(request):
            return answer(approval)
        if "Fix these" not in request.first_prompt:
            return reviewers(request)
        own = [name for name in writes if f'"title": "{name}"' in request.first_prompt]
        calls = [Call("write", {"path": name, "content": writes[name]}) for name in own if writes[name]]
        if calls and not request.tool_results:
            return Answer(calls=[*(Call("read", {"path": name}) for name in own), *calls])
        return answer(
            account(said={f"finding{n}": {"note": "Mended.", "fixed": True} for n in range(1, len(own) + 1)})
        )

    return respond


def fixers(done):
    return sorted({call.title for call in done.state.calls if call.role == "writer"})


async def test_the_fixes_are_on_one_branch_and_the_checkout_is_untouched(run, project):
    writes = {"one.py": "mended\n", "two.py": "mended\n"}
    done = await run("code-review", {"fix": True, "check": CHECK}, model(writes), access="write")
    assert (done.status, done.result["complete"]) == ("completed", True)
    branch = done.result["branch"]
    assert git(project, "diff", "--name-only", "work", branch).split() == ["one.py", "two.py"]
    assert git(project, "merge-base", "work", branch) == git(project, "rev-parse", "work")
    assert (git(project, "status", "--porcelain"), git(project, "branch", "--show-current")) == ("", "work")
    assert fixers(done) == ["review-fix-1", "review-fix-2"]
    assert f"### Fixed on `{branch}`" in done.result["report"]


@pytest.mark.parametrize(("second", "why"), [("broken\n", "rejected the work"), (None, "changed nothing")])
async def test_a_fix_that_fails_the_check_or_is_only_claimed_is_left_out(run, project, second, why):
    git(project, "switch", "--quiet", "main")
    args = {"target": "work", "fix": True, "check": CHECK}
    done = await run("code-review", args, model({"one.py": "mended\n", "two.py": second}), access="write")
    assert git(project, "diff", "--name-only", "work", done.result["branch"]) == "one.py"
    assert [fix["fixed"] for fix in done.result["fixes"]] == [True, False]
    [gap] = done.result["notCovered"]
    assert gap.startswith("The finding at two.py:1 is not fixed") and why in gap


async def test_a_fix_that_its_reviewer_rejects_is_not_reported_as_fixed(run):
    respond = model(
        {"one.py": "", "two.py": "mended\n"}, {"reason": "It deletes the test.", "approve": False}
    )
    done = await run("code-review", {"fix": True, "check": CHECK}, respond, access="write")
    assert done.result["branch"] is None
    assert [fix["note"] for fix in done.result["fixes"]] == ["Its reviewer objects: It deletes the test."] * 2


async def test_one_fixer_takes_all_where_it_takes_all_to_pass(run, project):
    write_files(project, {"Makefile": "test:\n\t! grep bug one.py two.py\n"})
    done = await run(
        "code-review", {"fix": True}, model({"one.py": "mended\n", "two.py": "mended\n"}), access="write"
    )
    assert (done.result["complete"], fixers(done)) == (True, ["review-fix-1"])
    assert git(project, "show", f"{done.result['branch']}:two.py") == "mended"


@pytest.mark.parametrize(
    ("args", "access", "said"),
    [
        ({"check": CHECK}, "read", "--access write"),
        ({}, "write", "Pass it as args.check"),
        ({"check": "no-such-program"}, "write", "could not find no-such-program"),
    ],
)
async def test_no_agent_is_paid_where_no_fix_could_follow(run, args, access, said):
    done = await run("code-review", {"fix": True, **args}, by_prompt({}), access=access)
    assert done.status == "failed" and said in done.error


async def test_the_fixes_are_made_on_the_reviewed_code_though_the_user_has_moved_on(run, project):
    respond = model({"one.py": "mended\n", "two.py": "mended\n"})

    def switching(request):
        if "Group the" in request.last_prompt:
            git(project, "switch", "--quiet", "main")
        return respond(request)

    done = await run("code-review", {"fix": True, "check": CHECK}, switching, access="write")
    assert git(project, "diff", "--name-only", "work", done.result["branch"]).split() == ["one.py", "two.py"]


async def test_a_fix_that_was_given_up_is_not_paid_for_again(run):
    respond = model({"one.py": "mended\n", "two.py": "broken\n"})
    first = await run("code-review", {"fix": True, "check": CHECK}, respond, access="write")
    again = await run("code-review", {"fix": True, "check": CHECK}, respond, access="write", resume=first.id)
    assert (again.requests, again.result) == ([], first.result)
