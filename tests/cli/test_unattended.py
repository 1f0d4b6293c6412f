"""What a CI job relies on: progress in its log, exit codes, SARIF and the latest run."""

import json
import os
import re
import subprocess
import sys
import threading

import pytest

from tests.support.model_server import Answer, Call, ModelServer, in_turn
from tests.support.repository import make_repository

BUG = {"file": "a.py", "line": 2, "severity": "high", "title": "It divides by zero", "verdict": "confirmed"}


def review(*findings, **more):
    return {"complete": True, "notCovered": [], "findings": list(findings), **more}


@pytest.mark.parametrize(
    ("result", "code", "said"),
    [
        (review(), 0, None),
        (review(BUG), 4, "1 confirmed finding at or above high"),
        (review(BUG | {"severity": "Critical"}, complete=False), 4, "1 confirmed finding"),
        (review({"severity": "high"}), 4, "1 confirmed finding"),
        (review(BUG | {"severity": "medium"}), 0, None),
        (review(BUG | {"verdict": "uncertain"}, BUG | {"verdict": "refuted"}), 0, None),
        (review(BUG | {"verdict": "unverified"}), 3, "nobody verified 1 finding"),
        (review(BUG | {"severity": "blocker"}), 3, "severity is none of"),
        (review(complete=False), 3, "incomplete"),
        (review(notCovered=["b.py: its agent failed."]), 3, "b.py: its agent failed"),
        (review(None), 3, "holds null"),
        ({"rows": []}, 3, "no list of findings"),
    ],
)
def test_fail_on_is_0_only_for_a_whole_review_without_such_a_finding(cli, run, result, code, said):
    done = run("return args", "--args", json.dumps(result), "--fail-on", "high", "--json")
    is_complete = result.get("complete", True)
    assert done.code == code
    assert done.json["status"] == ("completed" if is_complete else "completed_with_errors")
    assert said in done.err if said else "--fail-on" not in done.err
    assert cli("status", "latest", "--fail-on", "high").code == code
    assert cli("status", "latest", "--wait", "--exit-code").code == (0 if is_complete else 3)


@pytest.mark.parametrize(
    ("script", "flags", "code"),
    [
        ("await pipeline([1], x => x.no.such); return {findings: []}", [], 3),
        ("throw new Error('no')", [], 1),
        ("return {findings: []}", ["--dry-run"], 3),
        ("return {findings: []}", ["--detach"], 2),
    ],
)
def test_fail_on_is_never_0_for_a_run_that_did_not_review(run, script, flags, code):
    assert run(script, "--fail-on", "low", *flags).code == code


def test_status_gives_the_runs_exit_code_only_when_asked(cli, run):
    run("await pipeline([1], x => x.no.such)")
    assert [cli("status", "latest", *flags).code for flags in (["--wait"], ["--wait", "--exit-code"])] == [
        0,
        3,
    ]


def test_a_wait_can_end_at_a_question(cli, run):
    run_id = run("return await ask('Sure?')", "--detach", "--json").json["run_id"]
    assert f"stop {run_id} --answer" in cli("status", run_id, "--wait", "--until-question").out
    cli("stop", run_id, "--answer", "yes")
    done = cli("status", run_id, "--exit-code", "--json")
    assert (done.code, done.json["result"]) == (0, "yes")


def test_latest_is_this_projects_newest_run_that_was_not_dry(cli, run, project, tmp_path, monkeypatch):
    assert "No run was started from" in cli("run", "--resume", "latest").err
    run("return await agent('older')")
    wanted = run("return await agent('newer')", "--json").json
    run("return 1", "--dry-run")
    monkeypatch.chdir(tmp_path)
    assert cli("run", project / "script.js", "--model", "mock").code == 0
    monkeypatch.chdir(project)
    again = cli("run", "--resume", "latest", "--reuse", "finished", "--json").json
    assert (again["resumed_from"], again["calls"]["replayed"]) == (wanted["run_id"], 1)


def test_the_list_of_runs_shows_each_cost_and_the_total(cli, project, monkeypatch):
    (project / "one.js").write_text("await agent('a')")
    with ModelServer(lambda _: Answer("ok", input_tokens=1_000_000, output_tokens=0)) as server:
        for name, value in server.environment("anthropic").items():
            monkeypatch.setenv(name, value)
        for model in ("claude-haiku-4-5", "claude-haiku-4-5", "unheard-of"):
            cli("run", "one.js", "--model", f"anthropic:{model}")
    unknown, *priced, total = cli("status").out.splitlines()
    assert ", cost unknown, " in unknown
    assert [", $1.00, " in line for line in priced] == [True, True]
    assert total == "Total: $2.00 for 3 runs, without 1 whose cost is unknown."


