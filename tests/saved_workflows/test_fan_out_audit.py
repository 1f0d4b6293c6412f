import re

import pytest

from tests.saved_workflows.scripted import FAILS, by_prompt, verdict
from tests.support.repository import write_files

pytestmark = pytest.mark.anyio

CLEAN = {"couldRead": True, "findings": []}


def found(*severities):
    findings = [
        {"line": line, "severity": severity, "title": f"Bug {line}", "detail": "It breaks."}
        for line, severity in enumerate(severities, 1)
    ]
    return {"couldRead": True, "findings": findings}


async def test_findings_are_ranked_and_refuted_ones_set_apart(run, project):
    write_files(project, {"a.py": "1\n2\n3\n"})
    verdicts = {"claim1": verdict("confirmed"), "claim2": verdict("refuted"), "claim3": verdict("uncertain")}
    answers = {'Audit the file "a.py"': found("low", "high", "critical"), "Audit": CLEAN, "refute": verdicts}
    done = await run("fan-out-audit", None, by_prompt(answers))
    assert done.status == "completed"
    assert done.result["summary"] == "Audited 2 of 2 files: 2 findings (1 confirmed), and 1 refuted."
    assert done.result["audited"] == ["a.py", "src/b.py"]
    assert [(f["file"], f["line"], f["verdict"]) for f in done.result["findings"]] == [
        ("a.py", 3, "uncertain"),
        ("a.py", 1, "confirmed"),
    ]
    assert [finding["line"] for finding in done.result["refuted"]] == [2]
    assert len(done.prompts) == 3


@pytest.mark.parametrize(
    "content",
    [b"x = 1 / 0\n", b"x = 1 / 0 # \0\n", "x = 1 / 0\r\n".encode("utf-16")],
    ids=["plain", "NUL", "UTF-16"],
)
async def test_an_auditor_that_opens_nothing_has_seen_its_file(run, project, content):
    (project / "a.py").write_bytes(content)
    answers = {"x = 1 / 0": found("high")}
    done = await run("fan-out-audit", {"files": ["a.py", "a.py"], "verify": False}, by_prompt(answers))
    assert [finding["verdict"] for finding in done.result["findings"]] == ["unverified"]
    assert done.result["complete"]


async def test_every_line_of_a_long_file_reaches_an_auditor(run, project):
    write_files(project, {"a.py": "".join(f"v{n} = {'x' * 90!r}\n" for n in range(1, 1501))})
    done = await run("fan-out-audit", {"files": ["a.py"]}, by_prompt({"Audit": CLEAN}))
    shown = [int(n) for prompt in done.prompts for n in re.findall(r"^(\d+):v\1 ", prompt, re.M)]
    assert sorted(shown) == list(range(1, 1501))


@pytest.mark.needs("bash", "confinement")
async def test_a_file_that_nobody_saw_is_not_audited(run, project):
    write_files(project, {".gitignore": "local.py\n", "local.py": "ignored = 1\n", "blob": "\0\1\2\3"})
    answers = {"ignored = 1": CLEAN, '"blob"': CLEAN}
    done = await run("fan-out-audit", {"files": ["local.py", "gone.py", "blob"]}, by_prompt(answers))
    assert done.result["audited"] == ["local.py"]
    assert [gap.split(":")[0] for gap in done.result["notCovered"]] == ["gone.py", "blob"]


async def test_a_finding_past_the_end_of_its_file_is_set_aside(run):
    done = await run(
        "fan-out-audit", {"files": ["src/b.py"], "verify": False}, by_prompt({"": found("low", "high")})
    )
    assert [finding["line"] for finding in done.result["findings"]] == [1]
    assert [finding["line"] for finding in done.result["rejected"]] == [2]
    assert not done.result["complete"]


@pytest.mark.parametrize("path", [".github", "./.github/", ".github/**", ".github/workflows/*.yml"])
async def test_a_hidden_folder_that_is_named_is_audited(run, project, path):
    write_files(project, {".github/workflows/ci.yml": "on: push\n", "src/notes.md": "Notes\n"})
    done = await run("fan-out-audit", {"paths": ["src", path]}, by_prompt({"Audit": CLEAN}))
    assert done.result["audited"] == ["src/b.py", ".github/workflows/ci.yml"]
    assert done.result["skipped"] == ["src/notes.md"]


async def test_generated_files_go_last(run, project):
    write_files(project, {".gitattributes": "src/** linguist-generated\n"})
    done = await run("fan-out-audit", {"maxFiles": 1}, by_prompt({"Audit": CLEAN}))
    assert done.result["audited"] == ["a.py"]


async def test_what_failed_or_was_left_out_is_named_and_no_finding_is_lost(run, project):
    write_files(project, dict.fromkeys("abcd", "x\n"))
    answers = {
        "refute": FAILS,
        '"a"': FAILS,
        '"b"': {"couldRead": False, "findings": []},
        '"c"': found("high"),
    }
    done = await run("fan-out-audit", {"files": ["a", "b", "c", "d"], "maxFiles": 3}, by_prompt(answers))
    assert done.status == "completed_with_errors"
    assert done.result["summary"].startswith("Incomplete. Audited 1 of 4 files")
    assert done.result["notCovered"] == [
        "a: its audit failed.",
        "b: the agent could not read it.",
        "c: its verifier failed, so its findings are unverified.",
        "1 file past maxFiles (3), from d on.",
    ]
    assert [finding["verdict"] for finding in done.result["findings"]] == ["unverified"]


async def test_paths_reach_git_as_text(run, project):
    odd = "it's $(touch x); a"
    write_files(project, {f"{odd}/é.py": "x = 1\n"})
    done = await run("fan-out-audit", {"paths": [odd, "--help"]}, by_prompt({"Audit": CLEAN}))
    assert done.result["audited"] == [f"{odd}/é.py"]


@pytest.mark.parametrize("listing", [FAILS, {"files": []}])
async def test_a_run_with_no_files_fails(run, listing):
    done = await run("fan-out-audit", {"paths": ["nowhere"]}, by_prompt({"List the source": listing}))
    assert done.status == "failed"
    assert "args.files" in done.error


async def test_findings_outlast_a_spent_budget(run):
    answers = by_prompt({"Audit the file": found("high")})
    done = await run("fan-out-audit", {"files": ["a.py"]}, answers, budget_tokens=10)
    assert done.status != "completed"
    assert [finding["verdict"] for finding in done.result["findings"]] == ["unverified"]


async def test_source_is_chosen_before_tests_docs_and_examples(run, project):
    aside = [
        "docs/conf.py",
        "examples/app/main.py",
        "benchmarks/run.py",
        "pyproject.toml",
        "src/b.test.js",
        "tests/a.py",
    ]
    write_files(project, dict.fromkeys([*aside, "src/com/example/Main.java"], "x\n"))
    (project / "src/b.py").unlink()
    done = await run("fan-out-audit", {"maxFiles": 3}, by_prompt({"Audit": CLEAN}))
    assert done.result["audited"] == ["src/com/example/Main.java", "a.py", "pyproject.toml"]


async def test_a_misspelt_path_is_named(run):
    done = await run("fan-out-audit", {"paths": ["src", "*.tsx", "scr"]}, by_prompt({"Audit": CLEAN}))
    assert (done.result["audited"], done.result["complete"]) == (["src/b.py"], False)
    assert done.result["notCovered"][0].startswith("scr: ")
