import re

import pytest

from tests.saved_workflows.scripted import branches, commit, crew
from tests.support.model_server import Answer
from tests.support.repository import git

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "confinement")]

ARGS = {"task": "Raise it.", "check": "! grep -x 99 value", "into": "best"}
ANGLES = ("most direct", "different design", "least code")


@pytest.fixture(autouse=True)
def value(project):
    commit(project, {"value": "10\n", "score.sh": "echo Measuring; cat value; echo 7 >&2\n"})


def trying(*rounds, others=None):
    """For each round, the files of each attempt."""

    def write(request):
        attempt = next(number for number, angle in enumerate(ANGLES) if angle in request.first_prompt)
        files = rounds["Earlier attempts" in request.first_prompt][attempt]
        return files if isinstance(files, dict) else {"value": f"{files}\n"}

    return crew(write, others=others)


async def test_the_best_that_passes_lands_and_the_rest_is_discarded(run, project, workflows):
    args = {**ARGS, "score": "sh score.sh"}
    done = await run("best-of", args, trying([20, 99, 30]), access="write")
    assert done.status == "completed"
    assert [each["status"] for each in done.result["attempts"]] == ["discarded", "rejected", "landed"]
    assert (done.result["before"], done.result["after"]) == (10, 30)
    assert git(project, "show", "best:value") == "30"
    assert branches(project) == ["best", "main"]
    assert list(workflows.app.home.worktrees.glob("*/*")) == []
    again = await run("best-of", args, crew(None), access="write", resume=done.id)
    assert again.result == done.result


@pytest.mark.jobs
async def test_it_climbs_only_by_more_than_the_noise_and_protects_the_score(run, project):
    noisy = "f=$WORKFLOW_SCRATCH/runs; echo >> $f; echo $(( $(cat value) + $(wc -l < $f) % 2 * 4 ))\n"
    commit(project, {"score.sh": noisy})
    args = {**ARGS, "score": "sh score.sh", "rounds": 2, "tries": 2}
    cheat = {"score.sh": "echo 1000\n"}
    done = await run("best-of", args, trying([30, cheat], [30, 29]), access="write")
    assert done.status == "completed"
    assert "changes protected files" in done.result["attempts"][1]["reason"]
    assert git(project, "rev-list", "--count", "main..best") == "1"


@pytest.mark.jobs
async def test_without_a_score_judges_compare_the_diffs_also_in_a_resume(run, project):
    def judge(request):
        return {"reason": "Plain.", "best": re.search(r'name="([^"]+)"[^<]*\+12\n', request.last_prompt)[1]}

    args = {**ARGS, "tries": 2}
    cut_off = await run(
        "best-of", args, trying([11, 12], others={"Choose the best": Answer(error="quota")}), access="write"
    )
    assert cut_off.status == "failed"
    done = await run(
        "best-of", args, crew(None, others={"Choose the best": judge}), access="write", resume=cut_off.id
    )
    assert done.status == "completed"
    assert git(project, "show", "best:value") == "12"
    assert branches(project) == ["best", "main"]


@pytest.mark.jobs
async def test_a_winner_that_is_worse_than_the_base_is_no_success(run):
    done = await run("best-of", {**ARGS, "score": "sh score.sh", "tries": 1}, trying([5]), access="write")
    assert done.result["notCovered"] == ["The best attempt scores 5, which is worse than the 10 before it."]


@pytest.mark.parametrize(("score", "said"), [("echo 12 ms", "a number: 12 ms"), ("cat none", "cat: none")])
async def test_a_score_that_cannot_be_read_is_refused_first(run, score, said):
    done = await run("best-of", {**ARGS, "score": score}, crew(None), access="write")
    assert said in done.error
    assert done.prompts == []