def test_phases_logs_and_failures_reach_a_log_while_the_run_goes_on(project):
    (project / "s.js").write_text(
        "phase('Find'); for (let n = 0; n < 30; n++) log(`line ${n}`); log('two\\n::error::lines')\n"
        "await agent('refuse', {label: 'first'}); await agent('wait', {phase: 'Check'}); log('end')"
    )
    hold = threading.Event()

    def respond(request):
        return Answer(stop="refusal") if request.last_prompt == "refuse" else Answer("ok", hold=hold)

    with ModelServer(respond) as server:
        command = [sys.executable, "-m", "mcp_workflows", "run", "s.js", "--json"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        environment = os.environ | server.environment()
        with subprocess.Popen(command, cwd=project, env=environment, encoding="utf-8", **pipes) as process:
            early = []
            try:
                for line in process.stderr:
                    early.append(line)
                    if line.endswith("phase: Check\n"):
                        break
            finally:
                hold.set()
            late, out = process.stderr.read(), process.stdout.read()
    lines = [re.fullmatch(r"\[[\d.]+ s\] (.*)\n", line)[1] for line in early[1:]]
    logs = [*(f"log: line {n}" for n in range(30)), "log: two", "log: ::error::lines"]
    assert lines[:-2] == ["phase: Find", *logs]
    assert lines[-2].startswith("failed: #1 first: model_refused: The model refused")
    assert late.endswith("] log: end\n") and late.count("\n") == 1
    assert json.loads(out)["status"] == "completed_with_errors"


def test_sarif_places_each_finding_in_the_repository(cli, run, project):
    make_repository(project, {"web app/é.py": "1\n"})
    findings = [
        BUG
        | {
            "file": "./é.py",
            "detail": "See [this](http://a) and {0}.",
            "fix": "Guard it.",
            "angles": ["logic"],
        },
        BUG | {"verdict": "uncertain", "line": 0},
        {"title": "Somewhere", "severity": "low"},
        BUG | {"verdict": "refuted"},
    ]
    run("return args", "--args", json.dumps(review(*findings)), "--cwd", "web app")
    assert cli("report", "latest", "--output", "out.sarif").code == 0
    log = json.loads((project / "out.sarif").read_text(encoding="utf-8"))
    [only] = log["runs"]
    first, second, third = only["results"]
    assert (log["version"], only["invocations"][0]["executionSuccessful"]) == ("2.1.0", False)
    assert "placeholders" in only["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]
    assert [rule["id"] for rule in only["tool"]["driver"]["rules"]] == ["script/logic", "script"]
    assert [result["level"] for result in only["results"]] == ["error", "warning", "note"]
    assert first["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "web%20app/%C3%A9.py", "uriBaseId": "SRCROOT"},
        "region": {"startLine": 2},
    }
    text = "It divides by zero\n\nSee \\[this\\](http://a) and {{0}}.\n\nFix: Guard it."
    assert first["message"] == {"text": text}
    assert "region" not in second["locations"][0]["physicalLocation"]
    assert third["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "."


def test_a_run_without_findings_has_no_sarif(cli, run):
    run("throw new Error('no')")
    done = cli("report", "latest", "--format", "sarif")
    assert (done.code, done.out) == (2, "")
    assert "(failed) has no result with a list of findings" in done.err


@pytest.mark.parametrize("flags", [[], ["--detach"]])
def test_a_timeout_stops_the_run_and_says_so(cli, project, monkeypatch, flags):
    (project / "slow.js").write_text("await agent('a')", encoding="utf-8")
    hold = threading.Event()
    with ModelServer(lambda _: Answer("ok", hold=hold)) as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        assert cli("run", "slow.js", "--timeout", "0.01m", *flags).code == (0 if flags else 1)
        done = cli("status", "latest", "--exit-code")
        hold.set()
        assert (done.code, done.out.split()[0]) == (1, "stopped")
        assert "--timeout" in done.out
        assert cli("run", "--resume", "latest").code == 0
    assert "such as 90" in cli("run", "slow.js", "--timeout", "0").err


def test_a_message_reaches_a_running_agent(cli, project, monkeypatch):
    (project / "slow.js").write_text("await agent('a')", encoding="utf-8")
    hold = threading.Event()
    with ModelServer(in_turn(Answer(calls=[Call("list")], hold=hold), "ok")) as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        cli("run", "slow.js", "--detach")
        server.wait_for(1)
        assert cli("stop", "latest", "--action", "message", "--message", "Skip the tests").code == 0
        hold.set()
        assert cli("status", "latest", "--exit-code").code == 0
    assert b"Skip the tests" in server.requests[-1].raw
