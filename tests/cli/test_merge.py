"""What is done with a run's worktrees afterwards: `merge`, `clean` and the report."""

import time
from pathlib import Path

import pytest

from mcp_workflows.config.home import Home
from tests.support.repository import git, make_repository, write_files

pytestmark = pytest.mark.needs("bash", "confinement")


@pytest.fixture
def writers(run, project):
    """Does a command in a worktree for each name. The one called "failed" then fails a gate."""
    make_repository(project, {"shared": "0\n", ".gitignore": "script.js\n"})

    def start(**commands):
        calls = [
            f"worktree('{name}'); await shell(`{command}`, {{worktree: '{name}'}})"
            for name, command in commands.items()
        ]
        calls += ["agent('Look.', {worktree: 'failed', gate: 'false'})"] * ("failed" in commands)
        done = run("".join(f"await {call}\n" for call in calls), "--access", "write", "--json").json
        return done["run_id"], {worktree["name"]: worktree for worktree in done["worktrees"]}

    return start


def test_merge_lands_what_passed_and_names_the_rest(cli, writers, project):
    run_id, trees = writers(
        a="echo a > shared",
        b="echo b > shared",
        c="touch c",
        d="touch d",
        failed="touch e",
        idle="true",
    )
    done = cli("merge", run_id, "--into", "landed", "--gate", "! ls c d", "--json")
    assert (done.code, done.json["merged"]) == (3, ["a", "c"])
    assert [(one["name"], one["cause"]) for one in done.json["rejected"]] == [
        ("b", "conflict"),
        ("d", "gate"),
    ]
    assert done.json["skipped"] == [{"name": "failed", "reason": "it failed its gate"}]
    assert git(project, "diff", "--name-only", "main", "landed").split() == ["c", "shared"]
    assert (git(project, "status", "--short"), git(project, "branch", "--show-current")) == ("", "main")

    # The user settles the conflict by hand, drops one branch and merges again.
    git(trees["b"]["path"], "merge", "--strategy=ours", "landed")
    git(project, "worktree", "remove", trees["d"]["path"])
    git(project, "branch", "--delete", "--force", trees["d"]["branch"])
    again = cli("merge", "latest", "--into", "landed")
    assert "Merged 3 worktrees into landed: a, b, c. It is untested" in again.out
    assert "Skipped d: its branch is gone." in again.out
    status = cli("status", run_id).out
    assert "Merged: a, b, c" in status and "deleted: d" in status and "to merge:" not in status
    git(project, "switch", "landed")
    assert "landed" in cli("merge", run_id, "--into", "landed").err


def test_a_failure_that_the_baseline_tolerates_is_not_called_a_pass(cli, writers):
    run_id, _ = writers(a="touch a", guarded="touch b")
    gate = "echo 'shared:1:1: error: old [misc]'; echo 'Found 1 error in 1 file (checked 1 source file)'"
    done = cli("merge", run_id, "--into", "out", "--gate", f"{gate}; false", "--baseline", "--protect", "b")
    assert "into out: a. `" in done.out
    assert "still fails there, but only as it did before" in done.out
    assert "Rejected guarded (gate)" in done.out


def test_merge_refuses_what_it_cannot_do(cli, writers, run, project):
    run_id, _ = writers(a="touch a")
    for flags, error in [
        (["--into", "main"], "main exists"),
        (["--into", "x", "--gate", " "], "empty command"),
        (["--into", "x", "--setup", "make"], "give --gate"),
        (["--into", "x", "--base", "nowhere"], "nowhere"),
    ]:
        refused = cli("merge", run_id, *flags)
        assert (refused.code, error in refused.err) == (2, True)
    assert "no work" in cli("merge", run("return 1", "--json").json["run_id"], "--into", "x").err
    git(project, "commit", "--allow-empty", "--message", "Later")
    assert (
        cli("merge", run_id, "--into", "x", "--base", "main", "--setup", "cp a b", "--gate", "ls b").code == 0
    )
    assert git(project, "rev-list", "x..main") == ""


