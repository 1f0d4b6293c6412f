"""An ACP agent that is not known by name."""

import pytest

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import CallFailure, Cause
from sandbox_worker.confinement import landlock

pytestmark = pytest.mark.anyio


def answers(*results):
    """Steps that answer the first requests, and read the prompt after them."""
    steps = [
        ["read", {"jsonrpc": "2.0", "id": number, "result": each}] for number, each in enumerate(results)
    ]
    return [*(step for pair in steps for step in pair), "read"]


def update(kind, /, **fields):
    params = {"sessionId": "s1", "update": {"sessionUpdate": kind, **fields}}
    return {"jsonrpc": "2.0", "method": "session/update", "params": params}


def says(text):
    return update("agent_message_chunk", content={"type": "text", "text": text})


def ends(number=2, reason="end_turn", **fields):
    return {"jsonrpc": "2.0", "id": number, "result": {"stopReason": reason, **fields}}


def asks(key, kind, *paths):
    call = {"toolCallId": key, "title": key, "kind": kind, "locations": [{"path": path} for path in paths]}
    options = [{"optionId": each, "kind": each} for each in ("allow_always", "allow_once", "reject_once")]
    params = {"sessionId": "s1", "toolCall": call, "options": options}
    return [{"jsonrpc": "2.0", "id": key, "method": "session/request_permission", "params": params}, "read"]


def did(key, kind):
    return update("tool_call", toolCallId=key, title=key, kind=kind, status="completed")


START = answers({}, {"sessionId": "s1"})


@pytest.mark.parametrize(
    ("access", "allowed"),
    [
        (Access.READ, {"read", "confined_shell"}),
        (Access.WRITE, {"read", "confined_shell", "edit"}),
        (Access.FULL, {"read", "confined_shell", "edit", "outside", "hook", "blind", "run", "unknown"}),
    ],
)
async def test_permission_is_given_by_the_scope_and_only_once(stand_in, access, allowed):
    requests = [
        *asks("read", "read", "a.txt"),
        *asks("confined_shell", "other"),
        *asks("edit", "edit", "a.txt"),
        *asks("outside", "read", "../a.txt"),
        *asks("hook", "edit", "a.txt", ".git/hooks/pre-commit"),
        *asks("blind", "delete"),
        *asks("run", "execute"),
        *asks("unknown", "other"),
        *asks("web", "fetch"),
    ]
    await stand_in.run("acp:other", [*START, *requests, says("Done."), ends()], access=access)
    chosen = {reply["id"]: reply["result"]["outcome"]["optionId"] for reply in stand_in.heard[4:]}
    assert chosen == {key: "allow_once" if key in allowed else "reject_once" for key in chosen}
    assert len([denial for denial in stand_in.link.denials if "trust" not in denial.setting]) == 9 - len(
        allowed
    )


@pytest.mark.skipif(not landlock.version(), reason="needs Landlock")
async def test_at_read_it_cannot_write_even_unasked(stand_in):
    (stand_in.workspace / "a.txt").write_text("kept")
    attempts = "echo x > a.txt; touch b.txt; rm a.txt; mv a.txt c.txt; cp a.txt $TMPDIR/a && touch ~/its-own"
    steps = [*START, f"{attempts} && cat a.txt >&2; kill $PPID"]
    with pytest.raises(CallFailure, match="kept"):
        await stand_in.run("acp:other", steps)
    assert {path.name: path.read_text() for path in stand_in.workspace.iterdir()} == {"a.txt": "kept"}


async def test_an_edit_made_without_leave_fails_the_call(stand_in):
    with pytest.raises(CallFailure) as failure:
        await stand_in.run("acp:other", [*START, did("Write a.txt", "edit"), says("Done."), ends()])
    assert failure.value.cause is Cause.PROTECTED


async def test_mode_model_and_nearest_effort_are_set_before_the_prompt(stand_in):
    def option(category, *values):
        choices = [{"value": value} for value in values]
        return {"id": category, "category": category, "currentValue": values[0], "options": choices}

    options = [
        option("mode", "auto", "read-only"),
        option("model", "a", "b:1"),
        option("thought_level", "low", "high"),
    ]
    steps = [*answers({}, {"sessionId": "s1", "configOptions": options}, {}, {}, {}), says("Red."), ends(5)]
    await stand_in.run("acp:other:b:1", steps, effort="max")
    assert [request["params"]["value"] for request in stand_in.heard[3:6]] == ["read-only", "b:1", "high"]
    assert stand_in.link.texts("note") == ["other offers no effort max, and used high."]


