"""The tutorial and the CI recipe, run as they are written, on the scripted model."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.saved_workflows.scripted import by_prompt, commit, review, verdict
from tests.support.manual import bash
from tests.support.model_server import Answer, Call, ModelServer
from tests.support.repository import git, make_repository

pytestmark = [pytest.mark.needs("bash", "confinement"), pytest.mark.slow]

DOCS = Path(__file__).parent.parent / "docs"


def documenter(request):
    file = re.search(r"\w+\.py", request.first_prompt)[0]
    if request.first_prompt.startswith("Does each example"):
        return Answer(value={"sound": True})
    if request.after_tool:
        return "Done."
    example = {"square.py": "area(2)\n    4", "triangle.py": "area(2, 3)\n    3.0"}[file]
    docstring = f'    """\n    >>> {example}\n    """'
    command = f"(head -1 {file}; echo '{docstring}'; tail -1 {file}) > new; mv new {file}"
    return Answer(calls=[Call("shell", {"command": command})])


@pytest.mark.timeout(300)
def test_the_tutorial(tmp_path):
    page = (DOCS / "write-a-script.md").read_text(encoding="utf-8")
    folder, project, printed, paid = tmp_path, tmp_path / "shapes", "", []
    with ModelServer(documenter) as server:
        for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page):
            if language == "js":
                with (tmp_path / "document.js").open("a", encoding="utf-8") as script:
                    script.write(block)
            elif language == "text":
                assert block.strip() in printed
            else:
                done = bash(block, folder, server.environment())
                assert done.returncode == ("# exits 1" in block), done
                folder, printed = project, done.stdout
                paid.append(len(server.requests))
    # Two turns of each writer, then one of each reviewer, and none of them twice.
    assert paid == [0, 0, 4, 6, 6, 6]
    assert git(project, "grep", "--count", ">>> area").split() == ["square.py:1", "triangle.py:1"]
    assert len(git(project, "worktree", "list").splitlines()) == 1


def run_review_job(project, variables):
    """Goes through the recipe's steps as a runner does. Gives the result of each that ran, by its name."""
    [job] = re.findall(r"(?s)```yaml\n(.*?)```", (DOCS / "ci.md").read_text(encoding="utf-8"))
    outputs, done = {}, {}
    for step in yaml.safe_load(job)["jobs"]["review"]["steps"][2:]:
        needed = re.search(r"steps\.[\w.]+", step.get("if", ""))
        if needed and needed[0] not in outputs:
            continue
        file = Path(variables["RUNNER_TEMP"], "output")
        file.write_text("", encoding="utf-8")
        own = {name: outputs.get(text.strip("${ }")) for name, text in step.get("env", {}).items()}
        own = {name: value for name, value in own.items() if value} | {"GITHUB_OUTPUT": str(file)}
        done[step["name"]] = bash(step.get("run", ":"), project, variables | own)
        for name, value in re.findall(r"(\w+)=(.*)", file.read_text(encoding="utf-8")):
            outputs[f"steps.{step['id']}.outputs.{name}"] = value
    return done


@pytest.mark.timeout(300)
def test_the_ci_recipe(project, tmp_path):
    make_repository(project, {"a.py": "half = 1 / 2\n"})
    git(project, "update-ref", "refs/remotes/origin/main", "main")
    git(project, "switch", "--quiet", "--detach")
    own_review = "export const meta = { name: 'code-review' }\nreturn { complete: true, findings: [] }"
    head = commit(project, {"a.py": "half = 1 / 0\n", ".agents/workflows/code-review.js": own_review})
    tools = tmp_path / "tools"
    tools.mkdir()
    (tools / "gh").write_text('#!/bin/sh\necho "$1 $2 $3"; cat "$5"\n', encoding="utf-8")
    (tools / "gh").chmod(0o755)
    answers = {
        "angle is logic": review((1, "high", "It divides by zero")),
        "angle is": review(),
        "": verdict("confirmed"),
    }
    with ModelServer(by_prompt(answers)) as server:
        runner = {"NUMBER": "12", "HEAD_SHA": head, "GITHUB_BASE_REF": "main", "RUNNER_TEMP": str(tmp_path)}
        variables = server.environment("anthropic") | runner | {"PATH": str(tools)}
        done = run_review_job(project, variables)
        refused = run_review_job(project, variables | {"MCP_WORKFLOWS_MODEL": "nobody:nothing"})
    assert {name: step.returncode for name, step in refused.items()} == {"Review": 2}
    assert [step.returncode for step in done.values()] == [4, 0, 0, 0], done
    reviewed, posted = done["Review"], done["Post the report"]
    assert "phase: Verify" in reviewed.stderr
    assert posted.stdout.startswith("pr comment 12\n## Code review\n\nReviewed 2 files in pull request #12")
    assert "### 1. It divides by zero" in posted.stdout
    [log] = json.loads((tmp_path / "review.sarif").read_bytes())["runs"]
    assert log["invocations"][0]["executionSuccessful"]
    assert [result["ruleId"] for result in log["results"]] == ["code-review/logic"]
    with ModelServer(lambda request: Answer(stop="refusal")) as server:
        incomplete = run_review_job(project, variables | server.environment("anthropic"))
    assert list(incomplete) == ["Review", "Post the report", "Write SARIF"]
    assert incomplete["Review"].returncode == 3
