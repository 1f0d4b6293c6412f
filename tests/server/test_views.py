import subprocess

import pytest

from tests.support.client import COMMAND, Place, connect
from tests.support.repository import make_repository

pytestmark = pytest.mark.anyio


async def test_a_long_diff_is_read_in_pages_and_the_command_prints_the_same(tmp_path):
    place = Place(tmp_path, MCP_WORKFLOWS_MODEL="mock")
    make_repository(place.project, {})
    script = """
        await worktree('numbers')
        await shell('seq 3000 > numbers.txt', { worktree: 'numbers' })
        await agent('Count them')"""
    async with connect(place, "legacy") as assistant:
        run = await assistant.run(script, access="write")
        pages = await assistant.pages(run_id=run.id, view="diff", agent=2)
        assert "By script line:\n  line 4: 1 call" in await assistant.status(run.id, view="cost")
        assert "numbers.txt +3,000 -0 [new]" in await assistant.status(run.id, view="agent", agent=2)
    command = [COMMAND, "status", run.id, "--view", "diff"]
    printed = subprocess.run(command, env=place.environment, capture_output=True, text=True).stdout
    assert len(pages) > 1
    assert "".join(pages).endswith("+2999\n+3000")
    assert printed == "".join(pages) + "\n"
