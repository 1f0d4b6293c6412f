"""What may land, and what is said of work that does not."""

import pytest

from tests.oracle.agents import REVIEW
from tests.oracle.site import CHECK, GATE, KEEP_BOTH
from tests.oracle.sketches import REJECT_A, RIVALS, built_on, merge, rejections, worktree, writer

pytestmark = [pytest.mark.oracle, pytest.mark.needs("linux", "confinement")]

UNSAVED = 'echo a > work/a; git rev-parse HEAD > "$(git rev-parse --git-path MERGE_HEAD)"'
RESOLVING = "gate, resolve: true"


@pytest.mark.parametrize("names", [["b"], ["a", "b"], ["c"]], ids="+".join)
def test_work_on_top_of_rejected_work_is_rejected_and_names_it(site, names):
    stack = writer("a") + built_on("a", "b") + built_on("b", "c")
    result = site.run(stack + writer("d") + REJECT_A + merge(*names, "d")).result
    assert result["merged"] == ["d"]
    assert site.work_on("out") == ["d"]
    assert "a" in result["rejected"][-1]["output"].replace(",", " ").replace(".", " ").split()


def test_neither_the_report_nor_the_command_takes_work_on_top_of_rejected_work(site):
    run = site.run(writer("a") + built_on("a", "b") + writer("d") + REJECT_A)
    assert f"merge {worktree(run, 'b')['branch']}" not in site.report(run.id)
    assert site.command("merge", run.id, "--into", "out", "--gate", GATE).code == 3
    assert site.work_on("out") == ["d"]


def test_work_that_mends_a_failed_gate_lands(site):
    mended = writer("a", "echo BROKEN > work/a", "gate") + built_on("a", "b", "echo mended > work/a")
    assert site.run(mended + merge("b")).result["merged"] == ["b"]
    assert site.git("show", "out:work/a") == "mended"


def test_the_reason_of_a_rejection_outlasts_later_looks(site):
    looks = "await worktree('a'); await shell('ls', {worktree: 'a'}); await worktree('a')\n"
    run = site.run(built_on("main", "a") + REJECT_A + looks + merge("a"))
    assert "It is the wrong approach" in run.result["rejected"][0]["output"]


def test_work_that_is_not_saved_is_not_merged_while_a_reader_is_in_its_worktree(site):
    inside, done = site.project.parent / "inside", site.project.parent / "done"
    script = f"""await worktree('a')
        await agent(`Run: {UNSAVED}`, {{worktree: 'a'}})
        const until = file => `timeout 60 sh -c 'until [ -e ${{file}} ]; do sleep 0.05; done'`
        const reader = agent(`Run: touch {inside}; ${{until('{done}')}}`, {{worktree: 'a', access: 'read'}})
        await agent(`Run: ${{until('{inside}')}}`, {{access: 'read'}})
        const result = await merge(['a'], {{into: 'out', gate}})
        await Promise.all([reader, agent('Run: touch {done}', {{access: 'read'}})])
        return result"""
    assert list(rejections(site.run(script).result)) == ["a"]


def test_work_that_is_not_saved_is_not_merged_by_a_replay(site):
    saved = "await worktree('a'); await agent('Run: touch work/first', {worktree: 'a'})\n"
    first = site.run(saved + merge("a"))
    again = site.run(
        f"{saved}await agent(`Run: {UNSAVED}`, {{worktree: 'a'}})\n{merge('a')}", resume=first.id
    )
    assert list(rejections(again.result)) == ["a"]
    assert not worktree(again, "a")["merged"]


@pytest.mark.parametrize("idle", [writer("a", "true"), built_on("main", "a", "true")], ids=["agent", "shell"])
def test_a_writer_that_changed_nothing_is_listed_as_unchanged(site, idle):
    run = site.run(idle + writer("b") + merge("a", "b"))
    assert run.result["merged"] == ["b"]
    assert run.result["unchanged"] == ["a"]
    assert run.code == 0


def test_an_empty_branch_is_not_offered(site):
    run = site.run(writer("a", "true") + merge("a"))
    assert "to merge:" not in site.report(run.id)


def test_a_label_stands_for_all_the_agents_that_share_it(site):
    script = "".join(writer("fix", f"echo {name} > work/{name}") for name in "abc")
    assert site.run(script + merge("fix")).code == 0
    assert site.work_on("out") == ["a", "b", "c"]


def test_one_bad_agent_among_those_that_share_a_label_is_not_hidden(site):
    run = site.run(writer("fix", "echo a > work/a") + writer("fix", "echo BROKEN > work/b") + merge("fix"))
    assert run.code == 3
    assert len(run.result["rejected"]) == 1


@pytest.mark.parametrize("ending", ["", "; git add .; git commit -qm Done"], ids=["left", "committed"])
def test_conflict_markers_of_a_writer_do_not_land(site, ending):
    markers = "printf '%s\\n' '<<<<<<< HEAD' a ======= b '>>>>>>> other' > work/a"
    result = site.run(writer("a", markers + ending) + writer("b") + merge("a", "b")).result
    assert rejections(result) == {"a": "conflict"}
    assert site.work_on("out") == ["b"]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_resolver_may_keep_the_edited_side_of_a_deleted_file(site, order):
    site.resolver = "true"
    script = writer("a", "rm old.txt; touch work/a") + writer("b", "echo edited > old.txt")
    assert site.run(script + merge(*order, options=RESOLVING)).result["merged"] == list(order)
    assert site.git("show", "out:old.txt") == "edited"


@pytest.mark.parametrize(
    "resolver",
    [
        "git checkout HEAD^1 -- shared.txt",
        "git checkout HEAD^2 -- shared.txt",
        f"{KEEP_BOTH}; echo true > check.sh",
        f"{KEEP_BOTH}; rm work/a",
    ],
    ids=["the branch's side", "the incoming side", "the check", "another file"],
)
def test_a_resolution_that_keeps_one_side_or_strays_needs_consent(site, resolver):
    site.resolver, site.approve = resolver, False
    result = site.run(RIVALS + merge("a", "b", options=RESOLVING)).result
    assert rejections(result) == {"b": "conflict"}
    assert site.git("show", "out:shared.txt") == "a"
    assert site.git("show", "out:check.sh") == CHECK.strip()


def test_a_resolution_that_keeps_one_side_lands_with_consent(site):
    site.resolver = "git checkout HEAD^2 -- shared.txt"
    run = site.run(RIVALS + merge("a", "b", options=RESOLVING))
    assert run.result["merged"] == ["a", "b"]
    assert run.prompts[-1].startswith(REVIEW)


def test_a_resolution_that_keeps_both_sides_pays_no_reviewer(site):
    run = site.run(RIVALS + merge("a", "b", options=RESOLVING))
    assert run.code == 0
    assert not any(prompt.startswith(REVIEW) for prompt in run.prompts)


def test_a_merge_without_a_gate_takes_the_one_that_its_writers_share(site):
    script = "".join(writer(name, f"touch clash/{name}", "gate") for name in "ab")
    result = site.run(script + merge("a", "b", options="")).result
    assert rejections(result) == {"b": "gate"}
    assert not result.get("untested")


@pytest.mark.parametrize("gates", [("", ""), ("gate", "gate: 'true'")], ids=["none", "different"])
def test_a_merge_that_no_gate_tested_says_so_wherever_it_is_offered(site, gates):
    script = "".join(writer(name, more=gate) for name, gate in zip("ab", gates, strict=True))
    run = site.run(script + merge("a", "b", options=""))
    assert run.result["untested"] is True
    assert "untested" in site.report(run.id).partition("## Result")[0].lower()
