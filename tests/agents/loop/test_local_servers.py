"""Ollama, llama.cpp, vLLM and LM Studio, with the wire shapes from their sources and their issue trackers."""

import json
import threading

import pytest

from mcp_workflows.domain.backend import Route
from mcp_workflows.domain.errors import CallFailure, Cause
from tests.support.model_server import Answer, Call, in_turn

pytestmark = pytest.mark.anyio

READ = Answer(calls=[Call("read", {"path": "notes.txt"})])


def as_ollama(server, *, most=131_072, default=4096, fits=10**9, parameters=""):
    loaded = []

    def load(raw):
        window = json.loads(raw)["options"].get("num_ctx", default)
        if window > fits:
            return Answer(status=500, body={"error": "model requires more system memory"})
        loaded[:] = [{"name": "qwen3:latest", "context_length": window}]
        return {"done": True, "done_reason": "load"}

    info = {"general.architecture": "qwen3", "qwen3.context_length": most}
    server.pages = {
        "/api/show": {"model_info": info, "parameters": parameters, "capabilities": ["completion", "tools"]},
        "/api/ps": {"models": loaded},
        "/api/chat": load,
    }


@pytest.mark.parametrize(
    ("server_has", "configured", "window"),
    [
        ({}, None, 32_768),
        ({"most": 8192}, None, 8192),
        ({"default": 65_536}, None, 65_536),
        ({"fits": 4096}, None, 4096),
        ({"parameters": "num_ctx                        2048\nstop x"}, None, 2048),
        ({}, 50_000, 50_000),
    ],
)
async def test_ollamas_window_is_raised_or_said_to_be_small(rig_for, server, server_has, configured, window):
    as_ollama(server, **server_has)
    rig = rig_for("ollama", providers={"ollama": {"context_window": configured}})
    await rig.run()
    body = server.requests[0].body
    assert (body["options"]["num_ctx"], body["truncate"], body["shift"]) == (window, False, False)
    assert (await rig.backend.load()).context_window == window
    assert any(f"only {window:,} tokens" in text for text in rig.link.warnings) == (window < 8192)


async def test_an_agent_works_in_ollamas_own_api_under_any_providers_name(rig_for, server):
    as_ollama(server)
    reads = [Call("read", {"path": "notes.txt"}), Call("read", {"path": "log.txt"})]
    server.respond = in_turn(Answer(calls=reads, thinking="Read both."), Answer("Red, Ada.", chunks=5))
    rig = rig_for(spec="box:qwen3", providers={"box": {"base_url": f"{server.url}/v1"}})
    assert await rig.run(route=Route("box:qwen3", "off")) == "Red, Ada."
    *_, calling, first, second = server.requests[1].body["messages"]
    assert [call["function"]["arguments"] for call in calling["tool_calls"]] == [c.arguments for c in reads]
    assert (first["tool_name"], "Ada" in second["content"]) == ("read", True)
    assert (server.requests[1].path, server.requests[1].effort) == ("/api/chat", False)
    assert (rig.link.usage.input, rig.link.usage.output, rig.link.usage.estimated) == (200, 40, False)


@pytest.mark.parametrize(
    "overflow", [Answer(error="context"), Answer("It is", stop="length", input_tokens=8100, output_tokens=92)]
)
async def test_a_conversation_that_outgrows_ollamas_window_is_compacted(rig_for, server, overflow):
    as_ollama(server, most=8192)
    server.respond = in_turn(READ, overflow, "My notes.", "Red.")
    assert await rig_for("ollama").run() == "Red."
    assert "My notes." in str(server.requests[3].user_texts)


async def test_a_task_too_long_for_ollama_fails_with_the_window_and_the_fix(rig_for, server):
    as_ollama(server, most=8192)
    server.respond = in_turn(Answer(error="context"))
    with pytest.raises(CallFailure, match=r"8,192 tokens.*context_window") as failure:
        await rig_for("ollama").run()
    assert failure.value.cause is Cause.CONTEXT


async def test_an_answer_from_ollama_that_lacks_its_last_line_is_none(rig_for, server):
    as_ollama(server)
    server.respond = in_turn(Answer("The lighthouse is red.", breaks="end"))
    with pytest.raises(CallFailure) as failure:
        await rig_for("ollama").run()
    assert failure.value.cause is Cause.CONNECTION


