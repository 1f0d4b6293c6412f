"""Google generateContent."""

import json
import re

from tests.support.model_server.exchange import new_id, pieces, text_of

NAMED_EVENTS = False
OVERLOAD_EVENT = {"error": {"code": 503, "message": "The model is overloaded.", "status": "UNAVAILABLE"}}

# Google words a limit per minute and a limit per day alike: only the details differ.
_EXHAUSTED = "You exceeded your current quota, please check your plan and billing details."
_ERRORS = {
    "throttled": (429, "RESOURCE_EXHAUSTED", _EXHAUSTED),
    "overloaded": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
    "quota": (429, "RESOURCE_EXHAUSTED", _EXHAUSTED),
    "bad_key": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
    "context": (
        400,
        "INVALID_ARGUMENT",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
    ),
    "server": (500, "INTERNAL", "An internal error has occurred."),
    "no_model": (404, "NOT_FOUND", "The model is not found for API version v1beta."),
}


def read(request):
    body = request.body
    request.model, method = re.search(r"models/([^:]+):(\w+)", request.path).groups()
    request.stream = method.startswith("stream")
    request.system = text_of((body.get("systemInstruction") or {}).get("parts"))
    config = body.get("generationConfig") or {}
    thinking = config.get("thinkingConfig") or {}
    request.tier = body.get("serviceTier") or request.headers.get("x-vertex-ai-llm-shared-request-type")
    request.effort = _first(thinking, "thinkingLevel", "thinking_level", "thinkingBudget", "thinking_budget")
    request.native_schema = _first(config, "responseJsonSchema", "responseSchema")
    for tool in body.get("tools") or ():
        for function in tool.get("functionDeclarations", ()):
            schema = _first(function, "parametersJsonSchema", "parameters_json_schema", "parameters")
            request.tool_schemas[function["name"]] = schema
        if "googleSearch" in tool:
            request.tool_schemas["googleSearch"] = None
    for content in body.get("contents", ()):
        parts = [part for part in content.get("parts", ()) if not part.get("thought")]
        results = [_result(part["functionResponse"]) for part in parts if "functionResponse" in part]
        request.tool_results += results
        text = text_of(parts)
        request.after_tool = bool(results) and not text
        if text:
            (request.assistant_texts if content.get("role") == "model" else request.user_texts).append(text)


def _first(fields, *names):
    return next((fields[name] for name in names if name in fields), None)


def _result(function_response):
    response = function_response.get("response") or {}
    values = list(response.values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else json.dumps(response)


def error(request, answer):
    code, status, message = _ERRORS[answer.error]
    details = {}
    if code == 429:
        period = "Day" if answer.error == "quota" else "Minute"
        details["QuotaFailure"] = {
            "violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}]
        }
    if answer.retry_after is not None:
        details["RetryInfo"] = {"retryDelay": f"{answer.retry_after:g}s"}
    if answer.error == "bad_key":
        details["ErrorInfo"] = {"reason": "API_KEY_INVALID", "domain": "googleapis.com"}
    typed = [
        {"@type": f"type.googleapis.com/google.rpc.{kind}", **fields} for kind, fields in details.items()
    ]
    return code, {"error": {"code": code, "message": message, "status": status, "details": typed}}


def _parts(answer, texts):
    parts = [{"text": answer.thinking, "thought": True}] if answer.thinking else []
    parts += [{"text": text} for text in texts if text]
    for call in answer.calls:
        parts.append(
            {"functionCall": {"name": call.name, "args": call.arguments}, "thoughtSignature": "c2ln"}
        )
    return parts


def whole(request, answer):
    finish = {
        "end": "STOP",
        "refusal": "SAFETY",
        "length": "MAX_TOKENS",
        "malformed_call": "MALFORMED_FUNCTION_CALL",
    }[answer.stop]
    content = {"role": "model", "parts": _parts(answer, [answer.text])}
    response = {
        "candidates": [{"index": 0, "content": content, "finishReason": finish}],
        "modelVersion": request.model,
        "responseId": new_id(""),
    }
    if answer.reports_usage:
        prompt = answer.input_tokens + answer.cache_read
        response["usageMetadata"] = {
            "promptTokenCount": prompt,
            "cachedContentTokenCount": answer.cache_read,
            "candidatesTokenCount": answer.output_tokens,
            "totalTokenCount": prompt + answer.output_tokens,
        }
        if request.tier == "flex" and "/projects/" in request.path:
            response["usageMetadata"]["trafficType"] = "ON_DEMAND_FLEX"
    return response


def events(request, answer):
    last = whole(request, answer)
    base = {"modelVersion": last["modelVersion"], "responseId": last["responseId"]}
    if usage := last.get("usageMetadata"):
        base["usageMetadata"] = {"promptTokenCount": usage["promptTokenCount"]}
    for part in _parts(answer, pieces(answer.text, answer.chunks)):
        yield {**base, "candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]}
    last["candidates"][0]["content"]["parts"] = [{"text": ""}]
    yield last
