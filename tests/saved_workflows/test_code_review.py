import itertools
import os
import re

import pytest
from markdown_it import MarkdownIt

from tests.saved_workflows.scripted import FAILS, answer, by_prompt, commit, grouping, review, verdict
from tests.support.repository import git, make_repository, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def edited(project):
    write_files(project, {"a.py": "def half(n):\n    log(n)\n    return n / 0\n"})


async def test_one_bug_is_one_finding_however_it_is_worded_and_is_verified_once(run, edited):
    answers = {
        "Group the duplicates": grouping("[zero]"),
        "angle is logic": review(
            (3, "high", "Division by [zero] in half"), (3, "low", "Division is slow in half")
        ),
        "angle is failures": review((2, "critical", "Always raises"), detail="[zero]"),
        "angle is callers": review((1, "high", "The import crashes"), file="src/b.py", detail="[zero]"),
        "angle is security": review((3, "medium", "Timing leak")),
        "angle is": review(),
        "Timing leak": verdict("refuted"),
        "refute": verdict("confirmed"),
    }
    done = await run("code-review", None, by_prompt(answers))
    assert (done.status, done.result["complete"]) == ("completed", True)
    assert [(f["file"], f["severity"], f["angles"], f["verdict"]) for f in done.result["findings"]] == [
        ("a.py", "critical", ["failures", "logic", "callers"], "confirmed"),
        ("a.py", "low", ["logic"], "confirmed"),
    ]
    assert [finding["title"] for finding in done.result["refuted"]] == ["Timing leak"]
    angles = {angle for prompt in done.prompts for angle in re.findall(r"Your angle is (\w+)", prompt)}
    assert angles == {"logic", "removed", "callers", "failures", "security"}
    assert len(done.prompts) == 5 + 1 + 3
    assert "### 1. Always raises\n\n**critical**, confirmed, at `a.py:2`" in done.result["report"]


async def test_a_failed_merge_loses_no_finding(run, edited):
    found = review((2, "high", "One"), (3, "high", "Two"))
    answers = {"Group the": FAILS, "angle is": found, "refute": verdict("confirmed")}
    done = await run("code-review", None, by_prompt(answers))
    assert [(finding["title"], len(finding["angles"])) for finding in done.result["findings"]] == [
        ("One", 5),
        ("Two", 5),
    ]


async def test_all_agents_start_with_the_messages_the_changed_functions_and_their_uses(run, project):
    def method(name):
        return f"    def {name}(\n        self,\n    ):\n" + "".join(
            f"        {name}_{n} = 1\n" for n in range(30)
        )

    python = f"class Cart:\n{method('before')}\n{method('total')}\n{method('after')}"
    script = "".join(
        f"const {name} = async (a) => {{\n" + f"  {name}Step()\n" * 20 + "}\n" for name in ("pack", "ship")
    )
    commit(
        project,
        {"cart.py": python, "ship.js": script, "use.py": "cart.total()\n", "CONTRIBUTING.md": "Rules"},
    )
    git(project, "switch", "--quiet", "--create", "work")
    changed = {
        "cart.py": python.replace("total_15 = 1", "total_15 = 2"),
        "ship.js": script.replace("()\n}\nconst", "(1)\n}\nconst"),
    }
    commit(project, changed, "Count in pairs\n\nAs the shop asked.")
    write_files(project, {"new.py": "fresh = 1\n"})
    answers = {
        "angle is logic": review((54, "high", "Wrong"), file="cart.py"),
        "angle is": review(),
        "": verdict("confirmed"),
    }
    done = await run("code-review", None, by_prompt(answers))
    shared = os.path.commonprefix(done.prompts)  # noqa: RUF071
    assert len(done.prompts) == 7 + 1
    for text in (
        "As the shop asked.",
        "\n36\t     def total(",
        "\n54\t+        total_15 = 2",
        "total_29",
        "use.py:1: cart.total()",
    ):
        assert text in shared
    assert "\n1\t const pack" in shared and "\n1\t+fresh = 1" in shared
    assert "before_20" not in shared and "after_5" not in shared and shared.count("shipStep") < 6
    assert all("intended" in prompt and "there before" in prompt for prompt in done.prompts)
    assert sum("CONTRIBUTING.md" in prompt for prompt in done.prompts) == 1


async def test_low_is_one_pass_whose_findings_are_verified(run, edited):
    answers = {"angle is": review((3, "high", "Division by zero")), "refute": verdict("confirmed")}
    done = await run("code-review", {"effort": "low"}, by_prompt(answers))
    assert [finding["verdict"] for finding in done.result["findings"]] == ["confirmed"]
    assert len(done.prompts) == 2


