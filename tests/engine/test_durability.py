"""A journal that stops taking writes, at every possible moment."""

import itertools
import random
import shutil

import pytest

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.store.journal import Journal

pytestmark = pytest.mark.anyio

SCRIPT = "return await pipeline(['a', 'b', 'c'], x => agent(x), (_, x) => agent(x + x))"
PROMPTS = {"a", "b", "c", "aa", "bb", "cc"}


def lose_writes_from(number, patch):
    """As in a crash, nothing is stored from the Nth commit on."""
    commit, commits = Journal.commit, itertools.count(1)

    def faulty_commit(journal):
        if not journal.complete and next(commits) == number:
            journal._db.execute("PRAGMA query_only = ON")
        commit(journal)

    patch.setattr(Journal, "commit", faulty_commit)


def prompts_with(state, *statuses):
    return {call.title for call in state.calls if call.status in statuses}


@pytest.mark.parametrize("resumed", [False, True])
async def test_a_crash_at_any_write_loses_nothing_that_was_recorded(workflows, world, monkeypatch, resumed):
    world.reset(failing=["b", "cc"])
    old = (await workflows.run(SCRIPT)).id if resumed else None
    inherited = {"a", "aa", "c"} if resumed else set()
    for number in itertools.count(1):
        world.reset()
        with monkeypatch.context() as patch:
            lose_writes_from(number, patch)
            crashed = await workflows.run(SCRIPT, resume=old, concurrency=2)
        if crashed.status == "completed":
            break
        assert crashed.status == "failed"
        assert "cannot be written" in crashed.error
        stored = workflows.app.store.find(crashed.id).state()
        assert stored.status == "interrupted"
        assert set(world.started) <= prompts_with(stored, "succeeded", "uncertain"), (
            "started before its intent"
        )
        finished = prompts_with(stored, "succeeded") | inherited
        assert {prompt[0] for prompt in world.started if len(prompt) == 2} <= finished, "seen before stored"

        world.reset()
        assert (await workflows.run(resume=crashed.id)).status == "completed"
        assert sorted(world.started) == sorted(PROMPTS - finished)
    assert number > 4


async def test_a_full_disk_stops_the_run_with_that_cause(workflows, world):
    def fill_the_disk():
        if len(world.started) == 5:
            run._owned.journal._db.execute("PRAGMA max_page_count = 1")

    texts = [random.Random(seed).randbytes(9000).hex() for seed in range(50)]
    world.reset(on_start=fill_the_disk)
    run = await workflows.start("for (const text of args) await agent(text)", args=texts)
    outcome = await workflows.finish(run)
    assert outcome.status == "failed"
    assert "disk is full" in outcome.error
    assert len(world.started) == 5
    world.reset()
    assert (await workflows.run(resume=outcome.id)).json["agents"]["replayed"] >= 4


async def test_a_home_that_cannot_be_written_refuses_the_launch(workflows, world):
    workflows.app.home.data_dir.mkdir()
    workflows.app.home.runs.write_text("a file in the way")
    with pytest.raises(Refusal, match=r"cannot be recorded.*MCP_WORKFLOWS_HOME"):
        await workflows.start(SCRIPT)
    assert world.started == []


async def test_a_run_whose_folder_is_removed_stops_spending(workflows, world):
    world.reset(on_start=lambda: len(world.started) == 3 and shutil.rmtree(run.folder.path))
    run = await workflows.start("for (let i = 0; i < 500; i++) await agent(`${i}`)")
    await run.closed()
    state = workflows.app.find(run.folder.run_id).state()
    assert (state.status, len(world.started)) == ("failed", 3)
    assert "was removed" in state.error.message
    assert "is safe" not in state.error.message
