"""OpenAI Chat Completions, which Ollama and OpenRouter speak too."""

from tests.support.model_server.exchange import new_id, pieces, text_of

NAMED_EVENTS = False
OVERLOADED = "Our servers are currently overloaded. Please try again later."
OVERLOAD_EVENT = {"error": {"message": OVERLOADED, "type": "server_error", "param": None, "code": 503}}
REFUSAL = "I'm sorry, I can't help with that."

_ERRORS = {
    "throttled": (429, "requests", "rate_limit_exceeded", "Rate limit reached on requests per min (RPM)."),
    "overloaded": (503, "server_error", None, OVERLOADED),
    "quota": (
        429,
        "insufficient_quota",
        "insufficient_quota",
        "You exceeded your current quota, please check your plan and billing details.",
    ),
    "bad_key": (401, "invalid_request_error", "invalid_api_key", "Incorrect API key provided: {key}."),
    "context": (
        400,
        "invalid_request_error",
        "context_length_exceeded",
        "This model's maximum context length is 128000 tokens. However, your messages resulted in 130000.",
    ),
    "server": (500, "server_error", None, "The server had an error while processing your request."),
    "no_model": (404, "invalid_request_error", "model_not_found", "The model does not exist."),
}


def read(request):
    body = request.body
    request.model, request.stream = body.get("model", ""), bool(body.get("stream"))
    request.tier = body.get("service_tier")
    request.effort = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    request.native_schema = (body.get("response_format") or {}).get("json_schema", {}).get("schema")
    functions = [tool["function"] for tool in body.get("tools") or () if "function" in tool]
    request.tool_schemas = {function["name"]: function.get("parameters") for function in functions}
    system = []
    by_role = {"user": request.user_texts, "assistant": request.assistant_texts, "tool": request.tool_results}
    for message in body.get("messages", ()):
        request.after_tool = message["role"] == "tool"
        if (text := text_of(message.get("content"))) or request.after_tool:
            by_role.get(message["role"], system).append(text)
    request.system = "\n".join(system)


def error(request, answer):
    status, kind, code, message = _ERRORS[answer.error]
    message = message.format(key=request.headers.get("authorization", "").removeprefix("Bearer "))
    return status, {"error": {"message": message, "type": kind, "param": None, "code": code}}


def whole(request, answer):
    message = {"role": "assistant", "content": answer.text or None}
    if answer.stop == "refusal":
        message |= {"content": None, "refusal": answer.text or REFUSAL}
    if answer.thinking:
        message["reasoning"] = answer.thinking
    if answer.calls:
        message["tool_calls"] = [
            {
                "id": new_id("call_"),
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments_text},
            }
            for call in answer.calls
        ]
    finish = "length" if answer.stop == "length" else "tool_calls" if answer.calls else "stop"
    completion = {
        "id": new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": 1_790_000_000,
        "model": request.model,
        "service_tier": answer.tier or request.tier or "default",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
    }
    if request.path.startswith("/api/"):
        completion["provider"] = "Mock"  # OpenRouter names the provider behind it.
    if answer.reports_usage:
        prompt = answer.input_tokens + answer.cache_read
        completion["usage"] = {
            "prompt_tokens": prompt,
            "completion_tokens": answer.output_tokens,
            "total_tokens": prompt + answer.output_tokens,
            "prompt_tokens_details": {"cached_tokens": answer.cache_read},
            **({} if answer.charged is None else {"cost": answer.charged, "is_byok": False}),
        }
    return completion


def events(request, answer):
    base = {**whole(request, answer), "object": "chat.completion.chunk"}
    usage, (choice,) = base.pop("usage", None), base["choices"]

    def chunk(delta, finish=None):
        return {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant", "content": ""})
    for field in ("reasoning", "content", "refusal"):
        for piece in pieces(choice["message"].get(field) or "", answer.chunks):
            yield chunk({field: piece})
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        yield chunk(
            {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        )
        for piece in pieces(call["function"]["arguments"], answer.chunks):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, choice["finish_reason"])
    if usage and (request.body.get("stream_options") or {}).get("include_usage"):
        yield {**base, "choices": [], "usage": usage}
    yield "[DONE]"