@pytest.mark.parametrize(
    ("path", "page", "fix"),
    [
        ("/props", {"default_generation_settings": {"n_ctx": 4096}}, "--ctx-size"),
        ("/v1/models", {"data": [{"id": "smol", "max_model_len": 4096}]}, "--max-model-len"),
        ("/api/v0/models", {"data": [{"id": "smol", "loaded_context_length": 4096}]}, "context length"),
    ],
)
async def test_other_servers_are_asked_for_their_window(rig_for, server, path, page, fix):
    server.pages[path] = page
    rig = rig_for("openai-chat", "smol")
    await rig.run()
    assert (await rig.backend.load()).context_window == 4096
    assert fix in rig.link.warnings[0]


async def test_a_server_that_is_still_loading_is_asked_again(rig_for, server):
    rig = rig_for("openai-chat", "smol")
    loading = Answer(status=503, body={"error": {"message": "Loading model"}})
    for page in (loading, {"default_generation_settings": {"n_ctx": 2048}}):
        server.pages["/props"] = page
        await rig.run()
    assert (await rig.backend.load()).context_window == 2048


async def test_a_local_server_gets_a_schema_without_references_or_true(rig_for, server):
    node = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/node"}}}}
    schema = {
        "type": "object",
        "properties": {"tree": {"$ref": "#/$defs/node"}, "note": True},
        "$defs": {"node": node},
    }
    server.respond = in_turn(Answer(value={"note": 1}))
    await rig_for("ollama").run(schema=schema)
    kids = {"type": "array", "items": {"type": "object"}}
    assert server.requests[0].schema["properties"] == {
        "tree": {"type": "object", "properties": {"kids": kids}},
        "note": {},
    }


async def test_waiting_behind_our_own_requests_is_no_stall(workflows, server):
    one_at_a_time = threading.Lock()

    def respond(request):
        with one_at_a_time:
            threading.Event().wait(0.25)
        return "Red."

    server.respond = respond
    workflows.use(server, "ollama")
    workflows.configure("stall_seconds = 1.5")
    run = await workflows.run("return await parallel([...Array(10).keys()].map(n => () => agent(`${n}`)))")
    assert (run.result, len(server.requests)) == (["Red."] * 10, 10)


async def test_a_local_server_that_is_silent_is_not_asked_again(workflows, server):
    server.respond = in_turn(Answer(hold=threading.Event()))
    workflows.use(server, "ollama")
    workflows.configure("[providers.ollama]\nstall_seconds = 0.3")
    run = await workflows.run("return await agent('a')")
    assert (run.state.calls[0].cause, len(server.requests)) == (Cause.STALLED, 1)


NOTES = '{"name": "read", "arguments": {"path": "notes.txt", "limit": 5}}'
WRITTEN_CALLS = [
    f"<tool_call>{NOTES}</tool_call>",
    NOTES,
    f"I will read it.\n```json\n{NOTES}\n```",
    f"<tool_call>\n{NOTES}\n</tool_call>\n<tool_response>It is blue.</tool_response>\nBlue.",
    f"Reading.\n<tool_call>{NOTES}</tool_call>\nOne moment.",
    f'{{"type": "function", "function": {NOTES}}}',
    f"<tools>{NOTES}</tools>",
    f"[TOOL_REQUEST]{NOTES}[END_TOOL_REQUEST]",
    f"[TOOL_CALLS][{NOTES}]",
    '[TOOL_CALLS]read[ARGS]{"path": "notes.txt"}',
    '<|python_tag|>{"name": "read", "parameters": {"path": "notes.txt", "limit": "5"}}',
    '{"name": "read", "arguments": {"file": "notes.txt"}}',
    '<function=read>{"path": "notes.txt"}</function>',
    "<tool_call>\n<function=read>\n<parameter=path>\nnotes.txt\n</parameter>\n<parameter=limit>\n5\n"
    "</parameter>\n</function>\n</tool_call>",
    "<tool_call>read\n<arg_key>path</arg_key>\n<arg_value>notes.txt</arg_value>\n</tool_call>",
    "<tool_call>\n<function=read>\n<parameter=path>\nnotes.txt\n</parameter>\n</tool_call>",
    '{"arguments": {"path": "notes.txt"}, "name": "read"}',
    '{"id": "call_1", "name": "functions.read", "arguments": {"path": "notes.txt"}}',
    f'{{"tool_calls": [{NOTES}]}}',
    f"I should look.</think>\n<tool_call>{NOTES}</tool_call>",
]


