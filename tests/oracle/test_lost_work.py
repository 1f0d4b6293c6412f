"""A resume after the user has thrown work away, and git may have removed its commits."""

import json

import pytest

from tests.oracle.agents import IDLE, OBJECTIONABLE
from tests.oracle.sketches import worktree

pytestmark = [pytest.mark.oracle, pytest.mark.needs("linux", "confinement")]

# A worktree sees the branches as they were when it was opened, so the writer asks the project.
ONCE_A_HAS_LANDED = (
    "for _ in $(seq 600); do git -C ~/../project cat-file -e out:work/a && break; sleep 0.05; done"
)
# The second change ends after the first has landed, so its record tells of a commit that is not its own.
ENDINGS = {
    "rejected": (f"{ONCE_A_HAS_LANDED}; echo b > work/b {OBJECTIONABLE}", "review: true, rounds: 1"),
    "unchanged": (f"{ONCE_A_HAS_LANDED}; {IDLE}", ""),
    "ready": (f"{ONCE_A_HAS_LANDED}; echo b > work/b", "land: false"),
}
OPEN = "await worktree('result', {into: 'out'})\n"
# Whether the branch has the work of a.
LOOKS = {
    "shell": "(await shell('ls work', {worktree: 'result'})).stdout.startsWith('a')",
    "check": "(await check('test -e work/a', {worktree: 'result'})).ok",
    "worktree": "(await worktree('result')).changedFiles.includes('work/a')",
    "git": "(await git(['ls-files', 'work/a'], {worktree: 'result'})).stdout !== ''",
}


def change(name, command=None, more=""):
    prompt = json.dumps(f"Run: {command or f'echo {name} > work/{name}'}")
    return f"change({prompt}, {{name: '{name}', into: 'out', gate, {more}}})"


def together(*changes):
    return f"return await Promise.all([{', '.join(changes)}])"


def statuses(ending):
    return {each["name"]: each["status"] for each in ending.result}


def lose_the_branch(site, loss):
    site.git("branch", "--force", *(["out", "main"] if "reset" in loss else ["--delete", "out"]))
    if "collected" in loss:
        site.collect_garbage()


def lose_the_worktree(site, kept):
    site.git("worktree", "remove", "--force", kept["path"])
    site.git("branch", "--delete", "--force", kept["branch"])
    site.collect_garbage()


@pytest.mark.parametrize("loss", ["deleted", "deleted and collected", "reset and collected"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_changes_land_again_on_a_lost_branch(site, ending, loss):
    script = together(change("b", *ENDINGS[ending]), change("a"))
    first = site.run(script)
    lose_the_branch(site, loss)
    again = site.run(script, resume=first.id)
    assert statuses(again) == statuses(first) == {"a": "landed", "b": ending}
    assert site.work_on("out") == ["a"]
    assert site.holds("out", again.result[1]["commit"])
    assert again.code == first.code


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_deleted_branch_comes_back_without_the_change_that_the_script_has_dropped(site, ending):
    other = change("b", *ENDINGS[ending])
    first = site.run(together(other, change("a")))
    lose_the_branch(site, "deleted")
    again = site.run(together(other, change("c")), resume=first.id)
    assert statuses(again) == {"b": ending, "c": "landed"}
    assert site.work_on("out") == ["c"]
    assert all("work/c" in prompt for prompt in again.prompts)


@pytest.mark.parametrize("loss", ["deleted", "reset"])
@pytest.mark.parametrize("look", LOOKS)
def test_a_resume_does_not_see_work_that_the_branch_has_lost(site, look, loss):
    first = site.run(f"{OPEN}await {change('a')}\nreturn {LOOKS[look]}")
    lose_the_branch(site, loss)
    again = site.run(f"{OPEN}return {LOOKS[look]}", resume=first.id)
    assert (first.result, again.result, again.code) == (True, False, 0)


@pytest.mark.parametrize("loss", ["deleted", "reset"])
def test_an_agent_writes_again_what_the_branch_has_lost(site, loss):
    script = f"{OPEN}await agent('Run: echo a > work/a', {{worktree: 'result'}})\nreturn {LOOKS['shell']}"
    first = site.run(script)
    assert not site.run(script, resume=first.id).prompts
    lose_the_branch(site, loss)
    again = site.run(script, resume=first.id)
    assert (again.result, again.code, site.work_on("out")) == (True, 0, ["a"])


@pytest.mark.parametrize(("command", "work"), [("echo a > work/a", ["a"]), (IDLE, [])])
def test_a_deleted_branch_costs_nothing_if_its_planner_saw_only_the_base(site, command, work):
    planner = "await agent('Run: ls', {worktree: 'result', access: 'read'})\n"
    script = OPEN + planner + together(change("a", command))
    first = site.run(script)
    lose_the_branch(site, "deleted")
    again = site.run(script, resume=first.id)
    assert (statuses(again), again.code, again.prompts) == (statuses(first), 0, [])
    assert site.work_on(site.branches().get("out", "main")) == work


def test_a_change_that_was_cut_off_goes_on_after_its_branch_is_lost(site):
    first = site.run(together(change("a")))
    script = together(change("b"))
    killed = site.run(script, resume=first.id, stop={"how": "kill", "word": "'worktree', 'add'"})
    assert killed.code == -9
    lose_the_branch(site, "deleted and collected")
    assert statuses(site.run(script, resume=killed.id)) == {"b": "landed"}
    assert site.work_on("out") == ["b"]


def test_ready_work_that_is_lost_is_written_again(site):
    script = f"const ready = await {change('b', more='land: false')}\n"
    first = site.run(script + "return ready")
    lose_the_worktree(site, worktree(first, "b"))
    assert statuses(site.run(script + together(change("b")), resume=first.id)) == {"b": "landed"}
    assert site.work_on("out") == ["b"]


def test_a_resume_names_no_rejected_work_that_is_lost(site):
    script = together(change("b", f"echo b > work/b {OBJECTIONABLE}", "review: true, rounds: 1"))
    first = site.run(script)
    lose_the_worktree(site, worktree(first, "b"))
    again = site.run(script, resume=first.id)
    assert statuses(again) == {"b": "rejected"}
    assert again.json["warnings"] == first.json["warnings"]
    assert ["b"] in [site.work_on(each["branch"]) for each in again.json["worktrees"] if not each["gone"]]


def test_a_writer_that_was_cut_off_starts_again_if_the_work_that_it_built_on_is_lost(site):
    first = site.run(together(change("a")))
    script = together(change("b"))
    killed = site.run(script, resume=first.id, stop={"how": "kill", "word": "echo b"})
    assert killed.code == -9
    lose_the_branch(site, "deleted")
    lose_the_worktree(site, worktree(site.command("status", killed.id, "--json"), "b"))
    assert statuses(site.run(script, resume=killed.id)) == {"b": "landed"}
    assert site.work_on("out") == ["b"]
