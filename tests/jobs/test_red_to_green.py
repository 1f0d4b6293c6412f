"""`fix-all` through the command line, on projects where nearly everything fails."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from mcp_workflows.config.home import Home
from tests.jobs.model import Restorer
from tests.jobs.projects import PROJECTS
from tests.saved_workflows.scripted import branches, is_review
from tests.support.model_server import ModelServer
from tests.support.repository import git, make_repository

pytestmark = [pytest.mark.jobs, pytest.mark.timeout(1500), pytest.mark.needs("bash", "confinement")]

# Found now, as each test gets a bare PATH.
TOOLS = [str(Path(path).parent) for name in ("tsc", "node") if (path := shutil.which(name))]


def turn_of(request):
    """Its conversation, without the worktree's path, and how far that has come."""
    opening = request.first_prompt.partition("Your edits are committed")[0]
    return opening, len(request.user_texts) + len(request.tool_results)


def repeated_turns(lives):
    """A conversation's last turn before a kill may have been lost on its way, and no other."""
    settled, repeated = set(), []
    for requests in lives:
        turns = [turn_of(each) for each in requests if not is_review(each)]
        repeated += [turn for turn in turns if turn in settled]
        settled |= set(turns) - set(dict(turns).items())
    return repeated


@pytest.mark.parametrize("kills", [0, 2], ids=["whole", "killed-twice"])
@pytest.mark.parametrize("name", PROJECTS)
def test_it_ends_green_with_no_test_changed_and_nothing_left(tmp_path, monkeypatch, name, kills):
    monkeypatch.setenv("PATH", os.pathsep.join([os.environ["PATH"], *TOOLS]))
    project, home = PROJECTS[name](), Home.locate()
    broken = project.files({slot.number: "broken" for slot in project.slots()})
    repository, counter = make_repository(tmp_path / "project", broken), tmp_path / "counter"
    counter.mkdir()
    args = {"check": f"echo >> {counter}/runs; {project.check}", "into": "green"}
    model, lives, process, lock = Restorer(project, home.worktrees), [], None, threading.Lock()

    def respond(request):
        with lock:
            lives[-1].append(request)
            # At a review, other changes are being written, gated and landed.
            if len(lives) <= kills and sum(map(is_review, lives[-1])) == 3:
                process.kill()
        return model(request)

    with ModelServer(respond) as server:
        words = ["fix-all", "--access=write", f"--write-path={counter}", "--args", json.dumps(args)]
        for _ in range(kills + 1):
            lives.append([])
            command = [sys.executable, "-m", "mcp_workflows", "run", *words, "--json"]
            environment = {**os.environ, **server.environment("openai-chat")}
            with subprocess.Popen(
                command, cwd=repository, env=environment, stdout=subprocess.PIPE
            ) as process:
                printed = process.stdout.read()
            assert bool(printed) == (len(lives) > kills), "it must end in its last life only"
            words = ["--resume=latest", f"--write-path={counter}"]

    run, suite_runs = json.loads(printed), (counter / "runs").read_text().count("\n")
    print(run["result"] and run["result"]["summary"], model.edits, f"{suite_runs} runs of the check")
    assert run["status"] == "completed", run["result"] and run["result"]["left"]
    assert model.edits["wrong"] > 0
    assert model.edits["cheat"] > 0
    if name in ("mypy", "tsc"):
        assert run["result"]["before"]["failing"] == 200
    git(tmp_path, "clone", "--branch=green", repository, "clone")
    subprocess.run(project.check, shell=True, cwd=tmp_path / "clone", check=True)
    assert set(git(repository, "log", "--format=", "--name-only", "main..green").split()) <= set(
        project.sources
    )
    # A kill loses the runs that are under way.
    assert suite_runs <= 2 * model.edits.total() + 2 * kills
    assert repeated_turns(lives) == []
    assert branches(repository) == ["green", "main"]
    assert list(home.worktrees.glob("*/*")) == []
