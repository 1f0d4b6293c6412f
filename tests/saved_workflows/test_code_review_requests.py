"""Which pull request a target means, and where its commits come from."""

import itertools

import pytest

from tests.saved_workflows.scripted import by_prompt, commit, review
from tests.support.repository import git

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

ADDRESS = "https://forge.example/team/halves"


@pytest.fixture
def tip(project):
    """A commit beside main that no ref names yet."""
    git(project, "switch", "--quiet", "--detach")
    made = commit(project, {"asked.py": "1\n"})
    git(project, "switch", "--quiet", "main")
    return made


@pytest.fixture
def reviewed(run):
    async def reviewed(target, **keywords):
        done = await run(
            "code-review", {"target": target, "effort": "low"}, by_prompt({"": review()}), **keywords
        )
        assert done.result or not done.prompts
        return done.result["reviewed"] if done.result else done.error

    return reviewed


@pytest.mark.parametrize(
    ("target", "ref"),
    [
        ("#12", "refs/pull/12/head"),
        (12, "refs/remotes/origin/pr/12"),
        (f"{ADDRESS}/pull/12/files?w=1", "refs/remotes/pull/12/head"),
        (f"{ADDRESS}/-/merge_requests/12", "refs/merge-requests/12/head"),
    ],
)
async def test_a_ref_at_hand_is_reviewed(reviewed, project, tip, target, ref):
    git(project, "remote", "add", "origin", "git@forge.example:Team/halves.git")
    git(project, "update-ref", ref, tip)
    assert await reviewed(target) == ["asked.py"]


async def test_digits_never_mean_the_start_of_a_hash(run, reviewed, project, tip):
    made = (commit(project, {"old.py": f"{n}\n"}) for n in itertools.count())
    digits = next(each[:4] for each in made if each[:4].isdigit() and each[0] != "0")
    done = await run("code-review", digits, by_prompt({}))
    assert done.status == "failed"
    assert f"\ngit fetch origin +refs/pull/{digits}/head:refs/pull/{digits}/head\n" in done.error
    commit(project, {f"{digits}/notes.py": "1\n"})
    assert await reviewed(digits) == [f"{digits}/notes.py"]
    git(project, "branch", digits, tip)
    assert await reviewed(digits) == ["asked.py"]


async def test_another_repositorys_request_of_that_number_is_not_this_one(reviewed, project, tip):
    git(project, "remote", "add", "origin", f"{ADDRESS}.git")
    git(project, "update-ref", "refs/pull/12/head", tip)
    own_ref = "refs/pull/forge-example/other/halves/12/head"
    error = await reviewed("https://forge.example/other/halves/pull/12")
    assert f"git fetch https://forge.example/other/halves +refs/pull/12/head:{own_ref}" in error
    git(project, "update-ref", own_ref, tip)
    assert await reviewed("https://forge.example/other/halves/pull/12") == ["asked.py"]


@pytest.mark.needs("bash", "confinement")
async def test_a_run_that_may_fetch_reviews_the_latest_push(reviewed, project, tip):
    (project / ".git/info/exclude").write_text("server.git\n", encoding="utf-8")
    git(project, "init", "--quiet", "--bare", "server.git")
    git(project, "remote", "add", "origin", "./server.git")
    git(project, "push", "--quiet", "origin", f"{tip}:refs/pull/12/head")
    assert "git fetch origin +refs/pull/12/head" in await reviewed("#12")
    assert await reviewed("#12", access="write") == ["asked.py"]
    git(project, "switch", "--quiet", "--detach", tip)
    git(project, "push", "--quiet", "origin", f"{commit(project, {'more.py': '2'})}:refs/pull/12/head")
    assert await reviewed("#12", access="write") == ["asked.py", "more.py"]
    assert "couldn't find remote ref" in await reviewed("#13", access="write")


async def test_a_trial_merge_tells_the_base_and_a_merged_request_is_no_clean_review(reviewed, project, tip):
    commit(project, {"later.py": "1\n"})
    git(project, "merge", "--quiet", "--no-edit", tip)
    git(project, "update-ref", "refs/remotes/pull/12/merge", "HEAD")
    assert await reviewed("#12") == ["asked.py"]
    git(project, "update-ref", "refs/pull/12/head", tip)
    assert "already part of main" in await reviewed("#12")
