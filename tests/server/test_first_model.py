"""The first launch from a coding agent, with nothing configured."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import mcp_types as types
import pytest

from tests.agents.coding.test_claude_code import START, result, text
from tests.support.client import MODES, Place, connect

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

SCRIPT = "return await agent('Name the colour.', {tier: 'fast'})"
CLAUDE_CODE = types.Implementation(name="claude-code", version="2.1.358")


@pytest.fixture
def place(tmp_path):
    """With a stand-in for Claude Code."""
    steps, place = tmp_path / "steps.json", Place(tmp_path)
    steps.write_text(json.dumps([*START, *text("Red."), result("Red.")]))
    stand_in = Path(__file__).parents[1] / "agents/coding/stand_in.py"
    command = [sys.executable, "-S", str(stand_in), str(steps), str(tmp_path / "log")]
    place.configure(f"[providers.claude-code]\ncommand = {json.dumps(command)}")
    return place


class User:
    def __init__(self, *answer):
        self.asked = []
        self.answer = dict(zip(("action", "content"), answer, strict=False))

    async def __call__(self, context, params):
        self.asked.append(params.message)
        return types.ElicitResult(**self.answer)


@pytest.mark.parametrize("mode", MODES)
async def test_a_yes_is_saved_and_the_same_call_runs(place, tmp_path, mode):
    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=place.project.as_uri())])

    user = User("accept", {"use": True})
    options = {"client_info": CLAUDE_CODE, "elicitation_callback": user, "list_roots_callback": roots}
    async with connect(place, mode, **options) as assistant:
        dry = await assistant.run(SCRIPT, dry_run=True)
        assert not user.asked
        assert (await assistant.run(resume_from_run_id=dry.id)).body.endswith("Result:\nRed.")
        assert (await assistant.run("return 1")).result == 1
        assert "fast = claude-code:haiku" in await assistant.call("workflow_status")
    [question] = user.asked
    assert "Anthropic's terms" in question
    assert 'model = "claude-code"' in (place.home / "config.toml").read_text()
    assert "--model=haiku" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("mode", "answer", "times_asked"),
    [("auto", ("decline",), 1), ("legacy", ("accept", {"use": False}), 1), ("auto", ("cancel",), 2)],
)
async def test_a_no_is_remembered_and_no_answer_is_no_yes(place, mode, answer, times_asked):
    user = User(*answer)
    for _ in range(2):
        async with connect(place, mode, client_info=CLAUDE_CODE, elicitation_callback=user) as assistant:
            for _ in range(2):
                assert "config set model claude-code" in await assistant.refused("workflow", script=SCRIPT)
    assert len(user.asked) == times_asked


@pytest.mark.needs("bash")
async def test_without_elicitation_the_first_command_is_all_that_it_takes(place):
    async with connect(place, "legacy", client_info=CLAUDE_CODE) as assistant:
        assert "No model is configured" in await assistant.call("workflow_status")
        command = shlex.split((await assistant.refused("workflow", script=SCRIPT)).splitlines()[1])
        assert command[-4:] == ["config", "set", "model", "claude-code"]
        subprocess.run(command, env=place.environment, check=True)
        assert (await assistant.run("return 1")).result == 1


async def test_a_question_that_claude_codes_dialog_would_cut_goes_whole_to_the_assistant(place):
    place.configure('model = "mock"')
    user, plan = User("accept", {"answer": "Yes"}), "\n".join(f"Step {number}" for number in range(5))
    async with connect(place, "auto", client_info=CLAUDE_CODE, elicitation_callback=user) as assistant:
        script = "await ask('Shall we begin? '.repeat(6)); return await ask(args.plan)"
        assert plan in await assistant.start(script, args={"plan": plan}, wait=True)
    [short] = user.asked
    assert [len(line) <= 72 for line in short.split("\n")] == [True, True]
