import json
import subprocess
import sys

import pytest

from mcp_workflows.cli.commands import run_command_line

pytestmark = pytest.mark.anyio


@pytest.fixture
async def outcome(workflows):
    return await workflows.run("return await agent('café \\u2028\\x1b[2J\\ud83d')", model="mock")


@pytest.fixture
def command(monkeypatch, capsys, project):
    def call(*arguments):
        monkeypatch.chdir(project)
        monkeypatch.setattr(sys, "argv", ["mcp-workflows", *arguments])
        with pytest.raises(SystemExit) as ending:
            run_command_line()
        return ending.value.code, *capsys.readouterr()

    return call


async def test_markdown_goes_to_stdout_by_default(outcome, command):
    assert command("report", outcome.id[-5:]) == (0, outcome.report, "")


async def test_json_lines_hold_every_event_whole(outcome, command):
    code, text, _ = command("report", outcome.id, "--format", "jsonl")
    events = [json.loads(line) for line in text.splitlines()]
    assert code == 0 and text.isascii()
    assert [event["seq"] for event in events] == list(range(1, outcome.run.reader.last_position() + 1))
    assert (events[0]["kind"], events[-1]["data"]["status"]) == ("run_started", "completed")
    (asked,) = (event["data"] for event in events if event["kind"] == "call_asked")
    assert asked["prompt"].startswith("café \u2028\x1b[2J")


async def test_the_format_follows_the_extension_unless_it_is_named(outcome, command, project):
    starts = {"a.HTML": "<!doctype", "a.md": "completed", "a.jsonl": '{"seq"'}
    for name, start in starts.items():
        assert command("report", outcome.id, "--output", name) == (0, "", f"Wrote {name}.\n")
        assert (project / name).read_text().startswith(start)
    command("report", outcome.id, "--output", "a.md", "--format", "html")
    assert (project / "a.md").read_text().startswith("<!doctype")


async def test_bad_input_is_refused_and_no_file_is_lost(outcome, command, project):
    (project / "kept.html").write_text("mine")

    def refusal(*arguments):
        code, printed, message = command("report", *arguments)
        assert (code, printed) == (2, "")
        return message

    assert outcome.id in refusal("nope", "--output", "kept.html")
    assert ".md, .jsonl or .html" in refusal(outcome.id, "--output", "a.pdf")
    assert "No such file or directory" in refusal(outcome.id, "--output", "missing/a.html")
    outcome.run.folder.journal.write_bytes(b"not a database" * 100)
    for format in ("markdown", "jsonl", "html"):
        assert "cannot be read" in refusal(outcome.id, "--format", format, "--output", "kept.html")
    assert [path.name for path in project.iterdir()] == ["kept.html"]
    assert (project / "kept.html").read_text() == "mine"


async def test_watch_without_a_terminal_names_the_command_to_use(outcome):
    arguments = [sys.executable, "-X", "importtime", "-m", "mcp_workflows", "watch", outcome.id]
    done = subprocess.run(arguments, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith(f"use: mcp-workflows status {outcome.id} --wait\n")
    assert "textual" not in done.stderr
