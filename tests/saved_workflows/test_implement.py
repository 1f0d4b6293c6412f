import re

import pytest

from tests.saved_workflows.scripted import account, branches, crew, is_review
from tests.support.repository import git, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "confinement")]

ARGS = {"check": "true", "into": "feature"}
MET = {"parts": [], "met": True}


def part(name, *after):
    return {"id": name, "task": f"Make {name}.", "done": f"{name} is there.", "after": after}


def made(request):
    return re.search(r"Your part:\s+(?:\w+: )?Make (\w+)", request.first_prompt)[1]


def make(request):
    return {made(request): "made\n"}


def writers(done):
    firsts = (each for each in done.requests if not (is_review(each) or each.tool_results))
    return [made(each) for each in firsts if "Your part:" in each.first_prompt]


def landed(project):
    return git(project, "log", "--reverse", "--format=", "--name-only", "main..feature").split()


async def test_a_spec_is_planned_built_in_order_and_its_gaps_are_filled(run, project):
    write_files(project, {"My spec.md": "Everything at once.\n"})
    comparisons = [{"parts": [part("gap")], "met": False}, MET]
    others = {
        "split what it still lacks": {"parts": [part("b", "a"), part("a")]},
        "Compare it with the spec": lambda _: comparisons.pop(0),
    }
    done = await run("implement", {"spec": "My spec.md", **ARGS}, crew(make, others=others), access="write")
    assert done.status == "completed"
    assert landed(project) == ["a", "b", "gap"]
    assert all("Everything at once." in each.first_prompt for each in done.requests)
    assert branches(project) == ["feature", "main"]
    again = await run("implement", {"spec": "My spec.md", **ARGS}, crew(None), access="write", resume=done.id)
    assert again.result == done.result


@pytest.mark.jobs
async def test_a_part_that_fails_is_planned_again_once_and_a_relaunch_does_only_what_is_new(run, project):
    backlog = "- [x] old: Make old\n- [ ] a: Make a (after: old)\n- [ ] b: Make b (after: a)\n"
    (project / "todo.md").write_bytes(backlog.replace("\n", "\r\n").encode("utf-8-sig"))

    def write(request):
        is_stuck = made(request) == "a" and "planned again" not in request.first_prompt
        return account("gave_up", "It needs a tool.") if is_stuck else make(request)

    others = {"It needs a tool.": {"parts": [part("tool"), part("a", "tool")]}}
    done = await run("implement", {"tasks": "todo.md", **ARGS}, crew(write, others=others), access="write")
    assert done.status == "completed"
    assert landed(project) == ["tool", "a", "b"]

    write_files(project, {"todo.md": f"{backlog}- [ ] c: Make c (after: b)\n"})
    again = await run("implement", {"tasks": "todo.md", **ARGS}, crew(make), access="write")
    assert again.status == "completed"
    assert writers(again) == ["c"]


@pytest.mark.jobs
async def test_what_fails_twice_is_left_with_what_needs_it(run):
    respond = crew(lambda _: account("gave_up"), others={"plan each again": {"parts": [part("a")]}})
    done = await run("implement", {"tasks": [part("a"), part("b", "a")], **ARGS}, respond, access="write")
    assert done.status == "completed_with_errors"
    assert [each["status"] for each in done.result["parts"]] == ["rejected", "blocked"]
    assert writers(done) == ["a", "a"]


async def test_no_writer_is_paid_until_the_whole_plan_is_approved(run):
    respond = crew(None, others={"split what": {"parts": [part("a"), part("b", "a")]}})
    args = {"spec": "Update README.md", "approve": True, **ARGS}
    done = await run("implement", args, respond, access="write", attended=False)
    assert done.status == "failed"
    [question] = [call for call in done.state.calls if call.function == "ask"]
    assert (
        "b (after a): Make b.\n\nIt is done when: b is there."
        in done.run.reader.detail(question.record).asked.prompt
    )


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ({}, "either spec or tasks"),
        ({"spec": "docs/sepc.md"}, "docs/sepc.md is no file"),
        ({"spec": "../outside.md"}, "outside"),
        ({"tasks": "a.py"}, "only .json"),
        ({"tasks": [{"title": "Make a."}]}, 'no text under "task"'),
        ({"tasks": [part("a"), part("a")]}, "Two tasks have the id a"),
        ({"tasks": [part("a", "z")]}, "no task has that id"),
        ({"tasks": [part("a", "b"), part("b", "a")]}, "circle: a, b, a"),
    ],
)
async def test_a_bad_backlog_is_refused_before_anything_is_spent(run, project, args, said):
    done = await run("implement", {**args, **ARGS}, crew(None), access="write")
    assert said in done.error
    assert done.prompts == []
    assert branches(project) == ["main"]


async def test_a_script_reads_no_secret(workflows, project):
    write_files(project, {".env": "API_TOKEN=sk-9f8e7d6c5b4a39281706f5e4\n"})
    done = await workflows.run("return [await read('.env'), await read('none')]", model="mock")
    assert done.result[0].startswith("API_TOKEN=")
    assert "9f8e7d6c" not in done.result[0]
    assert done.result[1] is None
