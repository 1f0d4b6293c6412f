import logging

import pytest

from mcp_workflows.domain.errors import Refusal
from tests.support.world import World

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("level", ["", "debug"])
async def test_a_runs_log_keeps_its_own_tracebacks_and_never_a_key(workflows, monkeypatch, level):
    async def broken(task, link):
        logging.getLogger("some_sdk").debug("Authorization: anything")
        raise RuntimeError(f"{task.prompt} with sk-0123456789 at https://me:hunter2@example.com")

    World(monkeypatch).run = broken
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789")
    monkeypatch.setenv("MCP_WORKFLOWS_LOG", level)
    runs = [await workflows.start("await agent(args, {colour: 1})", args=name) for name in ("mine", "theirs")]
    log = (await workflows.finish(runs[0])).run.folder.log.read_text(encoding="utf-8")
    assert "Traceback" in log
    assert "RuntimeError: mine with [hidden] at https://[hidden]@example.com" in log
    assert "has no option 'colour'" in log
    assert "theirs" not in log
    assert "Authorization" not in log
    assert ("CallStarted" in log) == (level == "debug")


async def test_an_unknown_log_level_is_refused(workflows, monkeypatch):
    monkeypatch.setenv("MCP_WORKFLOWS_LOG", "loud")
    with pytest.raises(Refusal, match="one of debug"):
        await workflows.start("return 1", model="mock")
