import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter

import pytest

from mcp_workflows.config.home import Home
from tests.saved_workflows.scripted import FAILS, answer, commit
from tests.support.model_server import Answer, Call, ModelServer
from tests.support.projects import node_project, python_project
from tests.support.repository import git, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "symlinks", "confinement")]

SOUND = {"reason": "Fine.", "sound": True}


class Python:
    check = ".venv/bin/runner"
    make = staticmethod(python_project)

    @staticmethod
    def module(name, value):
        return {f"src/shop/{name}.py": f"VALUE = {value}\n"}

    @staticmethod
    def test(name, module, value):
        body = f"class Test(unittest.TestCase):\n    def test(self):\n        assert VALUE == {value}\n"
        return {f"test_{name}.py": f"import unittest\nfrom shop.{module} import VALUE\n{body}"}


class Node:
    check = "npm test"
    make = staticmethod(node_project)

    @staticmethod
    def module(name, value):
        return {f"packages/shop/{name}.js": f"exports.value = {value}\n"}

    @staticmethod
    def test(name, module, value):
        assertion = (
            f"require('assert').equal(require('double')(require('shop/{module}').value), 2 * {value})\n"
        )
        return {f"{name}.test.js": assertion}


def item_of(request):
    return re.search(r"item: (.*)", request.first_prompt)[1]


def team(edits, reviews=None, resolution=None):
    """Each writer makes its edits for the round, or its last ones."""

    def respond(request):
        if request.first_prompt.startswith("Review"):
            return answer(reviews[item_of(request)].pop(0) if reviews else SOUND)
        if request.after_tool:
            return "Done."
        if "Your item" in request.first_prompt:
            rounds = edits[item_of(request)]
            files = rounds[min(len(request.user_texts), len(rounds)) - 1]
        else:
            files = resolution
        if not isinstance(files, dict):
            return answer(files)
        commands = (f"cat > {name} <<'END'\n{text}END\n" for name, text in files.items())
        return Answer(calls=[Call("shell", {"command": f"# {len(request.user_texts)}\n{''.join(commands)}"})])

    return respond


@pytest.mark.toolchains
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "kind",
    [Python, pytest.param(Node, marks=pytest.mark.skipif(not shutil.which("npm"), reason="needs Node"))],
)
def test_eight_writers_give_one_tested_branch_across_a_kill(tmp_path, kind):
    files = {**kind.module("price", 1), **kind.test("price", "price", 1), **kind.module("shared", 0)}
    project = kind.make(tmp_path / "shop", files)
    edits = {
        "one": [kind.module("one", 1)],
        "two": [kind.module("two", 2)],
        "second try": [kind.module("three", 3) | kind.test("three", "three", 4), kind.module("three", 4)],
        # Its tests fail only if they import the worktree's code.
        "broken": [kind.module("price", "this is not code(")],
        "left": [kind.module("shared", 1)],
        "right": [kind.module("shared", 2)],
        "dearer": [kind.module("price", 5) | kind.test("price", "price", 5)],
        "counts on the price": [kind.test("old", "price", 1)],
    }
    (shared,) = kind.module("shared", 0)
    # The first gate after the conflict is resolved waits to be killed.
    pause = f"! grep -q 12 {shared} || ! mkdir $WORKFLOW_SCRATCH/merging || sleep 500"
    args = {"task": "Change it.", "check": f"({pause}) && {kind.check}", "into": "landed", "items": [*edits]}
    before = (git(project, "rev-parse", "HEAD"), git(project, "status", "--short", "--ignored"))

    with ModelServer(team(edits, resolution=kind.module("shared", 12))) as server:
        environment = {**os.environ, **server.environment("openai-chat")}

        def start(*words):
            command = [sys.executable, "-m", "mcp_workflows", *words, "--json"]
            return subprocess.Popen(command, cwd=project, env=environment, stdout=subprocess.PIPE)

        with start(
            "run", "migrate", "--access", "write", "--args", json.dumps({**args, "rounds": 2})
        ) as first:
            while not any(Home.locate().scratch.glob("*/merging")):
                assert first.poll() is None, first.stdout.read()
                time.sleep(0.05)
            first.kill()
        paid = len(server.requests)
        assert git(project, "rev-parse", "landed") == before[0]
        run = json.loads(start("run", "--resume", "latest").communicate()[0])
        assert len(server.requests) == paid

    result = run["result"]
    assert (run["status"], result["complete"], result["branch"]) == ("completed_with_errors", False, "landed")
    assert result["merged"] == ["one", "two", "second try", "left", "right", "dearer"]
    left_out = {entry["item"]: entry["cause"] for entry in result["leftOut"]}
    assert left_out == {"broken": "check", "counts on the price": "gate"}
    assert "SyntaxError" in result["leftOut"][0]["output"]
    facts = {tree["name"]: (tree["gate"], tree["merged"]) for tree in run["worktrees"]}
    assert Counter(facts[name] for name in facts if name != "landed") == {
        ("passed", True): 6,
        ("passed", False): 1,
        ("failed", False): 1,
    }
    report = (Home.locate().runs / run["run_id"] / "report.md").read_text(encoding="utf-8")
    assert re.findall(r"to merge: .* (\S+)", report) == ["landed"]
    assert (git(project, "rev-parse", "HEAD"), git(project, "status", "--short", "--ignored")) == before

    git(project, "switch", "landed")
    assert subprocess.run(kind.check, shell=True, cwd=project, capture_output=True).returncode == 0
    assert (project / shared).read_text(encoding="utf-8") == kind.module("shared", 12)[shared]
    assert len(json.loads(start("clean", "--merged").communicate()[0])["removed_branches"]) == 6


