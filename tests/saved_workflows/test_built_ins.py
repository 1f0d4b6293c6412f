"""What holds for every built-in workflow, and for its example in the manual."""

import re
import shlex
from pathlib import Path

import pytest

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.schemas import check_schema
from mcp_workflows.scripts.checks import check_script
from mcp_workflows.scripts.reading import BUILT_IN, load_script
from tests.saved_workflows.scripted import branches, commit
from tests.support.repository import git

pytestmark = pytest.mark.anyio

MANUAL = (Path(__file__).parents[2] / "docs/reference/saved-workflows.md").read_text(encoding="utf-8")
EXAMPLES = {
    words[0]: words for words in map(shlex.split, re.findall(r"^mcp-workflows run (.*)", MANUAL, re.M))
}
PATHS = sorted(path for path in BUILT_IN.iterdir() if path.is_file())


def launch(name):
    words = EXAMPLES[name]
    access = words[words.index("--access") + 1] if "--access" in words else "read"
    return {
        "name": name,
        "args": words[-1],
        "access": Access(access),
        "web": "--web" in words,
        "model": "mock",
    }


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.name)
def test_it_passes_its_own_check_and_its_args_are_documented(path):
    script = load_script(path)
    assert (script.name, script.dialect, check_script(script)) == (path.stem, "value", [])
    check_schema(script.meta.args)
    section = MANUAL.partition(f"### {path.stem.removesuffix('-child')}\n")[2].partition("### ")[0]
    shared = MANUAL.partition("### ")[0] if script.meta.access == "write" else ""
    assert [name for name in script.meta.args["properties"] if f"`{name}`" not in shared + section] == []


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in PATHS} - {"compose-child", "fix-all", "gated-fix"})
)
async def test_its_example_runs_on_mock(workflows, project, name):
    git(project, "switch", "--quiet", "--create", "work")
    commit(project, {"test_a.py": "def test_a():\n    pass\n"})
    done = await workflows.run(**launch(name))
    assert done.status == "completed"
    assert done.result["notCovered"] == []
    assert done.result["report"].startswith("#")
    assert all(
        done.run.reader.detail(call.record).asked.effort
        for call in done.state.calls
        if call.function == "agent"
    )
    assert done.json["agents"]["succeeded"] > 1


@pytest.mark.parametrize("name", ["fix-all", "gated-fix"])
async def test_the_mock_edits_nothing_and_so_fixes_nothing(workflows, project, name):
    commit(project, {"broken.py": "def\n"})
    done = await workflows.run(**launch(name))
    assert done.status == "completed_with_errors"
    assert done.result["complete"] is False


@pytest.mark.parametrize("name", ["code-review", "fan-out-audit"])
async def test_a_dry_run_reaches_the_verifiers(workflows, project, name):
    git(project, "switch", "--quiet", "--create", "work")
    commit(project, {"one.py": "1\n"})
    done = await workflows.run(**launch(name), dry_run=True)
    assert done.status == "completed"
    assert "Verify" in {call.phase for call in done.state.calls}


@pytest.mark.parametrize("name", ["implement", "best-of", "migrate"])
async def test_a_dry_run_of_a_job_reaches_its_reviewers_and_makes_no_branch(workflows, project, name):
    done = await workflows.run(**launch(name), dry_run=True)
    assert done.status == "completed"
    assert "reviewer" in {call.role for call in done.state.calls}
    assert branches(project) == ["main"]


async def test_a_dry_run_does_not_take_its_unrun_check_for_a_pass(workflows):
    done = await workflows.run(**launch("gated-fix") | {"args": {"check": "false"}}, dry_run=True)
    assert [call.phase for call in done.state.calls if call.function == "agent"] == ["Fix", "Review"]


async def test_the_manuals_script_runs(workflows):
    [script] = re.findall(r"```js\n(.*?)```", MANUAL, re.S)
    done = await workflows.run(script, args='{"files": ["a.py", "src/b.py"]}', model="mock")
    assert (done.status, len(done.result)) == ("completed", 2)
