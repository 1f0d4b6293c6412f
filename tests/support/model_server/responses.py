"""OpenAI Responses."""

from tests.support.model_server import chat
from tests.support.model_server.exchange import new_id, pieces, text_of

NAMED_EVENTS = True
OVERLOAD_EVENT = {
    "type": "error",
    "sequence_number": 99,
    "error": {"type": "server_error", "code": "server_is_overloaded", "message": chat.OVERLOADED},
}

error = chat.error


def read(request):
    body = request.body
    request.model, request.stream = body.get("model", ""), bool(body.get("stream"))
    request.tier = body.get("service_tier")
    request.effort = (body.get("reasoning") or {}).get("effort")
    request.native_schema = ((body.get("text") or {}).get("format") or {}).get("schema")
    for tool in body.get("tools") or ():
        for member in tool["tools"] if tool["type"] == "namespace" else [tool]:
            name = member.get("name", member["type"])
            request.tool_schemas[name] = member.get("parameters")
            if member is not tool:
                request.namespaces[name] = tool["name"]
    system = [body["instructions"]] if body.get("instructions") else []
    by_role = {"user": request.user_texts, "assistant": request.assistant_texts}
    items = body.get("input", ())
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        request.after_tool = item.get("type", "").endswith("_call_output")
        if request.after_tool:
            request.tool_results.append(text_of(item.get("output")))
        elif "role" in item and (text := text_of(item.get("content"))):
            by_role.get(item["role"], system).append(text)
    request.system = "\n".join(system)


def whole(request, answer):
    output = []
    if answer.thinking:
        summary = [{"type": "summary_text", "text": answer.thinking}]
        output.append(
            {"type": "reasoning", "id": new_id("rs_"), "summary": summary, "encrypted_content": "ZQ=="}
        )
    if answer.text or answer.stop == "refusal":
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        if answer.stop == "refusal":
            part = {"type": "refusal", "refusal": answer.text or chat.REFUSAL}
        output.append(
            {
                "type": "message",
                "id": new_id("msg_"),
                "role": "assistant",
                "status": "completed",
                "content": [part],
            }
        )
    for call in answer.calls:
        namespace = call.namespace or request.namespaces.get(call.name)
        output.append(
            {
                "type": "function_call",
                "id": new_id("fc_"),
                "call_id": new_id("call_"),
                "name": call.name,
                "arguments": call.arguments_text,
                "status": "completed",
                **({"namespace": namespace} if namespace else {}),
            }
        )
    prompt = answer.input_tokens + answer.cache_read
    usage = {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": answer.cache_read},
        "output_tokens": answer.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": prompt + answer.output_tokens,
    }
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": 1_790_000_000,
        "model": request.model,
        "status": "incomplete" if answer.stop == "length" else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if answer.stop == "length" else None,
        "error": None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.body.get("tools") or [],
        "service_tier": answer.tier or request.tier or "default",
        "usage": usage if answer.reports_usage else None,
    }


def events(request, answer):
    return events_of(whole(request, answer), answer.chunks)


def events_of(response, chunks=2):
    for number, (kind, fields) in enumerate(_events(response, chunks)):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _events(response, count):
    opening = {**response, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield "created", {"response": opening}
    for index, item in enumerate(response["output"]):
        empty, inside = _ITEMS[item["type"]]
        yield "output_item.added", {"output_index": index, "item": {**item, **empty}}
        for kind, fields in inside(item, count):
            yield kind, {"item_id": item["id"], "output_index": index, **fields}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def _message(item, count):
    (part,) = item["content"]
    kind, field = part["type"], "refusal" if part["type"] == "refusal" else "text"
    yield "content_part.added", {"content_index": 0, "part": {**part, field: ""}}
    for piece in pieces(part[field], count):
        yield (
            f"{kind}.delta",
            {"content_index": 0, "delta": piece, "logprobs": [], "obfuscation": new_id("")[:9]},
        )
    yield f"{kind}.done", {"content_index": 0, field: part[field], "logprobs": []}
    yield "content_part.done", {"content_index": 0, "part": part}


def _function_call(item, count):
    for piece in pieces(item["arguments"], count):
        yield "function_call_arguments.delta", {"delta": piece}
    yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}


def _reasoning(item, count):
    (part,) = item["summary"]
    yield "reasoning_summary_part.added", {"summary_index": 0, "part": {**part, "text": ""}}
    yield "reasoning_summary_text.delta", {"summary_index": 0, "delta": part["text"]}
    yield "reasoning_summary_text.done", {"summary_index": 0, "text": part["text"]}
    yield "reasoning_summary_part.done", {"summary_index": 0, "part": part}


_ITEMS = {
    "message": ({"content": [], "status": "in_progress"}, _message),
    "function_call": ({"arguments": "", "status": "in_progress"}, _function_call),
    "reasoning": ({"summary": []}, _reasoning),
}
