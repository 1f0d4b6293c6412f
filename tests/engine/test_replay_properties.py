"""Replay over random scripts, finishing orders, edits, failures and kills."""

import asyncio
import random

import pytest

from mcp_workflows.domain.tasks import first_of

pytestmark = pytest.mark.anyio

# Walks a tree of calls. It returns each call that got an answer older than a write that it had seen.
INTERPRETER = """
const writes = [], stale = [], order = []
async function walk(node) {
  if (node.seq) { for (const child of node.seq) await walk(child); return }
  if (node.par) return parallel(node.par.map(child => () => walk(child)))
  const before = [...writes]
  const prompt = node.prompt === 'summary' ? `summary ${order}` : node.prompt
  const text = await agent(prompt, { access: node.access, operator: node.operator })
  if (text === null) return
  const answer = JSON.parse(text)
  if (!before.every(write => answer.seen.includes(write))) stale.push({ prompt, before, answer })
  if (answer.wrote) writes.push(answer.serial)
  order.push(answer.serial)
}
await walk(args)
return { stale, order }
"""
PROMPTS = [*"abcdefgh", "summary"]


def random_tree(chance, depth=0):
    if depth == 3 or (depth and chance.random() < 0.35):
        return {
            "prompt": chance.choice(PROMPTS),
            "access": "write" if chance.random() < 0.2 else "read",
            "operator": chance.choice([None, None, None, None, "x", "y"]),
        }
    return {
        chance.choice(["seq", "par"]): [random_tree(chance, depth + 1) for _ in range(chance.randint(2, 4))]
    }


def edited(node, chance):
    if "prompt" in node:
        return random_tree(chance, 3) if chance.random() < 0.1 else node
    ((kind, children),) = node.items()
    children = [edited(child, chance) for child in children]
    return {kind: chance.sample(children, len(children)) if chance.random() < 0.1 else children}


async def troubled_run(workflows, world, chance, tree, resume):
    kill_at, killed = chance.choice([None, chance.randint(1, 12)]), asyncio.Event()
    failing = chance.sample(PROMPTS, chance.choice([0, 0, 1]))
    world.reset(chance.random(), failing, lambda: len(world.started) == kill_at and killed.set())
    concurrency = chance.choice([1, 3, 16])
    run = await workflows.start(
        INTERPRETER, args=tree, access="write", resume=resume, concurrency=concurrency
    )
    await first_of(run.closed, killed.wait)
    await run.interrupt()
    return await workflows.finish(run)


@pytest.mark.parametrize("seed", range(25))
async def test_no_answer_is_stale_and_an_unchanged_script_makes_no_live_call(workflows, world, seed):
    chance = random.Random(seed)
    tree, last = random_tree(chance), None
    for _ in range(chance.randint(1, 3)):
        outcome = await troubled_run(workflows, world, chance, tree, last)
        assert outcome.status != "failed", outcome
        assert outcome.result is None or outcome.result["stale"] == []
        tree, last = edited(tree, chance), outcome.id

    world.reset(chance.random())
    whole = await workflows.run(args=tree, resume=last)
    assert whole.result["stale"] == []
    # A failure that an operator went on from stays as it was.
    assert all(call.status == "succeeded" or call.replayed for call in whole.state.calls), whole

    world.reset(chance.random())
    again = await workflows.run(resume=whole.id)
    assert world.started == []
    assert again.result == whole.result
