import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time

import pytest

from mcp_workflows.config.home import Home
from tests.saved_workflows.scripted import APPROVED, FAILS, account, answer, branches, commit, crew, is_review
from tests.support.model_server import Answer, ModelServer
from tests.support.projects import node_project, python_project
from tests.support.repository import git, write_files

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "symlinks", "confinement")]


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
    found = re.search(r"Your item: (.*)", request.first_prompt)
    return found[1] if found else "together"


def team(edits, reviews=None, missed=(), rules=()):
    """Each writer makes its edits for the round, or its last ones. Those that failed alone give up."""

    def write(request):
        rounds = edits.get(item_of(request), [account("gave_up")])
        return rounds[min(len(request.user_texts), len(rounds)) - 1]

    def review(request):
        return reviews[item_of(request)].pop(0) if reviews else APPROVED

    respond = crew(write, review, {"Search for what": list(missed), "few short rules": list(rules)})

    def together(request):
        if is_review(request) or item_of(request) != "together" or "Your items" not in request.first_prompt:
            return respond(request)
        if "together" in edits and not request.after_tool:
            return respond(request)
        return answer(account("done" if "together" in edits else "gave_up", {"said": "All.", "leftOut": []}))

    return together


IDLE = [account("not_needed")]


@pytest.mark.toolchains
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "kind",
    [Python, pytest.param(Node, marks=pytest.mark.skipif(not shutil.which("npm"), reason="needs Node"))],
)
def test_six_writers_give_one_tested_branch_across_a_kill(tmp_path, kind):
    files = {**kind.module("price", 1), **kind.test("price", "price", 1), **kind.module("shared", 0)}
    project = kind.make(tmp_path / "shop", files)
    edits = {
        "one": [kind.module("one", 1)],
        "two": [kind.module("two", 2)],
        "second try": [kind.module("three", 3) | kind.test("three", "three", 4), kind.module("three", 4)],
        # Its tests fail only if they import the worktree's code.
        "broken": [kind.module("price", "this is not code(")],
        "left": [kind.module("shared", 1), kind.module("shared", 12)],
        "right": [kind.module("shared", 2), kind.module("shared", 12)],
    }
    (shared,) = kind.module("shared", 0)
    # The first gate after the conflict is resolved waits to be killed.
    pause = f"! grep -q 12 {shared} || ! mkdir $WORKFLOW_SCRATCH/merging || sleep 500"
    args = {"task": "Change it.", "check": f"({pause}) && {kind.check}", "into": "landed", "items": [*edits]}
    before = (git(project, "rev-parse", "HEAD"), git(project, "status", "--short", "--ignored"))
    respond, both_began = team(edits), threading.Barrier(2)

    def conflicting(request):
        if item_of(request) in ("left", "right") and not (is_review(request) or request.tool_results):
            both_began.wait(300)
        return respond(request)

    with ModelServer(conflicting) as server:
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
        run = json.loads(start("run", "--resume", "latest").communicate()[0])

    result = run["result"]
    assert (run["status"], result["complete"], result["branch"]) == ("completed_with_errors", False, "landed")
    assert result["merged"] == ["one", "two", "second try", "left", "right"]
    assert {entry["item"]: entry["cause"] for entry in result["leftOut"]} == {"broken": "check"}
    assert "SyntaxError" in result["leftOut"][0]["output"]
    report = (Home.locate().runs / run["run_id"] / "report.md").read_text(encoding="utf-8")
    assert set(re.findall(r"git -C \S+ merge (\S+)", report)) == {"landed"}
    assert (git(project, "rev-parse", "HEAD"), git(project, "status", "--short", "--ignored")) == before
    assert branches(project) == ["landed", "main", result["leftOut"][0]["branch"]]

    git(project, "switch", "landed")
    assert subprocess.run(kind.check, shell=True, cwd=project, capture_output=True).returncode == 0
    assert (project / shared).read_text(encoding="utf-8") == kind.module("shared", 12)[shared]


