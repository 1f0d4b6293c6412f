"""Replay over random scripts with lanes, worktrees and gates, killed in mid-call, on real files."""

import asyncio
import itertools
import json
import random
from collections import Counter

import pytest

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import Capabilities, Reply
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import first_of
from tests.support.repository import make_repository

pytestmark = [pytest.mark.anyio, pytest.mark.needs("bash", "confinement")]

# Returns each call whose agent, in its first turn, missed a write to its place that the script had seen.
INTERPRETER = """
const writes = {}, stale = [], serials = {}
async function walk(node) {
  if (node.seq) { for (const child of node.seq) await walk(child); return }
  if (node.par) return parallel(node.par.map(child => () => walk(child)), { concurrency: node.lanes })
  const { prompt, access, gate, place } = node
  const before = [...(writes[place] ??= [])]
  const where = place === 'own' ? { isolation: 'worktree' } : place === 'shared' ? { worktree: 'shared' } : {}
  const text = await agent(prompt, { access, gate, ...where })
  if (text === null) return
  const answer = JSON.parse(text)
  if (!before.every(write => answer.seen.includes(write))) stale.push({ prompt, before, answer })
  if (answer.wrote && place !== 'own') writes[place].push(answer.wrote)
  serials[prompt] = answer.serial
}
await worktree('shared')
await walk(args)
return { stale, serials: Object.entries(serials).sort() }
"""
TURNS = 3


@pytest.fixture(autouse=True)
def patient_interruptions(monkeypatch):
    """A real owner exits. Here a worktree that it left half made would go on being made beside its resume."""
    monkeypatch.setattr("mcp_workflows.engine.run._HURRIED_SECONDS", 60)


class Agents:
    """Each looks at its folder in its first turn, and one whose prompt says so writes in its second."""

    def __init__(self, world):
        world.capabilities, world.run = Capabilities(reports_effects=True), self.run
        self.finished_turns = Counter()
        self._serials = itertools.count(1)
        self.reset(0)

    def reset(self, seed, kill_at=None, failures=None):
        self.sent, self.killed = 0, asyncio.Event()
        self._chance, self._kill_at, self._failures = random.Random(seed), kill_at, failures or {}

    async def run(self, task, link):
        folder = task.scope.directory
        state = json.loads(task.conversation or "null") or {"prompt": task.prompt.split("\n")[0], "turn": 0}
        while state["turn"] < TURNS:
            await link.turn()
            self.sent += 1
            if self.sent == self._kill_at:
                self.killed.set()
            await asyncio.sleep(self._chance.choice([0, 0, 0.001, 0.003]))
            if state["turn"] == 0:
                await link.before_tool("read")
                state |= {"serial": next(self._serials), "seen": [path.name for path in folder.glob("w*")]}
            elif cause := self._failures.get((state["prompt"], state["turn"])):
                raise CallFailure(cause, "It failed.")
            elif state["turn"] == 1 and "edit" in state["prompt"] and task.scope.access is not Access.READ:
                await link.before_tool("edit")
                state["wrote"] = f"w{state['serial']}"
                (folder / state["wrote"]).touch()
            self.finished_turns[state["serial"], state["turn"]] += 1
            state["turn"] += 1
            link.checkpoint(json.dumps(state))
        return Reply(json.dumps(state))

    async def close(self):
        pass


def random_tree(chance, names, depth=0):
    if depth == 2 or (depth and chance.random() < 0.3):
        return {
            "prompt": f"{chance.choice(['edit', 'look'])} {next(names)}",
            "access": chance.choice(["read", "write", "write"]),
            "place": chance.choice(["workspace", "workspace", "workspace", "own", "shared"]),
            "gate": chance.choice([None] * 7 + ["true"]),
        }
    children = [random_tree(chance, names, depth + 1) for _ in range(chance.randint(2, 4))]
    return chance.choice([{"seq": children}, {"par": children}, {"par": children, "lanes": 2}])


def leaves(node):
    return (
        [node]
        if "prompt" in node
        else [leaf for child in node.get("seq") or node["par"] for leaf in leaves(child)]
    )


def edited(node, chance, names):
    if "prompt" in node:
        return chance.choice(
            [node] * 8 + [{**node, "gate": f"true {next(names)}"}, random_tree(chance, names, 2)]
        )
    kind = "seq" if "seq" in node else "par"
    children = [edited(child, chance, names) for child in node[kind]]
    return {**node, kind: chance.sample(children, len(children)) if chance.random() < 0.2 else children}


async def troubled_run(workflows, agents, chance, tree, resume, failures=None):
    agents.reset(chance.random(), chance.randint(1, TURNS * len(leaves(tree))), failures)
    concurrency = chance.choice([1, 3, 16])
    run = await workflows.start(
        INTERPRETER, args=tree, access="write", resume=resume, concurrency=concurrency
    )
    await first_of(run.closed, agents.killed.wait)
    await run.interrupt()
    outcome = await workflows.finish(run)
    assert outcome.status != "failed", outcome
    assert outcome.result is None or outcome.result["stale"] == []
    return outcome.id


async def finish_and_replay(workflows, agents, chance, tree, resume):
    agents.reset(chance.random())
    whole = await workflows.run(args=tree, resume=resume)
    assert whole.result["stale"] == [], whole
    assert whole.json["agents"]["succeeded"] == whole.json["agents"]["total"], whole
    # An edit of the script may have left the work of a replaced call in a worktree.
    assert [error for error in whole.state.errors if "still holds the edits" not in error.message] == []
    agents.reset(chance.random())
    again = await workflows.run(resume=whole.id)
    assert (again.result, again.json["misses"], agents.sent) == (whole.result, {}, 0)
    assert again.status == whole.status
    assert set(agents.finished_turns.values()) == {1}, "a finished turn was sent again"


@pytest.mark.parametrize("seed", range(8))
async def test_however_often_a_script_is_killed_each_turn_is_paid_for_once(workflows, world, seed):
    make_repository(workflows.project, {"a": ""})
    chance, agents, last = random.Random(seed), Agents(world), None
    tree = random_tree(chance, itertools.count())
    for _ in range(3):
        last = await troubled_run(workflows, agents, chance, tree, last)
    await finish_and_replay(workflows, agents, chance, tree, last)
    assert agents.finished_turns.total() == TURNS * len(leaves(tree))


@pytest.mark.parametrize("seed", range(12))
async def test_no_answer_is_stale_after_kills_failures_and_edits(workflows, world, seed):
    make_repository(workflows.project, {"a": ""})
    chance, agents, names, last = random.Random(seed), Agents(world), itertools.count(), None
    tree = random_tree(chance, names)
    for _ in range(3):
        failing = chance.choice(leaves(tree))["prompt"], chance.choice([1, 2])
        failures = {failing: chance.choice([Cause.PROVIDER, Cause.TURNS])}
        last = await troubled_run(workflows, agents, chance, tree, last, failures)
        tree = edited(tree, chance, names)
    await finish_and_replay(workflows, agents, chance, tree, last)
