"""A review covers what it says, and pays only for what there is to review."""

import re

import pytest

from tests.saved_workflows.scripted import answer, by_prompt, commit, review, verdict
from tests.support.repository import git, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

LOW = {"effort": "low"}
CLEAN = by_prompt({"angle is": review()})
ODD_SOURCE = {
    "nul.py": b"first = 1\nmark = '\0'\nnul_canary = 1\n",
    "wide.ps1": "# 幅の広い文字\r\nwide_canary = 1\r\n".encode("utf-16"),
    "undiffed.py": b"undiffed_canary = 1\n",
}


@pytest.fixture
def edited(project):
    write_files(project, {"a.py": "def half(n):\n    log(n)\n    return n / 0\n"})


def angles(done):
    return {angle for prompt in done.prompts for angle in re.findall(r"Your angle is (\w+)", prompt)}


@pytest.mark.parametrize("state", ["untracked", "committed", "named"])
async def test_source_that_git_takes_for_binary_is_shown(run, project, state):
    commit(project, {".gitattributes": "undiffed.py -diff\n"})
    git(project, "switch", "--quiet", "--create", "work")
    for name, content in (ODD_SOURCE | {"blob": bytes(range(256)) * 4}).items():
        (project / name).write_bytes(content)
    if state != "untracked":
        commit(project, {})
    done = await run("code-review", LOW | ({"target": "HEAD"} if state == "named" else {}), CLEAN)
    assert re.findall(r"^(\d+)\t\+(\w+)_canary", done.prompts[0], re.M) == [
        ("3", "nul"),
        ("1", "undiffed"),
        ("2", "wide"),
    ]
    assert done.result["skipped"] == ["blob"]


async def test_long_lines_long_files_and_many_files_are_shown_whole(run, project):
    files = {f"new/{n}.py": f"canary_{n} = 1\n" for n in range(120)}
    files["long.py"] = "x = 1\n" * 6000 + f"y = '{'y' * 3000}'; canary_120 = 1\n"
    write_files(project, files)
    done = await run("code-review", LOW, CLEAN)
    assert sorted(map(int, re.findall(r"canary_(\d+)", "".join(done.prompts)))) == list(range(121))


@pytest.mark.parametrize("args", [{}, {"base": "main"}, {"target": "work"}, {"target": "main..work"}])
async def test_a_stale_local_main_brings_in_nobodys_commits(run, project, args):
    git(project, "switch", "--quiet", "--create", "work")
    git(project, "update-ref", "refs/remotes/origin/main", commit(project, {"theirs.py": "1\n"}))
    commit(project, {"mine.py": "1\n"})
    assert (await run("code-review", LOW | args, CLEAN)).result["reviewed"] == ["mine.py"]


async def test_a_range_up_to_the_remote_branch_is_what_it_says(run, project):
    git(project, "switch", "--quiet", "--detach")
    git(project, "update-ref", "refs/remotes/origin/main", commit(project, {"theirs.py": "1\n"}))
    done = await run("code-review", LOW | {"target": "main..origin/main"}, CLEAN)
    assert done.result["reviewed"] == ["theirs.py"]


async def test_generated_files_go_last(run, project):
    commit(project, {".gitattributes": "api/** linguist-generated=true\n"})
    git(project, "switch", "--quiet", "--create", "work")
    commit(project, {"api/client.py": f"{'x' * 200}\n" * 1500, "src/b.py": "import b\n"})
    assert (await run("code-review", LOW, CLEAN)).result["reviewed"] == ["src/b.py", "api/client.py"]


@pytest.mark.parametrize(("file", "line"), [("a.py", 4), ("invented.py", 1), ("src", 1), ("../a.py", 1)])
async def test_a_finding_at_no_real_place_is_set_aside(run, edited, file, line):
    answers = {"angle is": review((line, "high", "Lost"), file=file), "no such file": verdict("confirmed")}
    result = (await run("code-review", LOW, by_prompt(answers))).result
    assert result["findings"] == []
    assert [finding["title"] for finding in result["rejected"]] == ["Lost"]
    assert not result["complete"]