async def test_a_call_that_the_server_left_in_the_text_is_run(rig_for, server):
    rig = rig_for("ollama")
    in_thought = Answer(thinking=f"Let me look.\n<tool_call>{NOTES}</tool_call>")
    for answer in [in_thought, *(Answer(text, chunks=9) for text in WRITTEN_CALLS)]:
        server.respond = in_turn(answer, "Red.")
        assert await rig.run() == "Red.", answer
        assert ["lighthouse is red" in each for each in server.requests[-1].tool_results] == [True], answer


async def test_a_call_in_an_unknown_notation_is_asked_for_again(rig_for, server):
    rig = rig_for("ollama")
    for text in (
        '<tool_call>read(path="notes.txt")</tool_call>',
        '[read(path="notes.txt")]',
        '<minimax:tool_call><invoke name="read"></invoke></minimax:tool_call>',
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.read:0<|tool_calls_section_end|>",
        "<tool_call>[]</tool_call>",
    ):
        server.respond = in_turn(text, "Red.")
        assert await rig.run() == "Red.", text
        assert "not a valid JSON object" in server.requests[-1].tool_results[0]


async def test_a_thought_or_a_call_in_the_text_may_span_a_cut(rig_for, server):
    rig = rig_for("ollama")
    for start in ("Maybe NO, because", "<think>Maybe NO, because"):
        server.respond = in_turn(Answer(start, stop="length"), Answer(" no.</think>Y", stop="length"), "ES")
        assert await rig.run() == "YES"
        assert await rig.go_on(None) == "YES"
    call = f"<tool_call>{NOTES}</tool_call>"
    server.respond = in_turn(Answer(call[:-20], stop="length"), call[-20:], "Red.")
    assert await rig.run() == "Red."
    assert "lighthouse is red" in server.requests[-1].tool_results[0]


async def test_a_result_that_the_model_made_up_is_no_answer(rig_for, server):
    server.respond = in_turn("<tool_response>\nIt is blue.\n</tool_response>", READ, "Red.")
    assert await rig_for("ollama").run() == "Red."


async def test_a_repair_goes_on_without_a_format_that_ollama_cannot_enforce(rig_for, server):
    as_ollama(server)
    no = Answer(status=500, body={"error": "invalid JSON schema in format"})
    server.respond = in_turn("One.", no, '{"n": 1}')
    rig, schema = rig_for("ollama"), {"type": "object", "properties": {"n": True}}
    await rig.run(schema=schema)
    assert await rig.go_on("Again.", schema=schema) == '{"n": 1}'
    assert [each.native_schema for each in server.requests] == [
        None,
        {**schema, "properties": {"n": {}}},
        None,
    ]


async def test_a_thought_is_no_part_of_the_answer_but_talk_of_tags_is(rig_for, server):
    rig = rig_for("ollama")
    kept = [
        "Strip the `</think>` tag.",
        "It wraps thoughts in <think> and </think> tags.",
        '{"tag": "the </think> one"}',
        "Bug 1: an injection.\nBug 2: parse() never strips the </think> tag.",
        "It never strips </think>.",
        "It calls text.split('\\n</think>')[1], which raises.",
        'The log ends with:\n```json\n{"id": "1", "function": ' + NOTES + "}\n```",
        "It should print <tool_call>...</tool_call>",
        "It splits at \"x</think>\" or at '</think>'.",
        "[sorted(key=len)]",
        f"Models write `<tool_call>{NOTES}</tool_call>` to read.",
        f"It looks like this:\n```\n<tool_call>{NOTES}</tool_call>\n```\nThat is all.",
        '{"name": "Ada", "arguments": {"for": 1}}',
    ]
    cut = ["maybe NO</think>YES", "<think>maybe NO</think>\n\nYES", "<mm:think>NO</mm:think>YES"]
    cut += [
        'Is it "NO"</think>YES',
        "a</think>maybe NO</think>YES",
        "NO </think> YES",
        "[THINK]NO[/THINK]YES",
    ]
    quoted = [(f"maybe NO</think>{answer}", answer) for answer in ("`YES`", '"YES"', "```\nYES\n```")]
    quoted += [("<think>ok</think>See </think> Here.", "See </think> Here."), ("Hm. </think> yes", "yes")]
    for text, answer in [*zip(kept, kept, strict=True), *((text, "YES") for text in cut), *quoted]:
        server.respond = in_turn(Answer(text, chunks=7))
        assert await rig.run() == answer


