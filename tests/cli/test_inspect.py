from pathlib import Path

from tests.support.repository import git, make_repository


def test_status_lists_runs_newest_first_and_shows_one_whole(cli, run):
    assert cli("status", "--json").json == []
    assert "no runs yet" in cli("status").out
    older, newer = (run(f"log('said'); return 'é'.repeat({n})", "--json").json for n in (1, 30_000))
    assert [each["run_id"] for each in cli("status", "--json").json] == [newer["run_id"], older["run_id"]]
    assert cli("status", older["run_id"], "--json").json == older
    assert f"status {newer['run_id']} --view result" in cli("status", newer["run_id"]).out
    assert cli("status", newer["run_id"], "--view", "result").out == "é" * 30_000 + "\n"
    assert cli("status", newer["run_id"], "--view", "log").out == "said\n"


def test_stopping_a_run_that_has_ended_changes_nothing(cli, run):
    ended = run("return 1", "--json").json
    assert cli("stop", ended["run_id"], "--json").json == ended
    unknown = cli("stop", "zz")
    assert unknown.code == 2
    assert ended["run_id"] in unknown.err


def test_a_damaged_run_is_listed_and_hides_no_other(cli, run):
    sound, damaged = (run("return 1", "--json").json for _ in range(2))
    Path(damaged["run_dir"], "journal.sqlite").write_text("not a database")
    listed = cli("status").out
    assert f"completed {sound['run_id']}" in listed
    assert f"damaged {damaged['run_id']}" in listed


def test_clean_removes_old_runs_but_none_whose_worktree_is_still_there(cli, run, project):
    make_repository(project, {"a.txt": "a"})
    plain = run("return 1", "--json").json
    script = "await agent('x', {isolation: 'worktree', gate: 'echo work > a.txt'})"
    kept = run(script, "--access", "write", "--json").json
    worktree = Path(kept["worktrees"][0]["path"])
    assert cli("clean").out == "Removed 0 runs.\n"
    assert cli("clean", "--older-than", 0, "--dry-run", "--json").json["removed"] == [plain["run_id"]]
    assert Path(plain["run_dir"]).exists()
    assert f"Removed 1 run.\nKept {kept['run_id']}" in cli("clean", "--older-than", 0).out
    assert not Path(plain["run_dir"]).exists()
    assert (worktree / "a.txt").read_text() == "work\n"
    git(project, "worktree", "remove", "--force", str(worktree))
    assert cli("clean", "--older-than", 0, "--json").json["removed"] == [kept["run_id"]]
