"""What becomes of a merge's branch and a chain's base when the user works between runs."""

from pathlib import Path

import pytest

from tests.oracle.site import GATE
from tests.oracle.sketches import REJECT_A, RIVALS, merge, rejections, worktree, writer

pytestmark = [pytest.mark.oracle, pytest.mark.needs("linux", "confinement")]

THREE = writer("a") + writer("b") + writer("c")
RESOLVED = RIVALS + merge("a", "b", options="gate, resolve: true")


def test_a_conflict_that_was_resolved_by_hand_outlasts_a_resume(site):
    first = site.run(RIVALS + merge("a", "b"))
    site.git("switch", "--quiet", "--detach", "out")
    site.git("merge", "--quiet", "-X", "theirs", "-m", "Merge b: by hand", worktree(first, "b")["branch"])
    site.git("branch", "--force", "out")
    site.git("switch", "--quiet", "main")
    mine = site.branches()["out"]
    again = site.run(RIVALS + writer("c") + merge("a", "b", "c"), resume=first.id)
    assert site.holds("out", mine)
    assert again.result["merged"] == ["a", "b", "c"]


@pytest.mark.parametrize("subject", ["Merge a: my way", "Tidy up"])
def test_a_commit_of_the_user_outlasts_a_resume(site, subject):
    first = site.run(THREE + merge("a"))
    mine = site.commit_on("out", {"mine": ""}, subject)
    site.run(THREE + merge("a", "b"), resume=first.id)
    assert site.holds("out", mine)
    assert site.work_on("out") == ["a", "b"]


def test_the_work_of_another_run_outlasts_a_resume(site):
    first = site.run(THREE + merge("a"))
    other = site.run(writer("other"))
    site.git("switch", "--quiet", "out")
    site.git("merge", "--quiet", "--no-ff", "-m", "Merge other: more", worktree(other, "other")["branch"])
    site.git("switch", "--quiet", "main")
    site.run(THREE + merge("a", "b"), resume=first.id)
    assert site.work_on("out") == ["a", "b", "other"]


def test_what_the_merge_command_landed_outlasts_a_resume(site):
    first = site.run(THREE + merge("a"))
    site.command("merge", first.id, "--into", "out", "--gate", GATE)
    site.run(THREE + merge("a", "b"), resume=first.id)
    assert site.work_on("out") == ["a", "b", "c"]


def test_landed_work_that_an_edited_script_rejects_is_taken_off_the_chains_own_branch(site):
    first = site.run(THREE + merge("a", "b"))
    site.run(THREE + REJECT_A + merge("a", "b"), resume=first.id)
    assert site.work_on("out") == ["b"]


def test_work_that_an_edited_script_drops_stays_under_a_commit_of_the_user_and_is_an_error(site):
    first = site.run(THREE + merge("a", "b"))
    mine = site.commit_on("out", {"mine": ""})
    again = site.run(THREE + merge("b"), resume=first.id)
    assert site.holds("out", mine)
    assert again.code == 3


@pytest.mark.parametrize("names", ["a", "ab"], ids=["the same merge", "another merge"])
def test_a_commit_of_the_user_in_a_worktree_is_part_of_that_work(site, names):
    first = site.run(THREE + merge("a"))
    mine = site.commit_in(Path(worktree(first, "a")["path"]), {"mine": ""})
    assert site.run(THREE + merge(*names), resume=first.id).result["merged"] == list(names)
    assert site.holds("out", mine)


def test_a_commit_of_the_user_in_a_worktree_is_gated(site):
    first = site.run(THREE)
    site.commit_in(Path(worktree(first, "a")["path"]), {"work/mine": "BROKEN"})
    assert rejections(site.run(THREE + merge("a", "b"), resume=first.id).result) == {"a": "gate"}


@pytest.mark.parametrize("loss", ["deleted", "reset", "deleted and collected"])
def test_a_resume_makes_a_lost_branch_again(site, loss):
    first = site.run(RESOLVED)
    site.git("branch", "--force", *(["out", "main"] if loss == "reset" else ["--delete", "out"]))
    if "collected" in loss:
        site.collect_garbage()
    again = site.run(RESOLVED, resume=first.id)
    assert again.result["commit"] == site.branches().get("out")
    assert site.git("show", "out:shared.txt").split() == ["a", "b"]


def test_a_resolved_merge_can_be_added_to_after_garbage_is_collected(site):
    first = site.run(RESOLVED)
    site.collect_garbage()
    again = site.run(RESOLVED.replace("gate,", "gate: gate + ' && true',"), resume=first.id)
    assert again.result["merged"] == ["a", "b"]
    assert site.git("show", "out:shared.txt").split() == ["a", "b"]


SWITCH = "git switch -qc side && touch work/side && git add work && git commit -qm Side"


def test_a_switch_of_branch_between_two_writers_lands_nothing_of_that_branch(site):
    user = f"await agent('Run: cd {site.project} && {SWITCH}', {{access: 'read'}})\n"
    site.run(writer("a") + user + writer("b") + merge("b", "a"))
    assert site.work_on("out") == ["a", "b"]


@pytest.mark.parametrize("switch", [True, False], ids=["on another branch", "on the same"])
def test_a_resume_keeps_the_base_of_its_chain_after_the_user_commits(site, switch):
    first = site.run(writer("a"))
    if switch:
        site.git("switch", "--quiet", "--create", "side")
    site.commit_in(site.project, {"work/side": ""})
    site.run(writer("a") + writer("b") + merge("b", "a"), resume=first.id)
    assert site.work_on("out") == ["a", "b"]