async def test_only_what_passes_review_is_merged_or_offered(run, project):
    edits = {name: [{name: "first\n"}, {name: "second\n"}] for name in ("mended", "disputed", "unreviewed")}
    objection = {"reason": "Half done.", "sound": False}
    reviews = {
        "mended": [objection, SOUND],
        "disputed": [objection] * 2,
        "unreviewed": [FAILS],
        "fine": [SOUND],
    }
    edits |= {"fine": ["Nothing to do."], "refused": [FAILS]}
    args = {"task": "Do it.", "check": "true", "items": [*edits, "extra"], "rounds": 2, "maxItems": 5}
    done = await run("migrate", args, team(edits, reviews), access="write")
    assert (done.status, done.result["merged"], done.result["unchanged"]) == (
        "completed_with_errors",
        ["mended"],
        ["fine"],
    )
    assert [entry["cause"] for entry in done.result["leftOut"]] == ["review", "review", "agent", "limit"]
    assert git(project, "diff", "--name-only", "main", done.result["branch"]) == "mended"
    assert git(project, "show", f"{done.result['branch']}:mended") == "second"
    assert re.findall(r"to merge: .* (\S+)", done.report) == [done.result["branch"]]
    assert any("Half done." in prompt for prompt in done.prompts)


async def test_paths_uncommitted_work_and_setup(run, project):
    write_files(project, {"needed": "", ".gitignore": "built\n"})
    edits = {name: [{name: "changed\n"}] for name in ("a.py", "src/b.py")}
    args = {
        "task": "Do it.",
        "check": "test -e needed && cmp a.py built || grep -q changed a.py",
        "paths": ["*.py"],
    }
    args |= {"base": "working-tree", "setup": "cp a.py built", "into": "all/done"}
    done = await run("migrate", args, team(edits), access="write")
    assert (done.status, done.result["merged"]) == ("completed", ["a.py", "src/b.py"])
    again = await run("migrate", args, team({}), access="write", resume=done.id)
    assert (again.result, again.prompts) == (done.result, [])
    assert git(project, "diff", "--name-only", "main", "all/done").split() == [
        ".gitignore",
        "a.py",
        "needed",
        "src/b.py",
    ]


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ({"check": "echo Out of order; exit 7", "items": ["a"]}, "exits with 7 before any change"),
        ({"items": ["a"], "into": "main"}, "main exists"),
        ({"items": ["a"], "into": "main/x"}, "beside main"),
        ({"items": ["a"], "into": "a..b"}, "name of a branch"),
        ({"items": ["a"], "base": "nowhere"}, "nowhere"),
        ({"items": ["a"], "setup": "echo No compiler; false"}, "No compiler"),
        ({"paths": ["*.rs"]}, "tracks no file"),
        ({}, "either items or paths"),
    ],
)
async def test_what_cannot_work_fails_before_anything_is_spent(run, project, args, error):
    done = await run("migrate", {"task": "Do it.", "check": "true", **args}, team({}), access="write")
    assert (done.status, done.prompts) == ("failed", [])
    assert error in done.error
    assert git(project, "branch", "--format=%(refname:short)") == "main"


async def test_a_change_to_an_ignored_file_is_left_out(run, project):
    commit(project, {".gitignore": "gen.py\n"})
    args = {"task": "Change it.", "check": "true", "items": ["gen.py"]}
    result = (await run("migrate", args, team({"gen.py": [{"gen.py": "new\n"}]}), access="write")).result
    assert (result["complete"], result["unchanged"], result["leftOut"][0]["cause"]) == (False, [], "unsaved")


async def test_what_the_check_builds_inside_an_item_is_not_its_change(run, project):
    commit(project, {".gitignore": "*.out\n"})
    args = {"task": "Change it.", "check": "touch src/a.out", "items": ["src"]}
    result = (await run("migrate", args, team({"src": ["Done."]}), access="write")).result
    assert (result["complete"], result["unchanged"]) == (True, ["src"])


async def test_paths_are_looked_up_in_the_base_and_each_must_be_there(run, project):
    git(project, "switch", "--quiet", "--create", "other")
    commit(project, {"src/c.py": ""})
    git(project, "switch", "--quiet", "main")
    args = {"task": "Change it.", "check": "true", "paths": ["src", "*.tsx"], "base": "other"}
    idle = team(dict.fromkeys(["src/b.py", "src/c.py"], ("Done.",)))
    assert (await run("migrate", args, idle, access="write")).result["unchanged"] == ["src/b.py", "src/c.py"]
    misspelt = await run("migrate", args | {"paths": ["src", "scr"]}, idle, access="write")
    assert "no file in scr." in misspelt.error and not misspelt.requests
