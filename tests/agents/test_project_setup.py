"""A project that is set up for an assistant, used through the server from one of its sub-folders."""

import pytest

from tests.benchmarks.prefix_cache import blocks, tokens
from tests.support.client import Place, connect
from tests.support.model_server import Answer, Call, ModelServer, in_turn
from tests.support.repository import make_repository, write_files

pytestmark = pytest.mark.anyio

FIXER = "---\nname: fixer\nisolation: worktree\nskills: style\nhooks: {}\n---\nFix it well."
FILES = {
    "CLAUDE.md": "Keep it small. @docs/terms.md",
    "docs/terms.md": "Say lamp, not light.",
    ".claude/agents/kit/fixer.md": FIXER,
    ".claude/agents/hasty.md": "---\nmaxTurns: 3\n---\nHurry.",
    ".claude/skills/style/SKILL.md": "---\ndescription: Our style.\n---\nTwo spaces.",
    ".claude/workflows/fix.js": "export const meta = { name: 'fix' }\n"
    "return await agent('Fix a.css.', { agentType: 'kit:fixer' })",
    "web/a.css": "a {}\n",
    "web/deep/b.css": "b {}\n",
}


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def place(model, tmp_path):
    place = Place(tmp_path, **model.environment())
    make_repository(place.project, FILES)
    place.project /= "web"
    return place


async def test_an_agent_file_is_honoured(model, place):
    write_files(place.user, {".agents/skills/mine/SKILL.md": "---\ndescription: Mine.\n---\nMy steps."})
    calls = [
        Call("read", {"path": "~/.agents/skills/mine/SKILL.md"}),
        Call("write", {"path": "new.css", "content": "x"}),
    ]
    model.respond = in_turn(Answer(calls=calls), "Fixed.")
    async with connect(place, "auto") as assistant:
        reply = await assistant.run(name="fix", access="write")
        assert reply.status == "completed"
        assert reply.count("these fields are ignored: hooks") == 1
        request = model.requests[-1]
        for text in ("Keep it small.", "Say lamp", "Fix it well.", "Two spaces.", "mine/SKILL.md: Mine."):
            assert text in request.system
        assert "worktree" in request.first_prompt
        assert "My steps." in request.tool_results[0]
        assert not request.tool_results[1].startswith("Error")
        assert not (place.project / "new.css").exists()

        model.requests.clear()
        model.respond = lambda request: Answer(calls=[Call("search", {"pattern": f"x{request.number}"})])
        reply = await assistant.run("return await agent('Look.', { agentType: 'hasty' })")
        assert "turn_limit" in reply
        assert len(model.requests) == 3
        assert "final answer" in model.requests[-1].last_prompt


async def test_an_agent_that_uses_none_of_it_carries_under_900_tokens(model, tmp_path):
    place = Place(tmp_path, **model.environment())
    make_repository(place.project, {"a.txt": "a"})
    async with connect(place, "auto") as assistant:
        for access in ("read", "write"):
            await assistant.run("return await agent('Hi.')", access=access)
            fixed = "".join(text for text, _ in list(blocks(model.requests[-1].body))[:-1])
            assert tokens(fixed.replace(str(tmp_path.resolve()), "/home/ada/work")) < 900