async def test_only_what_passes_review_is_merged_or_offered(run, project):
    edits = {name: [{name: "first\n"}, {name: "second\n"}] for name in ("mended", "disputed", "unreviewed")}
    objection = {"reason": "Half done.", "approve": False}
    reviews = {
        "mended": [objection, APPROVED],
        "disputed": [objection] * 2,
        "unreviewed": [FAILS],
        "fine": [APPROVED],
    }
    edits |= {"fine": IDLE, "refused": [FAILS]}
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
    assert set(re.findall(r"git -C \S+ merge (\S+)", done.report)) == {done.result["branch"]}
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
    result = (await run("migrate", args, team({"src": IDLE}), access="write")).result
    assert (result["complete"], result["unchanged"]) == (True, ["src"])


async def test_paths_are_looked_up_in_the_base_and_each_must_be_there(run, project):
    git(project, "switch", "--quiet", "--create", "other")
    commit(project, {"src/c.py": ""})
    git(project, "switch", "--quiet", "main")
    args = {"task": "Change it.", "check": "true", "paths": ["src", "*.tsx"], "base": "other"}
    idle = team(dict.fromkeys(["src/b.py", "src/c.py"], IDLE))
    assert (await run("migrate", args, idle, access="write")).result["unchanged"] == ["src/b.py", "src/c.py"]
    misspelt = await run("migrate", args | {"paths": ["src", "scr"]}, idle, access="write")
    assert "no file in scr." in misspelt.error and not misspelt.requests


async def test_items_that_fail_alone_land_together(run, project):
    commit(project, {"def": "old\n", "use": "old\n"})
    edits = {name: [{name: "new\n"}] for name in ("def", "use")} | {
        "together": [{"def": "new\n", "use": "new\n"}]
    }
    args = {"task": "Rename it.", "check": "cmp def use", "items": ["def", "use"], "rounds": 1}
    done = await run("migrate", args, team(edits), access="write")
    assert done.status == "completed"
    assert done.result["merged"] == ["def", "use"]
    assert "- def\n- use" in done.prompts[0]
    assert branches(project) == ["main", done.result["branch"]]


@pytest.mark.jobs
async def test_old_failures_are_tolerated_and_gaps_are_named(run, project):
    odd = "src/it's $(touch x).py"
    commit(project, {odd: ""})
    write_files(project, {"src/new.py": ""})
    old = "echo 'a.py:1: error: Old  [misc]'; false"
    item_check = """ls {item} "{item}" './{item}' && ! grep -s bad changed"""
    args = {"task": "Do it.", "check": old, "itemCheck": item_check, "paths": ["src"]}
    edits = {odd: [{"changed": "bad\n"}, {"changed": "good\n"}], "src/b.py": IDLE}
    done = await run("migrate", args, team(edits, missed=["a.py:2"]), access="write")
    assert done.result["merged"] == [odd]
    assert git(project, "show", f"{done.result['branch']}:changed") == "good"
    assert "the check has 1 failure, and had 1 before" in done.result["summary"]
    assert [gap.split(":")[0] for gap in done.result["notCovered"]] == ["src/new.py", "No item covered a.py"]


MANY = {"task": "Do it.", "check": "true", "items": [f"m{number}" for number in range(21)]}


@pytest.mark.jobs
async def test_a_pilot_of_which_nothing_lands_stops_the_rest(run):
    done = await run("migrate", MANY, team({}), access="write")
    assert len(done.requests) == 3
    assert [each["cause"] for each in done.result["leftOut"]].count("pilot") == 18


@pytest.mark.jobs
async def test_the_pilots_setbacks_become_rules_for_the_rest(run):
    reviews = {"m0": [{"reason": "Keep the header.", "approve": False}, APPROVED]}
    respond = team({"m0": [{"m0": "1\n"}]}, reviews, rules=["Headers stay."])

    def ending_early(request):
        return Answer(error="bad_key") if "Headers stay." in request.first_prompt else respond(request)

    done = await run("migrate", MANY, ending_early, access="write", concurrency=1)
    [lessons] = [prompt for prompt in done.prompts if "few short rules" in prompt]
    assert "Keep the header." in lessons
    assert item_of(done.requests[-1]) == "m1"
    assert "Headers stay." in done.prompts[-1]
