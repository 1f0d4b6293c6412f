"""What took more than one attempt is shown, though it is no error."""

import pytest

from mcp_workflows.domain.status import Miss
from mcp_workflows.reports.html import html_report
from mcp_workflows.reports.status import status_text
from mcp_workflows.reports.views import view_text
from mcp_workflows.reports.wording import MISSES
from tests.support.model_server import Answer, ModelServer, in_turn
from tests.support.repository import make_repository

pytestmark = pytest.mark.anyio


def test_every_reason_to_run_again_has_words():
    assert MISSES.keys() == set(Miss)


async def test_schema_repairs_are_counted(workflows):
    with ModelServer(in_turn(*(Answer(value={"n": n}) for n in ("a", "b", 1)))) as server:
        workflows.use(server)
        done = await workflows.run("await agent('count', {schema: {properties: {n: {type: 'integer'}}}})")
    assert "#1 count met its schema after 2 repairs" in status_text(done.state, 8000)
    assert "2 schema repairs" in view_text(done.run, "agents")


@pytest.mark.needs("bash", "confinement")
async def test_a_recovered_gate_and_rejected_work_are_no_failed_calls(workflows):
    make_repository(workflows.project, {"a": "a"})
    script = """const gate = 'test -e ran || { echo ....F; echo "KeyError: id"; exit 1; }'
        await agent('a', {label: 'fix', isolation: 'worktree', gate})
        await shell('touch ran', {worktree: 'fix'}); await agent('b', {resume: 'fix', gate})
        await worktree('fix', {reject: 'It is wrong.'}); await git(['status'])"""
    done = await workflows.run(script, model="mock", access="write")
    text = status_text(done.state, 8000)
    assert text.partition("\n")[0].endswith(": 1 of 2 calls succeeded, 1 worktree rejected, 1 recovered")
    assert "At first: The gate exited with code 1: KeyError: id" in text
    assert "Script errors" not in text
    assert "It is wrong." in html_report(done.run)
