"""The saved workflows in the tool's description, and the notices that the lists have changed."""

import json
from contextlib import AsyncExitStack

import anyio
import pytest

from tests.support.client import MODES, Place, connect
from tests.support.repository import write_files

pytestmark = pytest.mark.anyio


def save(place, uses):
    metas = {name: json.dumps({"name": name, "whenToUse": use}) for name, use in uses.items()}
    write_files(place.project, {f".agents/workflows/{name}.py": f"meta = {m}" for name, m in metas.items()})


@pytest.mark.parametrize("mode", MODES)
async def test_a_workflow_that_anyone_saves_is_announced_and_described_within_the_limit(tmp_path, mode):
    async with connect(Place(tmp_path), mode) as assistant, AsyncExitStack() as stack:
        client = assistant.client

        async def description():
            text = (await client.list_tools()).tools[0].description
            assert len(text.encode()) < 4096
            return text

        built_in = await description()
        assert "- code-review: To review" in built_in
        assert "compose" not in built_in
        assert all(word in built_in for word in ("worktree(", "merge(", "git(", "vote(", "migrate"))
        assert client.server_capabilities.tools.list_changed
        if mode == "auto":
            lists = {f"{kind}_list_changed": True for kind in ("tools", "prompts", "resources")}
            await stack.enter_async_context(client.listen(**lists))

        save(assistant.place, {"triage": "To sort\nnew bugs."})
        expected = {f"notifications/{kind}/list_changed" for kind in ("tools", "prompts", "resources")}
        with anyio.fail_after(30):
            while not expected <= {notice.method for notice in assistant.notices}:
                await anyio.sleep(0.05)
        assert "\n- triage: To sort new bugs.\n" in await description()

        save(assistant.place, {f"job-{number}": "é" * 500 for number in range(10)})
        crowded = await description()
        assert all(f"\n- {name}" in crowded for name in ("job-9", "structured-findings"))
        save(assistant.place, {f"job-{number}-{'x' * 50}": "" for number in range(80)})
        assert (await description()).endswith(" more")


async def test_a_teams_workflows_keep_their_use_when_the_built_in_ones_must_lose_theirs(tmp_path):
    async with connect(Place(tmp_path), MODES[0]) as assistant:
        save(assistant.place, {f"team-{number}": "Before a release. " * 8 for number in range(9)})
        text = (await assistant.client.list_tools()).tools[0].description
    assert text.count(": Before a release.") == 9 and "- code-review\n" in text