async def test_a_finding_may_be_in_a_deleted_file_or_have_a_full_path(run, project, edited):
    (project / "src/b.py").unlink()
    found = review((1, "high", "Gone"), file="src/b.py")
    found["findings"] += review((3, "low", "Zero"), file=(project / "a.py").as_posix())["findings"]
    done = await run("code-review", LOW, by_prompt({"angle is": found, "refute": verdict("confirmed")}))
    assert [finding["file"] for finding in done.result["findings"]] == ["src/b.py", "a.py"]


async def test_a_verifier_corrects_a_finding(run, edited):
    corrected = verdict("confirmed") | {"findings": review((3, "high", "Division by zero"))["findings"]}
    answers = {"angle is": review((30, "low", "May be slow")), "refute": corrected}
    [finding] = (await run("code-review", LOW, by_prompt(answers))).result["findings"]
    expected = {"line": 3, "severity": "high", "title": "Division by zero", "verdict": "confirmed"}
    assert {key: finding[key] for key in expected} == expected


async def test_reports_on_one_line_need_no_merging_call_and_their_verifier_can_split_them(run, edited):
    both = review((3, "high", "Division by zero"), (3, "medium", "Not a half"))["findings"]
    answers = {
        "angle is logic": {"couldRead": True, "findings": both[:1]},
        "angle is callers": {"couldRead": True, "findings": both[1:]},
        "angle is": review(),
        "Not a half: It breaks.": verdict("confirmed") | {"findings": both},
    }
    done = await run("code-review", None, by_prompt(answers))
    assert [finding["title"] for finding in done.result["findings"]] == ["Division by zero", "Not a half"]
    assert len(done.prompts) == 5 + 1


async def test_only_bugs_are_verified_and_suggestions_are_kept_apart(run, edited):
    found = review((2, "low", "Log less"), (3, "high", "Division by zero"), kind="suggestion")
    answers = {"angle is": found, '"Division by zero"': verdict("confirmed")}
    result = (await run("code-review", LOW, by_prompt(answers))).result
    assert [finding["title"] for finding in result["findings"]] == ["Division by zero"]
    assert [finding["title"] for finding in result["suggestions"]] == ["Log less"]


async def test_an_answer_in_the_wrong_role_is_asked_for_again(run, edited):
    answers = iter([verdict("refuted"), review((3, "high", "Zero")), review(), verdict("confirmed")])
    done = await run("code-review", LOW, lambda _: answer(next(answers)))
    assert [finding["verdict"] for finding in done.result["findings"]] == ["confirmed"]


async def test_what_the_changed_lines_call_is_shown(run, project):
    money = "def cents(n):\n    return n * 100\n\n\ndef other(n):\n    return 'unrelated'\n"
    commit(project, {"money.py": money, "fee.js": "const feeOf = n => {\n  return n + 7\n}\n"})
    write_files(project, {"a.py": "def half(n):\n    return cents(n) / feeOf(n)\n"})
    [prompt] = (await run("code-review", LOW, CLEAN)).prompts
    assert "money.py:\n1\t def cents(n):\n2\t     return n * 100\n" in prompt
    assert "return n + 7" in prompt
    assert "unrelated" not in prompt


async def test_an_angle_runs_only_where_it_has_something_to_work_on(run, project):
    git(project, "switch", "--quiet", "--create", "work")
    commit(project, {"README.md": "# Halves\nMore.\n"}, "Say more")
    assert angles(await run("code-review", None, CLEAN)) == {"logic", "promise"}
    commit(project, {"AGENTS.md": "Be brief.\n", "a.py": "x = 1\n" * 9})
    assert len(angles(await run("code-review", None, CLEAN))) == 8
