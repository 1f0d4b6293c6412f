"""What reaches the model besides its prompt: where it is, a folder's instructions, and images."""

import base64
import io
import json
import platform
from dataclasses import replace
from datetime import date

import pytest
from PIL import Image as Picture

from mcp_workflows.agents.loop.agent import Agent
from mcp_workflows.agents.tools.tool import Image, Tool, ToolAnswer
from mcp_workflows.agents.tools.toolbox import still_holds
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.worktree import Worktree
from tests.agents.contract import RecordingLink
from tests.agents.loop.test_conversations import extends, pieces
from tests.agents.loop.test_sampling import Channel
from tests.support.model_server import Answer, Call, in_turn
from tests.support.repository import write_files

pytestmark = pytest.mark.anyio


async def test_an_agent_is_told_where_it_is(rig_for, server, workspace):
    write_files(workspace, {".git/HEAD": "ref: refs/heads/fix/lamp\n"})
    await rig_for().run("Look.")
    [request] = server.requests
    assert f"Workspace: {workspace}. Git branch: fix/lamp. Access: read only." in request.system
    assert f"System: {platform.system().replace('Darwin', 'macOS')}." in request.system
    assert f"Date: {date.today()}." in request.system
    assert ("Shell: " in request.system) == ("shell" in request.tools)
    assert request.user_texts == ["Look."]


async def test_siblings_in_other_folders_and_worktrees_differ_only_after_their_prompt(
    rig_for, server, workspace
):
    rig = rig_for()
    for name in ("a", "b"):
        await rig.run("Look.", scope=replace(rig.task.scope, directory=workspace / name))
    for name in ("a", "b"):
        top = workspace / name
        scope = replace(rig.task.scope, directory=top, roots=(top,), access=Access.WRITE)
        await rig.run("Look.", scope=scope, worktree=Worktree(str(workspace), str(top), f"work/{name}"))
    a, b, tree_a, tree_b = server.requests
    assert pieces(a)[:-1] == pieces(b)[:-1]
    assert pieces(tree_a)[:-1] == pieces(tree_b)[:-1]
    assert b.last_prompt == "Look.\n\nYour working directory is the folder b of the workspace."
    assert tree_b.last_prompt.startswith("Look.\n\n")
    assert "work/b" in tree_b.last_prompt


async def test_a_change_of_place_is_told_once_and_keeps_the_cached_prefix(rig_for, server, workspace):
    rig = rig_for()
    write_files(workspace, {".git/HEAD": "ref: refs/heads/main\n"})
    await rig.run()
    write_files(workspace, {".git/HEAD": "ref: refs/heads/next\n"})
    await rig.go_on("Again.")
    await rig.go_on("Once more.")
    first, second, third = server.requests
    assert extends(second, first)
    assert "Git branch: next." in second.last_prompt
    assert third.last_prompt == "Once more."


async def test_a_folder_that_changes_with_each_attempt_is_not_named(rig_for, server, workspace):
    rig, conversation = rig_for(), None
    for top in (workspace / "a", workspace / "b"):
        scope = replace(rig.task.scope, directory=top, roots=(top,))
        await rig.run("Look.", scope=scope, lasting_folder=False, conversation=conversation)
        conversation = rig.link.conversation
    assert server.requests[1].user_texts == ["Look.", "Look."]
    assert str(workspace) not in server.requests[1].system


async def test_a_folders_instructions_and_rules_come_with_the_first_read_there(rig_for, server, workspace):
    files = {
        "AGENTS.md": "At the start.",
        ".claude/rules/types.md": "---\npaths:\n  - 'web/**/*.{ts,tsx}'\n---\nNo any.",
        "web/CLAUDE.md": "Use tabs.",
        **dict.fromkeys(("web/a.css", "web/src/b.ts", "web/c.ts"), "Code.\n"),
    }
    write_files(workspace, files)
    reads = [Answer(calls=[Call("read", {"path": path})]) for path in ("notes.txt", *list(files)[3:])]
    server.respond = in_turn(*reads, "Done.", reads[2], "Done.")
    rig = rig_for()
    await rig.run()
    seen = rig.link.observations
    await rig.go_on("Again.")
    given = [
        [text for text in ("At the start.", "Use tabs.", "No any.") if text in result]
        for result in server.requests[-1].tool_results
    ]
    assert given == [[], ["Use tabs."], ["No any."], [], []]
    assert await still_holds(rig.task.scope, seen)
    for name in ("web/src/AGENTS.md", ".claude/rules/types.md"):
        write_files(workspace, {name: "Changed."})
        assert not await still_holds(rig.task.scope, seen)
        (workspace / "web/src/AGENTS.md").unlink(missing_ok=True)


