import pytest

from tests.saved_workflows.scripted import FAILS, by_prompt, verdict
from tests.support.model_server import Answer, Call
from tests.support.repository import write_files

pytestmark = pytest.mark.anyio

CLEAN = {"couldRead": True, "findings": []}


def found(*severities):
    findings = [
        {"line": line, "severity": severity, "title": f"Bug {line}", "detail": "It breaks."}
        for line, severity in enumerate(severities, 1)
    ]
    return {"couldRead": True, "findings": findings}


async def test_findings_are_ranked_and_refuted_ones_set_apart(run):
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


async def test_a_file_reaches_its_agent(run):
    def respond(request):
        if not request.tool_results:
            return Answer(calls=[Call("read", {"path": "a.py"})])
        return Answer(value=found("high") if "1 / 0" in request.tool_results[0] else CLEAN)

    done = await run("fan-out-audit", {"files": ["a.py", "a.py"], "verify": False}, respond)
    assert [finding["verdict"] for finding in done.result["findings"]] == ["unverified"]
    assert done.result["complete"]


async def test_what_failed_or_was_left_out_is_named_and_no_finding_is_lost(run):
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