def test_clean_removes_only_work_that_has_landed(cli, writers, project):
    names = ("landed", "edited", "in_use", "waiting")
    _, trees = writers(**{name: f"touch {name}" for name in names}, own="git checkout -b fix/own; touch own")
    git(project, "merge", *(trees[name]["branch"] for name in names[:3]))
    write_files(Path(trees["edited"]["path"]), {"draft": ""})
    git(project, "worktree", "remove", trees["in_use"]["path"])
    git(project, "worktree", "add", "../mine", trees["in_use"]["branch"])
    planned = cli("clean", "--merged", "--dry-run", "--json").json
    assert Path(trees["landed"]["path"]).exists()
    assert cli("clean", "--merged", "--json").json == planned
    assert planned["removed_branches"] == [trees["landed"]["branch"]]
    assert sorted(planned["kept"]) == sorted(trees[name]["branch"] for name in ("edited", "in_use"))
    assert [name for name, tree in trees.items() if Path(tree["path"]).exists()] == [
        "edited",
        "waiting",
        "own",
    ]
    assert len(git(project, "branch", "--list", "mcp-workflows/*").splitlines()) == 4


def test_a_scratch_folder_goes_with_the_last_run_of_its_chain(cli, run, monkeypatch):
    first = run("await shell('touch $WORKFLOW_SCRATCH/note')", "--json").json
    between = time.time()
    second = cli("run", "--resume", first["run_id"], "--json").json
    home = Home.locate()
    write_files(home.caches, {"gone-project/go/a": ""})
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: between + 30 * 86_400)
        assert cli("clean", "--json").json["removed"] == [first["run_id"]]
    assert len(list(home.scratch.glob("*/note"))) == 1 and (home.caches / "gone-project").exists()
    assert cli("clean", "--caches", "--json").json["removed"] == []
    assert list(home.caches.iterdir()) == []
    assert cli("clean", "--older-than", 0, "--json").json["removed"] == [second["run_id"]]
    assert list(home.scratch.iterdir()) == []


def test_what_the_command_rejected_is_not_offered_and_it_can_be_run_again(cli, writers):
    run_id, _ = writers(good="touch good", bad="touch bad")
    command = ("merge", run_id, "--into", "out", "--base", "main", "--gate")
    assert cli(*command, "test ! -e bad").code == 3
    status = cli("status", run_id).out
    assert "failed the gate of the merge" in status and "to merge:" not in status
    assert cli(*command, "test -e bad").code == 0
    assert "Merged: good, bad" in cli("status", run_id).out


def test_work_that_is_built_on_rejected_work_is_skipped_too(cli, run, writers, project):
    script = """await worktree('bad'); await shell('touch bad', {worktree: 'bad'})
        await worktree('top', {base: 'bad'}); await shell('touch top', {worktree: 'top'})
        await worktree('good'); await shell('touch good', {worktree: 'good'})
        await worktree('bad', {reject: 'No.'})"""
    run(script, "--access", "write")
    assert (
        "Skipped top: it holds the work of bad, which was rejected."
        in cli("merge", "latest", "--into", "out").out
    )
    assert git(project, "diff", "--name-only", "main", "out") == "good"


@pytest.mark.parametrize("how", ["squashed", "rebased"])
def test_clean_recognises_a_copy_of_the_work(cli, writers, project, how):
    two_commits = "echo 1 > a; git add a; git commit -qm One; echo 2 >> a"
    _, trees = writers(taken=two_commits, waiting="touch b")
    write_files(project, {"other": ""})
    git(project, "add", "other")
    git(project, "commit", "--message=Other")
    if how == "squashed":
        git(project, "merge", "--squash", trees["taken"]["branch"])
        git(project, "commit", "--message=Take it")
    else:
        git(project, "cherry-pick", f"..{trees['taken']['branch']}")
    write_files(project, {"a": "edited since\n"})
    git(project, "commit", "--all", "--message=Edit it")
    assert cli("clean", "--merged", "--json").json["removed_branches"] == [trees["taken"]["branch"]]


def test_clean_keeps_a_worktree_whose_work_is_only_in_its_reflog(cli, writers):
    _, trees = writers(undone="touch a; git add a; git commit -qm a; git reset -q --hard HEAD^")
    cli("clean", "--merged")
    assert Path(trees["undone"]["path"]).exists()


def test_a_deleted_branch_is_made_again_from_the_base_that_is_named(cli, writers, project):
    run_id, _ = writers(good="touch good")
    git(project, "commit", "--quiet", "--allow-empty", "--message=Later")
    command = ("merge", run_id, "--into", "out", "--base", "main")
    cli(*command)
    git(project, "branch", "--delete", "--force", "out")
    assert cli(*command).code == 0
    assert git(project, "merge-base", "main", "out") == git(project, "rev-parse", "main")