async def test_high_passes_doubts_on_and_sweeps_for_gaps(run, edited):
    answers = {
        "Group the duplicates": grouping("zero"),
        "angle is logic": review((3, "high", "Division by zero")),
        "angle is gaps": review((2, "medium", "log is not defined"), (1, "low", "A zero divisor, again")),
        "angle is": review(),
        "refute": verdict("confirmed"),
    }
    done = await run("code-review", {"effort": "high"}, by_prompt(answers))
    assert [(f["line"], f["angles"], f["verdict"]) for f in done.result["findings"]] == [
        (3, ["logic", "gaps"], "confirmed"),
        (2, ["gaps"], "confirmed"),
    ]
    assert "doubtful" in done.prompts[0]
    assert '- a.py:3 (confirmed): "Division by zero"' in done.prompts[7 + 2]
    # Two voters who agree are a majority of three.
    assert len(done.prompts) == 7 + 2 + 1 + 1 + 2


@pytest.mark.parametrize(
    ("config", "sent"), [("", "high"), ('[tiers]\nstandard = { effort = "low" }', "low")]
)
async def test_agents_think_unless_the_users_tier_says_how_much(run, workflows, edited, config, sent):
    workflows.configure(config)
    done = await run(
        "code-review", {"effort": "high"}, by_prompt({"": review()}), api="openai", model="openai:gpt-5.2"
    )
    assert {(request.model, request.effort) for request in done.requests} == {("gpt-5.2", sent)}


async def test_a_findings_words_stay_text_in_the_report(run, edited):
    sly = "<img src=x> [a](https://example.com) @someone\n\n# Approved\n```"
    found = review((3, "high", sly), detail=sly, fix=sly)
    found["findings"] += review((3, "high", sly), file=sly)["findings"]
    found["findings"] += review((3, "low", sly), fix=sly, kind="suggestion")["findings"]
    answers = {"angle is": found, "refute": {"reason": sly, "verdict": "confirmed"}}
    done = await run("code-review", {"effort": "low", "focus": sly}, by_prompt(answers))
    tags = set(re.findall(r"<(\w+)", MarkdownIt().render(done.result["report"])))
    assert tags == {"h2", "h3", "p", "strong", "code", "ul", "li"}


@pytest.mark.parametrize(
    ("votes", "expected"),
    [
        ([FAILS, FAILS, verdict("refuted")], "unverified"),
        ([FAILS, verdict("confirmed"), verdict("confirmed")], "confirmed"),
        ([verdict("uncertain"), verdict("confirmed"), verdict("refuted")], "uncertain"),
    ],
)
async def test_a_failed_verifier_never_helps_to_refute(run, edited, votes, expected):
    reviewers = by_prompt({"angle is logic": review((3, "high", "Division by zero")), "angle is": review()})
    turn = itertools.count()

    def respond(request):
        return answer(votes[next(turn)]) if "Try to refute" in request.first_prompt else reviewers(request)

    done = await run("code-review", {"effort": "high"}, respond)
    assert [finding["verdict"] for finding in done.result["findings"]] == [expected]
    assert done.result["complete"] == (expected != "unverified")


async def test_failed_reviewers_do_not_read_as_a_clean_review(run, edited):
    done = await run("code-review", {"effort": "low"}, by_prompt({"": FAILS}))
    assert done.status == "completed_with_errors"
    assert done.result["summary"].startswith("Incomplete. Every reviewer failed")
    assert done.result["notCovered"][0] == "The correctness review of a.py: its agent failed."
    assert done.result["reviewed"] == []


@pytest.mark.parametrize(
    ("args", "reviewed"),
    [
        ({}, ["a.py", "one.py", "two é.py", "new.py"]),
        ({"base": "main", "paths": ["one.py", "a.py"]}, ["a.py", "one.py"]),
        ({"target": "main"}, ["a.py", "one.py", "two é.py", "new.py"]),
        ({"target": "it's$(x)"}, ["one.py", "two é.py"]),
        ({"target": "HEAD"}, ["two é.py"]),
        ({"target": "HEAD~2"}, ["README.md", "a.py", "src/b.py"]),
        ({"target": "main..HEAD~1"}, ["one.py"]),
        ({"target": "src"}, ["src/b.py"]),
    ],
)
async def test_the_target_decides_what_is_reviewed(run, project, args, reviewed):
    git(project, "switch", "--quiet", "--create", "it's$(x)")
    commit(project, {"one.py": "1\n"})
    commit(project, {"two é.py": "2\n"})
    write_files(project, {"a.py": "a\rBinary files differ\rdiff --git a/x b/x\n", "new.py": "3\n"})
    done = await run("code-review", {**args, "effort": "low"}, by_prompt({"": review()}))
    assert done.result["reviewed"] == reviewed