def png():
    Picture.effect_noise((300, 300), 90).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


PNG = png()
ENCODED = base64.b64encode(PNG).decode()
SHOOT = Answer(calls=[Call("screenshot"), Call("read", {"path": "notes.txt"})])


async def screenshot(context):
    return ToolAnswer("The page.", (Image("image/png", PNG),))


async def look(rig, **changes):
    rig.link = RecordingLink()
    tool = Tool("screenshot", "Shows the page.", {}, screenshot, effect="read")
    return (await Agent(await rig.backend.load(), replace(rig.task, **changes), rig.link, [tool]).run()).text


def nodes(request):
    found = []
    json.loads(request.raw, object_hook=lambda node: found.append(node) or node)
    return found


async def test_an_image_reaches_each_wire_format_and_outlasts_a_checkpoint(rig, api, server):
    server.respond = in_turn(SHOOT, "Noise.")
    assert await look(rig) == "Noise."
    await look(rig, prompt="Again.", conversation=rig.link.conversation)
    _, shown, again = server.requests
    address = f"data:image/png;base64,{ENCODED}"
    expected = {
        "anthropic": {"type": "base64", "media_type": "image/png", "data": ENCODED},
        "openai": {"type": "input_image", "image_url": address},
        "openai-chat": {"url": address},
        "google": {"data": base64.urlsafe_b64encode(PNG).decode()},
    }[api]
    assert (
        sum(expected.items() <= node.items() for node in nodes(shown) if expected.keys() <= node.keys()) == 1
    )
    assert "The page." in shown.tool_results[0]
    assert extends(again, shown)
    assert rig.link.conversation.count(ENCODED[-40:-4].replace("+", "-").replace("/", "_")) == 1


@pytest.mark.parametrize("supports_tools", [True, False])
async def test_an_image_reaches_the_clients_model(rig_for, supports_tools):
    call = {"type": "tool_use", "id": "1", "name": "screenshot", "input": {}}
    written = '<tool_call>{"name": "screenshot", "arguments": {}}</tool_call>'
    channel = Channel(call if supports_tools else written, "Noise.", supports_tools=supports_tools)
    rig = rig_for(spec="sampling", sampling=channel)
    assert await look(rig) == "Noise."
    last = channel.requests[1]["messages"][-1]["content"]
    assert (last["content"][-1] if supports_tools else last) == {
        "type": "image",
        "data": ENCODED,
        "mimeType": "image/png",
    }
    # An image counts as one, and not as the text of its bytes.
    assert rig.link.usages[1].input - rig.link.usages[0].input < 2000


async def test_a_limit_on_images_is_not_taken_for_a_lack_of_vision(rig_for, server):
    turns = in_turn(SHOOT, SHOOT, SHOOT, "Red.")
    words = "At most 1 image(s) may be provided in one prompt."
    refusal = Answer(status=400, body={"error": {"message": words}})
    server.respond = lambda request: refusal if request.raw.count(b"data:image/") > 1 else turns(request)
    rig = rig_for("openai-chat")
    assert await look(rig) == "Red."
    assert server.requests[-1].raw.count(b"data:image/") == 1
    assert sum("Read fewer" in result for result in server.requests[-1].tool_results) == 2
    assert [words in warning for warning in rig.link.warnings] == [True]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "Invalid content type. image_url is only supported by certain models."),
        (404, "No endpoints found that support image input"),
        (500, "image input is not supported - hint: you may need to provide the mmproj"),
    ],
)
async def test_a_model_without_vision_is_told_so(rig_for, server, status, words):
    turns = in_turn(SHOOT, SHOOT, "I cannot see it.")
    refusal = Answer(status=status, body={"error": {"message": words}})
    server.respond = lambda request: refusal if b"image_url" in request.raw else turns(request)
    rig = rig_for("openai-chat")
    assert await look(rig) == "I cannot see it."
    assert len(server.requests) == 4
    assert sum("cannot see images" in result for result in server.requests[-1].tool_results) == 2
    assert "takes no images" in rig.link.doubts[0]
