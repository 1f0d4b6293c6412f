"""`run` in a process of its own: on a terminal, into a pipe and detached."""

import os
import pty
import select
import subprocess
from contextlib import suppress

import pytest

from tests.support.client import COMMAND

RUN = [COMMAND, "run", "script.js", "--model", "mock"]


class Terminal:
    def __init__(self):
        self._keyboard, screen = pty.openpty()
        # Opening the terminal in a new session makes it the one whose Ctrl-C counts.
        attach = ["sh", "-c", 'exec "$@" <"$0" >"$0" 2>"$0"', os.ttyname(screen)]
        environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120", "LINES": "40"}
        self.process = subprocess.Popen([*attach, *RUN], env=environment, start_new_session=True)
        self._screen, self.shown, self._seen = screen, b"", 0

    def expect(self, text):
        while (found := self.shown.find(text.encode(), self._seen)) < 0:
            assert select.select([self._keyboard], [], [], 60)[0], self.shown
            self.shown += os.read(self._keyboard, 65536)
        self._seen = found + len(text)

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def close(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        self.process.wait()
        os.close(self._keyboard)
        os.close(self._screen)


@pytest.fixture
def terminal(cli, project):
    opened = []

    def start(script):
        (project / "script.js").write_text(script)
        opened.append(Terminal())
        return opened[0]

    yield start
    opened[0].close()


def test_questions_are_answered_by_typing_or_from_another_process(cli, terminal):
    screen = terminal(
        """return [await ask('Ship\\x1b]0;x\\x07?', {choices: ['yes', 'no']}),
                   await ask('Name?', {default: 'Ada'}), await ask('Where?'), await ask('Last?')].join('+')"""
    )
    screen.expect("Ship? [yes / no]")
    screen.type("maybe\n")
    screen.expect("Answer with one of: yes, no")
    screen.type("YES\n")
    screen.expect("Name? (default: Ada)")
    screen.type("\n")
    screen.expect("Where?")
    cli("stop", cli("status", "--json").json[0]["run_id"], "--answer", "afar")
    screen.expect("Last?")
    screen.type("é\n")
    screen.expect("yes+Ada+afar+é")
    assert screen.process.wait(30) == 0
    assert b"\x1b]" not in screen.shown


def test_progress_shows_live_and_ctrl_c_leaves_the_run_resumable(cli, terminal):
    screen = terminal("phase('Build'); await agent('x'); await shell(args ?? 'sleep 600')")
    screen.expect("Build: 1/1 succeeded, 1 running")
    screen.type("\x03")
    screen.expect("interrupted wf_")
    screen.expect("mcp-workflows run --resume wf_")
    assert screen.process.wait(30) == 1
    assert screen.shown.rfind(b"\x1b[?25h") > screen.shown.rfind(b"\x1b[?25l"), "the cursor stays hidden"
    (listed,) = cli("status", "--json").json
    assert cli("run", "--resume", listed["run_id"], "--args", "echo", "--json").json["status"] == "completed"


def test_a_closed_pipe_costs_no_traceback_and_no_result(cli, project):
    (project / "script.js").write_text("return 'x'.repeat(1e6)")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*RUN, "--json"], stdin=subprocess.DEVNULL, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr.decode().startswith("Started wf_")
    assert done.stderr.count(b"\n") == 1
    assert cli("status", "--json").json[0]["status"] == "completed"


def test_a_detached_run_is_steered_from_outside_and_never_cleaned(cli, run):
    started = run("await agent('x'); await shell('sleep 600')", "--detach", "--json")
    run_id = started.json["run_id"]
    try:
        assert (started.code, started.json["status"]) == (0, "running")
        assert cli("stop", run_id, "--action", "pause", "--json").json["status"] == "paused"
        cleaned = cli("clean", "--older-than", 0, "--json").json
        assert {key: value for key, value in cleaned.items() if value} == {"kept": {run_id: "it is live"}}
        assert cli("stop", run_id, "--action", "continue", "--json").json["status"] == "running"
    finally:
        stopped = cli("stop", run_id, "--json")
    assert stopped.json["status"] == "stopped"


def test_a_detached_launch_is_refused_like_any_other(run):
    done = run("\nreturn = 1", "--detach", "--json")
    assert (done.code, done.json["error"]["line"]) == (2, 2)
