"""Reasoning that was sealed to other tools, another key or another resource is left out."""

from dataclasses import replace

import pytest

from mcp_workflows.domain.errors import CallFailure
from tests.support.model_server import Answer, Call, in_turn

pytestmark = pytest.mark.anyio

# What the mock server seals reasoning with, and the ids that are tied to it.
SEALS = (b"c2ln", b"ZQ==", b'"rs_', b'"fc_', b'"msg_')
READS = Answer("Looking.", [Call("read", {"path": "notes.txt"})], thinking="Read first.")


def refusal(message, status=400):
    error = {"type": "invalid_request_error", "message": message}
    return Answer(status=status, body={"type": "error", "error": error})


@pytest.mark.parametrize(
    ("api", "refused"),
    [
        ("anthropic", refusal("messages.1.content.0: Invalid `signature` in `thinking` block")),
        ("anthropic", refusal("messages.1.content.0: The block is bound to a different conversation")),
        ("openai", refusal("The encrypted content for item rs_1 could not be verified.")),
        ("openai", refusal("Encrypted content of the reasoning could not be decrypted or parsed.")),
        ("openai", refusal("The requested item was created under a different Azure OpenAI resource.")),
        ("openai", refusal("Item with id 'rs_1' not found.", 404)),
        ("google", refusal("Corrupted thought signature.")),
    ],
)
async def test_the_conversation_goes_on_without_it(rig_for, server, api, refused):
    rig = rig_for(api)
    rig.task = replace(rig.task, route=replace(rig.task.route, effort="low"))
    server.respond = in_turn(READS, "It is red.")
    await rig.run()
    server.respond = lambda request: refused if any(seal in request.raw for seal in SEALS) else "Still red."

    assert await rig.go_on("And now?") == "Still red."
    first, _, _, accepted = server.requests
    assert "lighthouse is red" in accepted.tool_results[0]
    assert accepted.assistant_texts == ["Looking.", "It is red."]
    assert accepted.effort == first.effort


async def test_a_refusal_that_outlasts_the_reasoning_fails_the_call(rig_for, server):
    server.respond = in_turn(READS, refusal("Invalid `signature` in `thinking` block"))
    with pytest.raises(CallFailure, match="signature"):
        await rig_for("anthropic").run()
    assert len(server.requests) == 3
