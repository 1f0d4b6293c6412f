"""The events are those of Claude Code 2.1.358, less the fields that are not read."""

import pytest

from mcp_workflows.config.settings import Price
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import CallFailure, Cause

pytestmark = pytest.mark.anyio

MODEL = "claude-haiku-4-5"
START = ["read", "read", {"type": "system", "subtype": "init", "session_id": "s1"}]


def message(role, uuid, *blocks):
    return {"type": role, "message": {"content": list(blocks)}, "session_id": "s1", "uuid": uuid}


def response(uuid, block, stop="end_turn"):
    usage = {"input_tokens": 70, "cache_read_input_tokens": 30, "output_tokens": 1}
    start = {"type": "message_start", "message": {"model": MODEL, "usage": usage}}
    end = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}}
    return [
        {"type": "stream_event", "event": start},
        message("assistant", uuid, block),
        {"type": "stream_event", "event": end},
    ]


def text(words, stop="end_turn"):
    return response("said", {"type": "text", "text": words}, stop)


def hook(name, **fields):
    fields |= {"cwd": ".", "transcript_path": "/nowhere/s1.jsonl"}
    request = {"subtype": "hook_callback", "callback_id": name, "input": fields}
    return [{"type": "control_request", "request_id": name, "request": request}, "read"]


def tool_turn(tool, **arguments):
    return [
        *response("called", {"type": "tool_use", "id": "t1", "name": tool, "input": arguments}, "tool_use"),
        *hook("PreToolUse", tool_name=tool, tool_input=arguments),
        message("user", "answered", {"type": "tool_result", "tool_use_id": "t1", "content": "1\thello"}),
        *hook("PostToolBatch", tool_calls=[{"tool_name": tool}]),
    ]


def result(words, **fields):
    return {"type": "result", "subtype": "success", "is_error": False, "result": words, **fields}


def own_total(cost, basis="list"):
    tokens = {
        "inputTokens": 90,
        "outputTokens": 15,
        "cacheReadInputTokens": 30,
        "cacheCreationInputTokens": 0,
    }
    since = {MODEL: {**tokens, "costUSD": cost, "costBasis": basis}}
    return {"total_cost_usd": 99, "model_usage_since_last_result": since}


async def test_a_task_gives_its_answer_transcript_turns_and_usage(stand_in):
    steps = [*START, "echo a notice", *tool_turn("Read", file_path="a.txt"), *text("Red."), result("Red.")]
    assert await stand_in.run("claude-code:haiku", steps, effort="high") == "Red."
    link = stand_in.link
    assert [(entry.role, entry.text) for entry in link.entries] == [
        ("tool_call", '{"file_path": "a.txt"}'),
        ("tool_result", "1\thello"),
        ("assistant", "Red."),
    ]
    assert (link.turns, link.usage.input, link.usage.output, link.usage.cache_read) == (2, 140, 20, 60)
    assert link.usage.cost == pytest.approx(0.000246)
    assert link.busy_depth == 0
    arguments, _, prompt, *_ = stand_in.heard
    assert {"--model=haiku", "--effort=high", "--tools=Read,Glob,Grep", "--strict-mcp-config"} <= set(
        arguments
    )
    assert prompt["message"]["content"] == "Describe the lighthouse."
    assert "lighthouse" not in str(arguments)


@pytest.mark.parametrize(
    ("total", "prices", "cost"),
    [
        (own_total(0.5), None, 0.5),
        (own_total(0.5, "unknown"), None, 0.000168),
        (own_total(0.5), {"claude-code": Price(input=0, output=1e6)}, 15),
    ],
    ids=["its own", "the list's where it guesses", "the user's"],
)
async def test_its_total_adds_side_requests_and_the_best_known_price_is_used(stand_in, total, prices, cost):
    await stand_in.run("claude-code", [*START, *text("Red."), result("Red.", **total)], prices=prices)
    assert (stand_in.link.usage.input, stand_in.link.usage.output) == (90, 15)
    assert stand_in.link.usage.cost == pytest.approx(cost)


