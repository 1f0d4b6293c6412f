import pytest

from tests.support.repository import write_files

SCRIPT = "export const meta = {name: 'greet', description: 'Greets'}\nreturn 'hello'\n"


def test_a_saved_script_is_listed_and_runs_by_name(cli, project):
    write_files(
        project, {"draft.js": "\ufeff" + SCRIPT.replace("\n", "\r\n"), ".pi/workflows/bad.js": "meta = {"}
    )
    assert cli("save", "draft.js").out == f"Saved {project}/.agents/workflows/greet.js\n"
    listed = cli("list").out
    assert "greet (project): Greets" in listed
    assert "bad (project) is broken" in listed
    assert {"greet", "bad", "fan-out-audit"} <= {each["name"] for each in cli("list", "--json").json}
    assert cli("run", "greet", "--model", "mock", "--json").json["result"] == "hello"


def test_a_runs_script_is_saved_and_replaces_another_only_when_forced(cli, run):
    run_id = run(SCRIPT.replace("hello", "again"), "--json").json["run_id"]
    run(SCRIPT)
    assert cli("save", "script.js", "mine").code == 0
    assert "--force" in cli("save", run_id, "mine").err
    assert cli("save", run_id, "mine", "--force").code == 0
    assert cli("run", "mine", "--model", "mock", "--json").json["result"] == "again"


def test_a_script_that_cannot_run_is_not_saved(cli, project):
    write_files(project, {"draft.js": SCRIPT + "let = = 1"})
    assert cli("save", "draft.js").code == 2
    assert not (project / ".agents").exists()


@pytest.mark.parametrize(
    ("file", "source", "words"),
    [
        ("a.js", "\nconst a = = 1", "SyntaxError"),
        ("a.py", "\nif x\n  pass", "SyntaxError"),
        ("a.js", "\nreturn Date.now()", "args"),
        ("a.js", "\nawait agent('x', {shema: {}})", "schema"),
    ],
)
def test_check_finds_errors_without_running(cli, project, file, source, words):
    write_files(project, {file: source})
    done = cli("check", file, "--json")
    assert (done.code, done.json["ok"]) == (2, False)
    (finding,) = [each for each in done.json["findings"] if each["severity"] == "error"]
    assert finding["line"] == 2
    assert words in finding["message"]
    assert "line 2" in cli("check", file).out
    assert cli("status", "--json").json == []


def test_check_reports_a_script_that_cannot_be_read_in_the_same_shape(cli, project):
    write_files(project, {"a.js": "\nexport const meta = {name: pick()}"})
    done = cli("check", "a.js", "--json")
    assert (done.code, done.json["ok"]) == (2, False)
    assert "line 2" in done.json["findings"][0]["message"]


def test_check_passes_a_sound_workflow(cli):
    done = cli("check", "fan-out-audit")
    assert (done.code, done.out) == (0, "fan-out-audit (javascript, value dialect): no errors.\n")
