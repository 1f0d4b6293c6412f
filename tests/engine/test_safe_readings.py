"""What is not understood takes the safe reading, or is refused."""

import json

import pytest

from tests.support.model_server import Answer, Call
from tests.support.repository import git, make_repository, write_files

pytestmark = pytest.mark.anyio


def can_write(request):
    return '"edit"' in json.dumps(request.body["tools"])


async def test_every_way_to_say_read_only_takes_the_writing_tools_away(workflows, model):
    write_files(workflows.project, {".agents/agents/scout.md": "---\ntools: Read\n---\nLook."})
    limited = [
        {"readOnly": True},
        {"readonly": True},
        {"sandbox": "read-only"},
        {"permissionMode": "plan"},
        {"canEdit": False},
        {"tools": ["Read", "Grep"]},
        *({"agentType": name} for name in ("Exlpore", "Plna", "scuot", "kit:code-reviewer")),
    ]
    free = [{"readOnly": False}, {"worktree": False}, {"colour": "red"}, {"agentType": "builder"}]
    script = "await pipeline(args, options => agent(JSON.stringify(options), options))"
    assert (await workflows.run(script, args=limited + free, access="write")).status == "completed"
    writers = [json.loads(request.first_prompt) for request in model.requests if can_write(request)]
    assert sorted(writers, key=free.index) == free


async def test_worktree_true_leaves_the_checkout_alone(workflows, model):
    make_repository(workflows.project, {"a": ""})
    write = Answer(calls=[Call("write", {"path": "new", "content": "x"})])
    model.respond = lambda request: "done" if request.tool_results else write
    done = await workflows.run("await agent('a', {worktree: true})", access="write")
    assert git(workflows.project, "status", "--porcelain") == ""
    assert [list(tree["changed_files"]) for tree in done.json["worktrees"]] == [["new"]]


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("agent('a', {schema: {bugs: ['string']}})", "sketch"),
        ("agent('a', {schema: {title: 'string'}})", "sketch"),
        ("agent('a', {schema: {type: 'object', bugs: {type: 'array'}}})", "sketch"),
        ("agent('a', {disallowedTools: ['Bash']})", "limit that it may mean"),
        ("agent('a', {cwd: 'web'})", "workingDir"),
        ("agent('a', {maxTurn: 1})", "Did you mean 'maxTurns'"),
        ("shell('touch x', {worktree: true})", "name of a worktree"),
        ("shell('touch x', {readOnly: true})", "limit that it may mean"),
    ],
)
async def test_what_has_no_safe_reading_is_refused(workflows, model, call, said):
    assert said in (await workflows.run(f"await {call}", access="write")).error
    assert model.requests == []


async def test_sizes_are_tiers(workflows, model):
    workflows.configure(
        '[tiers]\nfast = { effort = "low" }\nstandard = { effort = "medium" }\ndeep = { effort = "high" }'
    )
    done = await workflows.run("for (const tier of ['small', 'medium', 'big']) await agent(tier, {tier})")
    assert [done.run.reader.detail(call.record).asked.effort for call in done.state.calls] == [
        "low",
        "medium",
        "high",
    ]


async def test_a_project_below_a_workspaces_entry_keeps_what_it_has_set_up(workflows, model, tmp_path):
    files = {
        ".claude/skills/style/SKILL.md": "---\ndescription: Our style.\n---\nTwo spaces.",
        ".claude/agents/scout.md": "Scout well.",
        ".claude/workflows/look.js": "export const meta = {name: 'look'}\n"
        "await agent('a', {agentType: 'scout'})",
    }
    shop = make_repository(tmp_path / "code/shop", files)
    workflows.configure(f"workspaces = [{json.dumps(str(shop.parent))}]")
    await workflows.run(name="look", cwd=str(shop))
    assert "Our style." in model.requests[0].system
    assert "Scout well." in model.requests[0].system
