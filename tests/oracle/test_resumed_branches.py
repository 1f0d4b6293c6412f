"""A resume after the user has committed to a branch of the run, or has reset or deleted it."""

import json
from pathlib import Path

import pytest

from tests.oracle.agents import IDLE, OBJECTIONABLE
from tests.oracle.sketches import worktree, writer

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


WRITE_A = "await agent('Run: echo a > work/a', {worktree: 'result'})\n"
WAYS_TO_A = {
    "agent": OPEN + WRITE_A,
    "change": f"{OPEN}await {change('a')}\n",
    "merge": f"{OPEN}{writer('a')}await merge(['a'], {{into: 'out', gate}})\n",
    "own worktree": f"await worktree('result')\n{WRITE_A}",
}


def together(*changes):
    return f"return await Promise.all([{', '.join(changes)}])"


def statuses(ending):
    return {each["name"]: each["status"] for each in ending.result}


def commit_to_the_result(site, run, name):
    result, files = worktree(run, "result"), {f"work/{name}": ""}
    if result["is_target"]:
        site.commit_on("out", files)
    else:
        site.commit_in(Path(result["path"]), files)


def land_a_and_kill_b(site, word):
    first = site.run(together(change("a")))
    script = together(change("b"))
    killed = site.run(script, resume=first.id, stop={"how": "kill", "word": word})
    assert killed.code == -9
    return script, killed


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
    script = f"{OPEN}{WRITE_A}return {LOOKS['shell']}"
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


@pytest.mark.parametrize("between", ["nothing", "a killed resume", "a resume that looks once"])
@pytest.mark.parametrize("way", WAYS_TO_A)
def test_a_resume_looks_at_what_the_user_has_committed(site, way, between):
    looks = {name: look.replace("work/a", "work/0").replace("'a'", "'0'") for name, look in LOOKS.items()}
    script = f"{WAYS_TO_A[way]}return [{', '.join(reversed(looks.values()))}]"
    run = site.run(script)
    assert run.result == [False] * len(LOOKS)
    commit_to_the_result(site, run, "0")
    if between == "a resume that looks once":
        run = site.run(f"{WAYS_TO_A[way]}return {looks['check']}", resume=run.id)
    elif between == "a killed resume":
        run = site.run(script, resume=run.id, stop={"how": "kill", "word": "read-tree"})
        assert run.code == -9
    for _ in range(2):
        run = site.run(script, resume=run.id)
        assert (run.result, run.code, run.prompts) == ([True] * len(LOOKS), 0, [])


@pytest.mark.parametrize("way", WAYS_TO_A)
def test_each_resume_looks_at_the_users_latest_commit_though_an_early_run_was_killed(site, way):
    killing = {"how": "kill", "word": "echo z"}
    run = site.run(WAYS_TO_A[way] + writer("z"), stop=killing)
    assert run.code == -9
    script = f"{WAYS_TO_A[way]}return (await shell('ls work', {{worktree: 'result'}})).stdout.split('\\n')"
    run = site.run(script, resume=run.id)
    for name in ("first", "second"):
        commit_to_the_result(site, run, name)
        run = site.run(script, resume=run.id)
        assert name in run.result
        assert not run.prompts


# What follows a look, and a word of the program at which that is killed before anything has landed.
CUT_OFF = {
    "writer": (writer("z"), "echo z"),
    "change": (f"await {change('z')}\n", "echo z"),
    "merge": (f"{writer('z')}await merge(['z'], {{into: 'out', gate}})\n", "merge-tree"),
}


@pytest.mark.parametrize("work", CUT_OFF)
def test_a_resume_looks_at_what_the_user_has_committed_after_a_kill(site, work):
    lines, word = CUT_OFF[work]
    script = f"{OPEN}{WRITE_A}const passes = (await check('! test -e work/0', {{worktree: 'result'}})).ok\n"
    killed = site.run(script + lines, stop={"how": "kill", "word": word})
    assert killed.code == -9
    commit_to_the_result(site, site.command("status", killed.id, "--json"), "0")
    again = site.run(f"{script}{lines}return passes", resume=killed.id)
    assert again.result is False


@pytest.mark.parametrize("resumes_killed", [0, 1])
@pytest.mark.parametrize("way", ["change", "merge"])
def test_a_landing_that_a_kill_kept_out_of_the_journal_outdates_no_look(site, way, resumes_killed):
    planner = "await agent('Run: ls work', {worktree: 'result', access: 'read'})\n"
    script = f"{OPEN}{planner}const before = {LOOKS['check']}\n{WAYS_TO_A[way].removeprefix(OPEN)}"
    script += "return before"
    run = site.run(script, stop={"how": "kill", "word": "'--no-deref', '-m', 'mcp-workflows'"})
    assert (run.code, site.work_on("out")) == (-9, ["a"])
    for _ in range(resumes_killed):
        run = site.run(script, resume=run.id, stop={"how": "kill", "word": "check-ref-format"})
        assert run.code == -9
    again = site.run(script, resume=run.id)
    assert (again.result, again.code, again.prompts) == (False, 0, [])


@pytest.mark.parametrize("way", WAYS_TO_A)
def test_the_runs_own_commits_outdate_no_look_that_came_before_them(site, way):
    opening, _, work = WAYS_TO_A[way].partition("\n")
    looks = f"[{', '.join(LOOKS.values())}]"
    first = site.run(f"{opening}\nconst before = {looks}\n{work}return [before, {looks}]")
    again = site.command("run", "--resume", first.id, "--json")
    assert again.result == first.result == [[False] * len(LOOKS), [True] * len(LOOKS)]
    assert not again.json["misses"]


def test_a_branch_that_a_change_has_made_can_be_given_a_name(site):
    run = site.run(f"await {change('a')}\n{OPEN}{OPEN}return [{', '.join(LOOKS.values())}]")
    assert (run.result, run.code) == ([True] * len(LOOKS), 0)


def test_a_branch_that_is_deleted_during_the_run_is_a_doubt(site):
    run = site.run(f"await {change('a')}\nawait agent('Run: git branch -D out')")
    assert run.code == 3
    assert "out was deleted during the run" in site.report(run.id)


def test_a_change_that_was_cut_off_goes_on_after_its_branch_is_lost(site):
    script, killed = land_a_and_kill_b(site, "'worktree', 'add'")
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
    script, killed = land_a_and_kill_b(site, "echo b")
    lose_the_branch(site, "deleted")
    lose_the_worktree(site, worktree(site.command("status", killed.id, "--json"), "b"))
    assert statuses(site.run(script, resume=killed.id)) == {"b": "landed"}
    assert site.work_on("out") == ["b"]