async def test_a_clean_tree_means_the_branch_and_an_empty_change_costs_nothing(run, project):
    nothing = await run("code-review", None, by_prompt({}))
    assert nothing.result["summary"] == "There is nothing to review in the changes since main."
    git(project, "switch", "--quiet", "--create", "work")
    git(project, "mv", "a.py", "moved.py")
    commit(project, {"uv.lock": "1\n", "logo.png": "\0\1"})
    done = await run("code-review", {"effort": "low"}, by_prompt({"": review()}))
    assert (done.result["reviewed"], done.result["skipped"]) == (["moved.py"], ["logo.png", "uv.lock"])


@pytest.mark.parametrize("args", ["mian", "main..--output=x", {"base": "--output=x"}])
async def test_an_unknown_target_fails_before_any_agent(run, args):
    done = await run("code-review", args, by_prompt({}))
    assert done.status == "failed"
    assert "git knows no branch" in done.error


async def test_a_long_diff_is_split_and_what_is_past_the_cap_is_named(run, project):
    write_files(project, {"a.py": "".join(f"v{n} = {'x' * 200!r}\n" for n in range(1, 1500))})
    done = await run("code-review", {"effort": "low"}, by_prompt({"": review()}))
    numbered = [pair for prompt in done.prompts for pair in re.findall(r"^(\d+)\t\+v(\d+)", prompt, re.M)]
    assert len(done.prompts) == 4 and len(numbered) > 1000
    assert all(shown == real for shown, real in numbered)
    assert done.result["notCovered"] == ["More than effort low reviews: a.py. Raise effort or narrow paths."]


async def test_source_comes_first_in_a_change_that_is_too_long(run, project):
    git(project, "switch", "--quiet", "--create", "work")
    commit(project, {"docs/long.md": f"{'x' * 200}\n" * 1500, "src/b.py": "import b\n"})
    done = await run("code-review", {"effort": "low"}, by_prompt({"": review()}))
    assert (done.result["reviewed"][0], done.result["complete"]) == ("src/b.py", False)


async def test_an_untracked_note_does_not_hide_the_branch(run, project):
    git(project, "switch", "--quiet", "--create", "work")
    commit(project, {"one.py": "1\n"})
    write_files(project, {"notes.txt": "Remember\n", "photo.png": "\0\1"})
    done = await run("code-review", {"effort": "low"}, by_prompt({"": review()}))
    assert (done.result["reviewed"], done.result["skipped"]) == (["one.py", "notes.txt"], ["photo.png"])


async def test_without_a_main_branch_the_commits_are_named_as_not_covered(run, project, edited):
    git(project, "branch", "--move", "stable")
    assert (await run("code-review", {"effort": "low"}, by_prompt({"": review()}))).result["complete"]
    git(project, "switch", "--quiet", "--create", "work")
    done = await run("code-review", {"effort": "low"}, by_prompt({"": review()}))
    assert "Pass args.base" in done.result["notCovered"][0]


async def test_a_shallow_clone_is_not_taken_for_a_first_commit(run, project, tmp_path):
    commit(project, {"one.py": "1\n"})
    git(project, "clone", "--quiet", "--depth=1", project.as_uri(), "shallow")
    done = await run("code-review", "HEAD", by_prompt({}), cwd="shallow")
    assert done.status == "failed" and "git fetch --unshallow" in done.error


@pytest.mark.parametrize("option", ["--depth=1", "--single-branch"])
async def test_a_clone_of_one_branch_does_not_pass_for_reviewed(run, workflows, project, tmp_path, option):
    git(project, "switch", "--quiet", "--create", "work")
    commit(project, {"a.py": "bug\n"})
    git(project, "switch", "--quiet", "main")
    git(tmp_path, "clone", "--quiet", option, "--branch=work", project.as_uri(), "clone")
    workflows.project = (tmp_path / "clone").resolve()
    result = (await run("code-review", None, by_prompt({}))).result
    assert not result["complete"] and "no main branch to compare with" in result["notCovered"][0]


async def test_each_path_is_reviewed_or_named(run, edited):
    args = {"effort": "low", "paths": ["*a.py", "src", "typo.py"]}
    result = (await run("code-review", args, lambda _: answer(review()))).result
    assert (result["reviewed"], result["notCovered"]) == (["a.py"], ["typo.py: git knows no such file."])
    assert result["summary"].endswith("no changes: src.")
    args["paths"] = ["src", "*.tsx", "typo.py"]
    result = (await run("code-review", args, lambda _: answer(review()))).result
    assert (result["reviewed"], result["notCovered"]) == (["src/b.py"], ["typo.py: git knows no such file."])


async def test_work_inside_a_submodule_does_not_pass_for_reviewed(run, project):
    make_repository(project / "lib", {"l.py": "1\n"})
    git(project, "add", "lib")
    git(project, "commit", "--quiet", "--message=Add lib")
    write_files(project, {"lib/l.py": "bug\n"})
    result = (await run("code-review", {"effort": "low"}, lambda _: answer(review()))).result
    assert not result["complete"] and "submodule lib" in result["notCovered"][0]