async def test_a_path_out_of_reach_is_denied_and_reported(stand_in):
    await stand_in.run("claude-code", [*START, *tool_turn("Glob", pattern="../*"), result("No.")])
    assert stand_in.heard[3]["response"]["response"]["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert [denial.setting for denial in stand_in.link.denials] == ["read_paths in config.toml"]


async def test_a_limit_gives_no_leave_and_a_copy_goes_on_from_the_last_tool_result(stand_in):
    with pytest.raises(CallFailure) as failure:
        await stand_in.run("claude-code", [*START, *tool_turn("Read", file_path="a.txt")], max_turns=1)
    assert failure.value.cause is Cause.TURNS
    assert stand_in.heard[-1]["response"] == {
        "subtype": "success",
        "request_id": "PostToolBatch",
        "response": {"continue": False},
    }

    steps = [*START, *text("Red."), result("Red.")]
    await stand_in.run("claude-code", steps, prompt=None, conversation=stand_in.link.conversation)
    assert {"--resume=s1", "--resume-session-at=answered", "--fork-session"} <= set(stand_in.heard[0])


async def test_an_answer_that_it_had_to_ask_for_in_parts_is_whole(stand_in):
    steps = [*START, *text("It is ", "max_tokens"), *text("red."), result("red.")]
    assert await stand_in.run("claude-code", steps) == "It is red."
    assert stand_in.link.turns == 2


async def test_a_plain_schema_goes_to_its_output_tool(stand_in):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    steps = [*START, *tool_turn("StructuredOutput", n=1), result("", structured_output={"n": 1})]
    assert await stand_in.run("claude-code", steps, schema=schema, max_turns=1) == '{"n": 1}'
    assert stand_in.heard[1]["request"]["jsonSchema"] == schema


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (
            [{"type": "assistant", "error": "authentication_failed"}, result("Not logged in", is_error=True)],
            Cause.AUTH,
        ),
        ([result("Credit balance is too low", is_error=True, api_error_status=400)], Cause.QUOTA),
        (
            [{"type": "system", "subtype": "api_retry", "retry_delay_ms": 511, "error_status": 429}, "read"],
            Cause.THROTTLED,
        ),
        ([*text("No", "refusal"), result("No", stop_reason="refusal")], Cause.REFUSED),
        ([result(" ")], Cause.EMPTY),
    ],
)
async def test_a_failure_has_its_cause(stand_in, events, cause):
    with pytest.raises(CallFailure) as failure:
        await stand_in.run("claude-code", [*START, *events])
    assert failure.value.cause is cause


async def test_a_program_that_dies_is_quoted_and_its_open_request_is_counted(stand_in):
    with pytest.raises(CallFailure, match=r"exited with code 137 before it answered\. out of memory"):
        await stand_in.run("claude-code", [*START, text("")[0], "echo out of memory >&2; kill -9 $PPID"])
    assert stand_in.link.usage.input == 70


async def test_a_write_is_checkpointed_and_reported_before_it_is_allowed(stand_in):
    steps = [*START, *tool_turn("Write", file_path="a.txt")[:5]]
    with pytest.raises(CallFailure, match="before it answered"):
        await stand_in.run("claude-code", steps, access=Access.WRITE)
    assert stand_in.link.effects == ["edit"]

    steps = [*START, *text("Done."), result("Done.")]
    await stand_in.run("claude-code", steps, prompt=None, conversation=stand_in.link.conversation)
    arguments, _, prompt = stand_in.heard
    assert "--resume-session-at=called" in arguments
    assert '- Write {"file_path": "a.txt"}\nEach may or may not' in prompt["message"]["content"]
    assert "lighthouse" not in prompt["message"]["content"]


async def test_an_answer_that_was_checkpointed_starts_no_program(stand_in):
    await stand_in.run("claude-code", [*START, *text("Red."), result("Red.")])
    assert (
        await stand_in.run("claude-code", [], prompt=None, conversation=stand_in.link.conversation) == "Red."
    )
    assert stand_in.link.turns == 0


async def test_a_prompt_that_reached_no_model_is_sent_again(stand_in):
    with pytest.raises(CallFailure):
        await stand_in.run("claude-code", START, conversation='{"session": "s0", "at": "old"}')
    steps = [*START, *text("Red."), result("Red.")]
    await stand_in.run("claude-code", steps, prompt=None, conversation=stand_in.link.conversation)
    arguments, _, prompt = stand_in.heard
    assert {"--resume=s0", "--resume-session-at=old"} <= set(arguments)
    assert prompt["message"]["content"] == "Describe the lighthouse."


async def test_a_lost_session_of_the_first_format_fails_as_nothing_can_replace_it(stand_in):
    steps = ["read", "echo No conversation found with session ID: s0 >&2"]
    with pytest.raises(CallFailure, match="No conversation found"):
        await stand_in.run("claude-code", steps, conversation='{"session": "s0", "at": "old"}')
    assert stand_in.link.warnings == []
