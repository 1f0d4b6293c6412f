"""A result that may be wrong or partial reaches the status, and the posted report says why."""

import pytest

from mcp_workflows.reports.views import view_text
from tests.support.repository import make_repository, write_files

pytestmark = pytest.mark.anyio

WRITE = (
    "await worktree('w', {base: args}); await shell('mkdir -p new; echo x | tee f > new/g', {worktree: 'w'})"
)


@pytest.mark.parametrize(
    ("script", "why"),
    [
        (
            "return {report: 'Fine.', complete: false, notCovered: ['b.py was not read.']}",
            "b.py was not read.",
        ),
        ("return {'report': 'Fine.', 'complete': False, 'summary': 'Disputed.'}  # Python", "Disputed."),
        ("return {report: 'Fine.', found: new Set([1])}", "The result holds a Set"),
        ("return {report: 'Fine.', said: (await agent('a')).output}", "meta.dialect"),
        ("await agent(`Fix ${{file: 'a'}}`); return {report: 'Fine.'}", "JSON.stringify"),
    ],
)
async def test_a_doubt_is_an_error_also_in_a_resume(workflows, script, why):
    first = await workflows.run(script, model="mock", language="python" if "#" in script else "javascript")
    for outcome in (first, await workflows.run(resume=first.id)):
        assert outcome.status == "completed_with_errors"
        assert outcome.json["failures"] == {"incomplete": 1}
        assert why in view_text(outcome.run, "report")


@pytest.mark.parametrize(
    "script",
    [
        "return {complete: true, parts: [{complete: false}]}",
        "return await agent('a', {colour: 'red', agentType: 'unknown'})",
        "return await agent(`Why does it print ${args}?`)",
    ],
)
async def test_a_good_run_stays_completed(workflows, script):
    assert (await workflows.run(script, args="[object Object]", model="mock")).status == "completed"


async def test_the_gaps_of_a_dry_run_are_no_error(workflows):
    assert (await workflows.run("return {complete: false}", model="mock", dry_run=True)).status == "completed"


@pytest.mark.needs("bash", "confinement")
@pytest.mark.parametrize(
    ("edited", "base", "status"),
    [
        ("f", None, "completed_with_errors"),
        ("new/g", None, "completed_with_errors"),
        ("new/other", None, "completed"),
        ("f", "working-tree", "completed"),
    ],
)
async def test_uncommitted_work_is_a_doubt_only_in_files_that_the_work_changes(
    workflows, edited, base, status
):
    write_files(make_repository(workflows.project, {"f": "start\n"}), {edited: "mine\n"})
    assert (await workflows.run(WRITE, args=base, access="write", model="mock")).status == status
