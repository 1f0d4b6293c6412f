import re
from pathlib import Path

import pytest

from tests.support.repository import make_repository

CONTROLS = r"\x1b[2J\x1b]0;title\x07\x9b\r\u202e"


def test_json_is_one_object_of_the_promised_shape(run):
    done = run(
        "export const meta = {name: 'two'}\nawait parallel([agent('a'), agent('b')]); return ['é']", "--json"
    )
    shown = done.json
    assert done.code == 0
    assert re.fullmatch("wf_[0-9a-f]{12}", shown["run_id"])
    assert shown.items() >= {"name": "two", "status": "completed", "result": ["é"], "error": None}.items()
    counts = {"total": 2, "succeeded": 2, "failed": 0, "replayed": 0, "running": 0, "queued": 0}
    assert shown["agents"].items() >= counts.items()
    assert shown["usage"].keys() >= {"input_tokens", "output_tokens", "cost_usd"}
    assert shown["elapsed_ms"] > 0
    assert shown["warnings"] == []
    files = {file.name for file in Path(shown["run_dir"]).iterdir()}
    assert files >= {"script.js", "args.json", "result.json", "report.md", "journal.sqlite"}


@pytest.mark.parametrize(
    ("script", "code", "status", "line"),
    [
        ("return await pipeline([1], x => x.no.such)", 3, "completed_with_errors", None),
        ("\nthrow new Error('no')", 1, "failed", 2),
        ("\n\nreturn = 1", 2, "refused", 3),
    ],
)
def test_the_exit_code_tells_how_it_ended(run, script, code, status, line):
    done = run(script, "--json")
    assert (done.code, done.json["status"]) == (code, status)
    assert (done.json["error"] or {}).get("line") == line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "mcp-workflows list"),
        (["missing.js"], "missing.js"),
        (["nope"], "code-review"),
        (["compose"], "mcp-workflows config set model"),
        (["compose", "--model", "gpt"], "openai"),
        (["compose", "--model", "openai:gpt-5.2"], "OPENAI_API_KEY"),
        (["compose", "--budget-tokens", "lots"], "--budget-tokens: write a number"),
        (["compose", "--access", "root"], "'read', 'write', 'full'"),
        (["--resume", "abc"], "Unknown run 'abc'"),
    ],
)
def test_refused_input_exits_2_with_the_fix_on_stderr(cli, arguments, words):
    done = cli("run", *arguments)
    assert (done.code, done.out) == (2, "")
    assert words in done.err


def test_flags_may_exceed_the_configs_ceilings(cli, run):
    cli("config", "set", "budget_tokens", "1k")
    flags = [
        "--budget-tokens",
        "1.5m",
        "--concurrency",
        40,
        "--access",
        "full",
        "--args",
        '{"n": 1}',
        "--json",
    ]
    done = run("return [budget.total, usage()['limits']['concurrency'], args['n']]", *flags, file="script.py")
    assert done.json["result"] == [1_500_000, 40, 1]


def test_args_too_long_for_a_command_line_come_from_a_file(run, project):
    (project / "args.json").write_bytes(b'\xef\xbb\xbf{\r\n"text": "' + "é".encode() * 100_000 + b'"}\r\n')
    assert run("return args.text.length", "--args-file", "args.json", "--json").json["result"] == 100_000
    assert "missing.json" in run("return 1", "--args-file", "missing.json").err


def test_an_args_file_in_utf_16_is_read_and_one_with_nan_is_refused(run, project):
    (project / "args.json").write_text('{"name": "é"}', encoding="utf-16")
    assert run("return args", "--args-file", "args.json", "--json").json["result"] == {"name": "é"}
    (project / "args.json").write_text('{"score": NaN}', encoding="utf-8")
    assert "args.json is not valid JSON: it holds NaN" in run("return 1", "--args-file", "args.json").err


def test_args_that_are_nearly_json_never_pass_silently(run, tmp_path):
    (tmp_path / "broken.json").write_text('{\n"files": ["a"],\n}')
    refused = run("return 1", "--args-file", str(tmp_path / "broken.json"))
    assert refused.code == 2
    assert "broken.json is not valid JSON" in refused.err
    done = run("return args", "--args", "{'files': 1}", "--json").json
    assert done["result"] == "{'files': 1}"
    assert ["got it as text" in warning for warning in done["warnings"]] == [True]


def test_a_resume_takes_the_old_script_and_args(cli, run):
    first = run("return [args, await ask('Sure?', {default: 'yes'})]", "--args", "plain text", "--json").json
    again = cli("run", "--resume", first["run_id"][-5:], "--json").json
    assert again["result"] == first["result"] == ["plain text", "yes"]
    assert again["calls"]["replayed"] == 1


def test_an_unattended_question_without_a_default_fails(run):
    done = run("return await ask('Sure?')")
    assert done.code == 1
    assert "Give it a default" in done.out


def test_a_dry_run_needs_no_model(cli, project):
    make_repository(project, {"a": "1\n", "b": "2\n"})
    done = cli("run", "fan-out-audit", "--dry-run", "--args", '{"files": ["a", "b"]}')
    assert done.code == 0
    assert "nothing was spent" in done.out
    assert "Audit on mock: 2" in done.out


def test_control_characters_from_a_script_never_reach_the_terminal(cli, run, project):
    script = """export const meta = {name: 'n@', description: 'd@', phases: ['p@']}
        phase('q@'); log('l@'); await agent('a@', {label: 'b@', 'o@': 1}); await ask('k@', {default: 'v@'})
        await pipeline([1], () => { throw new Error('e@') })
        if (args) throw new Error('t@')
        return ['r@', 'RAW']""".replace("@", CONTROLS).replace("RAW", "\x1b[2J")
    outputs = [run(script), run(script, "--args", "1"), run(script, "--dry-run"), run("\x1b[2J = = \x07")]
    assert [done.code for done in outputs] == [3, 1, 3, 2]
    (project / ".pi/workflows").mkdir(parents=True)
    (project / ".pi/workflows/s\x1b[2J.js").write_text(script)
    outputs += [cli("list"), cli("list", "--json"), cli("status"), cli("check", ".pi/workflows/s\x1b[2J.js")]
    for listed in cli("status", "--json").json:
        views = [["--json"], ["--agent", 1], *(["--view", view] for view in ("result", "agents", "log"))]
        outputs += [cli("status", listed["run_id"], *view) for view in views]
    for done in outputs:
        assert done.out + done.err
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", done.out + done.err), done


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_dry_run_takes_its_answers_from_a_file(cli, project, encoding):
    (project / "s.js").write_text("return await agent('Say it.', {label: 'café'})", encoding="utf-8")
    (project / "answers.json").write_text('{"café": "Oui."}', encoding=encoding)
    assert cli("run", "s.js", "--dry-run", "--answers", "answers.json", "--json").json["result"] == "Oui."
