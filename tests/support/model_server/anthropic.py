"""Anthropic Messages."""

import re
from urllib.parse import unquote

from tests.support.model_server.exchange import new_id, pieces, text_of

NAMED_EVENTS = True
OVERLOAD_EVENT = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}

_ERRORS = {
    "throttled": (429, "rate_limit_error", "This request would exceed your organization's rate limit."),
    "overloaded": (529, "overloaded_error", "Overloaded"),
    "quota": (
        400,
        "invalid_request_error",
        "Your credit balance is too low to access the Anthropic API. "
        "Please go to Plans & Billing to upgrade or purchase credits.",
    ),
    "bad_key": (401, "authentication_error", "invalid x-api-key"),
    "context": (400, "invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum"),
    "server": (500, "api_error", "Internal server error"),
    "no_model": (404, "not_found_error", "model: unknown"),
}


def read(request):
    body = request.body
    request.model, request.stream = body.get("model", ""), bool(body.get("stream"))
    # Bedrock and Vertex have the model in the path.
    if in_path := re.search(
        r"/models?/([^/]+?)(/invoke-with-response-stream|:streamRawPredict)", request.path
    ):
        request.model, request.stream = unquote(in_path[1]), True
    request.system = text_of(body.get("system"))
    output = body.get("output_config") or {}
    request.effort = output.get("effort") or (body.get("thinking") or {}).get("budget_tokens")
    request.native_schema = (output.get("format") or body.get("output_format") or {}).get("schema")
    request.tool_schemas = {tool["name"]: tool.get("input_schema") for tool in body.get("tools", ())}
    for message in body.get("messages", ()):
        content, text = message["content"], text_of(message["content"])
        if message["role"] == "system":
            request.system += "\n" + text
            continue
        blocks = [] if isinstance(content, str) else content
        results = [text_of(block.get("content")) for block in blocks if block["type"] == "tool_result"]
        request.tool_results += results
        request.after_tool = bool(results) and (not text or text.startswith("<system-reminder>"))
        if text:
            (request.user_texts if message["role"] == "user" else request.assistant_texts).append(text)


def error(request, answer):
    status, kind, message = _ERRORS[answer.error]
    return status, {"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_1"}


def whole(request, answer):
    content = []
    if answer.thinking:
        content.append({"type": "thinking", "thinking": answer.thinking, "signature": "c2lnbmF0dXJl"})
    if answer.text:
        content.append({"type": "text", "text": answer.text})
    for call in answer.calls:
        content.append(
            {"type": "tool_use", "id": new_id("toolu_"), "name": call.name, "input": call.arguments}
        )
    stop = {
        "end": "tool_use" if answer.calls else "end_turn",
        "refusal": "refusal",
        "length": "max_tokens",
        "pause": "pause_turn",
        "window": "model_context_window_exceeded",
    }
    usage = {
        "input_tokens": answer.input_tokens,
        "output_tokens": answer.output_tokens,
        "cache_read_input_tokens": answer.cache_read,
        "cache_creation_input_tokens": answer.cache_write,
    }
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": stop[answer.stop],
        "stop_sequence": None,
        "usage": usage if answer.reports_usage else dict.fromkeys(usage, 0),
    }


def events(request, answer):
    message = whole(request, answer)
    usage = message["usage"]
    opening = {**usage, "output_tokens": min(usage["output_tokens"], 1)}
    yield {
        "type": "message_start",
        "message": {**message, "content": [], "stop_reason": None, "usage": opening},
    }
    calls = iter(answer.calls)
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(block["text"], answer.chunks)]
        elif block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [
                {"type": "thinking_delta", "thinking": block["thinking"]},
                {"type": "signature_delta", "signature": block["signature"]},
            ]
        else:
            empty = {"input": {}}
            arguments = next(calls).arguments_text
            cut = pieces(arguments, answer.chunks) if block["input"] else [""]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in cut]
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}