async def test_a_model_that_cannot_be_chosen_is_refused_before_the_prompt(stand_in):
    with pytest.raises(CallFailure, match="offers no choice of model"):
        await stand_in.run("acp:other:big", START)


async def test_turns_are_charged_by_estimate_until_its_own_figures_come(stand_in):
    usage = {"inputTokens": 500, "outputTokens": 40, "cachedReadTokens": 200, "totalTokens": 540}
    steps = [
        *START,
        says("Let me look."),
        did("a", "read"),
        did("b", "read"),
        says("Red."),
        ends(usage=usage),
    ]
    assert await stand_in.run("acp:other", steps) == "Red."
    link = stand_in.link
    assert link.turns == 3
    assert [each.total > 0 for each in link.usages] == [True, True, True]
    assert (link.usage.input, link.usage.output, link.usage.cache_read) == (300, 40, 200)
    assert (link.usage.unpriced, link.usage.estimated) == (340, False)


async def test_usage_that_is_never_reported_is_an_estimate_and_not_free(stand_in):
    await stand_in.run("acp:other", [*START, says("Red."), ends()])
    assert stand_in.link.usage.estimated
    assert stand_in.link.usage.cost is None


async def test_a_loaded_session_counts_neither_its_old_answers_nor_its_old_cost(stand_in):
    def costs(amount):
        return update("usage_update", used=100, size=1000, cost={"amount": amount, "currency": "USD"})

    abilities = {"agentCapabilities": {"loadSession": True}}
    await stand_in.run(
        "acp:other", [*answers(abilities, {"sessionId": "s1"}), says("Red."), costs(2), ends()]
    )
    steps = answers(abilities, {})
    steps.insert(3, says("Red."))
    steps += [says("Tall."), costs(2.5), ends()]
    assert await stand_in.run("acp:other", steps, conversation=stand_in.link.conversation) == "Tall."
    assert (stand_in.heard[2]["method"], stand_in.heard[2]["params"]["sessionId"]) == ("session/load", "s1")
    assert stand_in.link.usage.cost == 0.5


async def test_an_agent_without_sessions_is_told_the_conversation_again(stand_in):
    await stand_in.run("acp:other", [*START, says("Red."), ends()])
    steps = [*START, says("Tall."), ends()]
    await stand_in.run("acp:other", steps, prompt="How tall?", conversation=stand_in.link.conversation)
    told = stand_in.heard[3]["params"]["prompt"][0]["text"]
    assert told.endswith("Describe the lighthouse.\n\nYou answered:\nRed.\n\nTask:\nHow tall?")


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (["read", {"jsonrpc": "2.0", "id": 0, "error": {"code": -32000, "message": "Required"}}], Cause.AUTH),
        ([*START, says("It is"), ends(reason="max_tokens")], Cause.TRUNCATED),
        ([*START, says("It is")], Cause.PROVIDER),
    ],
)
async def test_a_failure_has_its_cause(stand_in, steps, cause):
    with pytest.raises(CallFailure) as failure:
        await stand_in.run("acp:other", steps)
    assert failure.value.cause is cause


async def test_an_agent_without_sessions_that_was_cut_off_is_told_so(stand_in):
    stored = '{"told": "Task:\\nPaint it.\\n\\nYou answered:\\nPainted.", "cost": 0, "context": 9}'
    with pytest.raises(CallFailure):
        steps = [*START, *asks("Paint", "edit", "a.txt")]
        await stand_in.run("acp:other", steps, access=Access.WRITE, conversation=stored)
    steps = [*START, says("Red."), ends()]
    await stand_in.run("acp:other", steps, prompt=None, conversation=stand_in.link.conversation)
    told = stand_in.heard[3]["params"]["prompt"][0]["text"]
    assert "Painted.\n\nTask:\nDescribe the lighthouse.\n\nYou were cut off" in told
    assert '- edit "Paint"' in told
    assert "may have left edits" in told


async def test_two_messages_stay_apart_and_the_chunks_of_one_stay_together(stand_in):
    chunks = [("m1", "1. A le"), ("m1", "ak."), ("m2", "2. A ra"), (None, "ce.")]
    steps = [
        update("agent_message_chunk", content={"type": "text", "text": text}, messageId=key)
        for key, text in chunks
    ]
    assert await stand_in.run("acp:other", [*START, *steps, ends()]) == "1. A leak.\n\n2. A race."
    assert stand_in.link.texts("assistant") == ["1. A leak.", "2. A race."]
