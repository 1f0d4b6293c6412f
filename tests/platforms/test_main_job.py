"""What every system must do, through the real server, with no command that needs a POSIX shell."""

import json
import re
import sys
from pathlib import Path
from threading import Event

import pytest

from tests.platforms.jobs import command, run_script
from tests.support.client import connect
from tests.support.model_server import Answer, Call
from tests.support.repository import git, write_files

pytestmark = pytest.mark.anyio

# In a form that bash, Git Bash and cmd.exe all read.
PYTHON = f'"{Path(sys.executable).as_posix()}"'
WRITERS = """
const names = ['one', 'two', 'bad']
await parallel(names.map(name => () => agent(`write ${name}`, {isolation: 'worktree', label: name})))
return merge(names, {into: 'landed', gate: args.gate})
"""


def using(*calls):
    """Makes the calls, then answers with what they gave."""
    return lambda request: json.dumps(request.tool_results) if request.tool_results else Answer(calls=calls)


@pytest.mark.timeout(600)  # It starts git many times, which is slow on Windows.
def test_writers_in_worktrees_give_one_tested_branch(place, model):
    def write(request):
        name = re.search("write (one|two|bad)", request.first_prompt)[1]
        return using(Call("write", {"path": f"{name}.py", "content": "(" if name == "bad" else "é = 1\n"}))(
            request
        )

    model.respond = write
    gate = f"{PYTHON} -S check.py"
    check = "import glob\nfor name in glob.glob('*.py'): compile(open(name, 'rb').read(), name, 'exec')"
    write_files(place.project, {"check.py": check})
    git(place.project, "add", "check.py")
    git(place.project, "commit", "--message", "Check")

    run = run_script(place, WRITERS, "--access", "full", "--args", json.dumps({"gate": gate}))

    assert (run["status"], run["result"]["merged"]) == ("completed_with_errors", ["one", "two"]), run
    assert [(left["name"], left["cause"]) for left in run["result"]["rejected"]] == [("bad", "gate")]
    assert git(place.project, "diff", "--name-only", "main", "landed").split() == ["one.py", "two.py"]
    assert git(place.project, "show", "landed:one.py") == "é = 1"
    assert not (place.project / "one.py").exists()


async def test_a_run_is_stopped_and_another_server_resumes_it(place, model):
    script = "return [await agent('é first'), await agent('second')]"
    model.respond = lambda request: Answer("done", hold=Event() if "second" in request.first_prompt else None)
    async with connect(place, "auto") as assistant:
        started = await assistant.start(script)
        await model.until(2)
        stopped = await assistant.steer(started.id)
        assert stopped.status == "stopped"

    model.respond = lambda request: "again"
    async with connect(place, "legacy") as assistant:
        resumed = await assistant.run(**stopped.next_call[1])

    assert (resumed.status, resumed.result, len(model.requests)) == ("completed", ["done", "again"], 3)


def test_a_detached_run_is_stopped_from_another_process(place, model):
    model.respond = lambda request: Answer("late", hold=Event())
    started = run_script(place, "return agent('a')", "--detach")
    model.wait_for(1)

    assert command(place, "stop", started["run_id"])["status"] == "stopped"


async def test_the_file_tools_keep_a_files_own_form(workflows, project, model):
    write_files(project, {"café.py": "price = 'é' / 0\n", "notes.txt": "one\r\ntwo\r\n", "../other": ""})
    workflows.use(model)
    model.respond = using(
        Call("read", {"path": "café.py"}),
        Call("list", {"path": "."}),
        Call("search", {"pattern": "é"}),
        Call("edit", {"path": "notes.txt", "old_text": "one\ntwo", "new_text": "un\ndeux"}),
        Call("write", {"path": "new/ü.txt", "content": "ü\n"}),
        Call("write", {"path": ".MCP.json", "content": "{}"}),
        Call("read", {"path": "../other"}),
    )

    run = await workflows.run("return agent('go')", access="write")

    read, listed, found, _, _, protected, outside = json.loads(run.result)
    assert "price = 'é' / 0" in read and "café.py" in listed and "café.py:1:" in found
    assert (project / "notes.txt").read_bytes() == b"un\r\ndeux\r\n"
    assert (project / "new/ü.txt").read_bytes() == "ü\n".encode()
    assert "protected" in protected and "outside the workspace" in outside


async def test_an_error_that_nothing_awaits_is_not_a_success(workflows):
    script = "[1].forEach(async x => { await agent('a'); x.no.such })\nawait agent('b'); await agent('c')"
    assert (await workflows.run(script, model="mock")).status == "completed_with_errors"


@pytest.mark.parametrize("line", ["echo é", f'{PYTHON} -c "print(chr(233))"'], ids=["shell", "python"])
async def test_a_commands_output_keeps_its_accents(workflows, line):
    run = await workflows.run(
        "return (await shell(args)).stdout.trim()", args=line, model="mock", access="full", from_user=True
    )
    assert run.result == "é"