async def test_json_in_a_string_meets_a_schema_that_wants_no_string(rig, server):
    lines = {"type": "array", "items": {"$ref": "#/$defs/line"}}
    properties = {"items": {"type": "array"}, "lines": lines, "text": {"type": "string"}}
    line = {"anyOf": [{"type": "object", "properties": {"n": {"type": "integer"}}}, {"type": "null"}]}
    schema = {"type": "object", "properties": properties, "$defs": {"line": line}}
    server.respond = in_turn(Answer(value={"items": '["a"]', "lines": '[{"n": "3"}]', "text": "[1]"}))
    assert json.loads(await rig.run(schema=schema)) == {"items": ["a"], "lines": [{"n": 3}], "text": "[1]"}


def chunk(*calls, finish=None, **fields):
    return {
        "choices": [{"index": 0, "delta": {"tool_calls": list(calls)}, "finish_reason": finish}],
        **fields,
    }


def call(arguments, name="read", **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


A, B = '{"path": "notes.txt"}', '{"path": "log.txt"}'
TWO_READS = {
    "one index for all": [chunk(call(A, index=0, id="a")), chunk(call(B, index=0, id="b"))],
    "no index and no id": [chunk(call(A), call(B))],
    "the name in every piece": [
        chunk(call(A[:5], index=0, id="a")),
        chunk(call(A[5:], index=0, id="a")),
        chunk(call(B, index=1, id="b")),
    ],
    "an empty name in later pieces": [
        chunk(call("", index=0, id="a"), call("", index=1, id="b")),
        chunk(call(B, "", index=1), call(A, "", index=0)),
    ],
    "objects as arguments": [chunk(call(json.loads(A), index=0), call(json.loads(B), index=1))],
    "the whole call once more": [chunk(call(A, index=0, id="a")), *[chunk(call(B, index=1, id="b"))] * 2],
}


async def test_tool_calls_are_put_together_however_a_server_cuts_them(rig_for, server):
    rig = rig_for("openai-chat", "smol")
    for name, chunks in TWO_READS.items():
        server.respond = in_turn(Answer(events=[*chunks, chunk(finish="stop"), "[DONE]"]), "Done.")
        await rig.run()
        assert [json.loads(text) for text in rig.link.texts("tool_call")] == [json.loads(A), json.loads(B)], (
            name
        )


def words(text, finish=None, **fields):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}], **fields}


async def test_a_running_total_of_tokens_is_not_added_up(rig_for, server):
    totals = [{"prompt_tokens": 50, "completion_tokens": n, "total_tokens": 50 + n} for n in (1, 2)]
    server.respond = in_turn(
        Answer(events=[words("Re", usage=totals[0]), words("d.", "stop", usage=totals[1])])
    )
    rig = rig_for("openai-chat", "smol")
    assert (await rig.run(), rig.link.usage.input, rig.link.usage.output) == ("Red.", 50, 2)


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (words("", "abort"), Cause.CONNECTION),
        (
            b'error: {"code":400,"message":"the request exceeds the available context size"}\n\n',
            Cause.CONTEXT,
        ),
    ],
)
async def test_half_an_answer_is_no_answer_though_the_stream_ends_as_usual(rig_for, server, last, cause):
    server.respond = in_turn(Answer(events=[words("It is not"), last, "[DONE]"]))
    with pytest.raises(CallFailure) as failure:
        await rig_for("openai-chat", "smol").run()
    assert failure.value.cause is cause


@pytest.mark.parametrize("name", ["qwen3.5-27b-claude-4.6-opus-reasoning-distilled", "gemma-3-gemini-3-pro"])
async def test_an_open_model_named_after_its_teacher_is_not_priced_as_it(rig_for, server, name):
    server.respond = in_turn("maybe NO</think>YES")
    rig = rig_for("anthropic", name)
    assert await rig.run() == "YES"
    assert rig.link.usage.usd == 0
