"""Ollama's own /api/chat."""

from tests.support.model_server import chat
from tests.support.model_server.exchange import new_id, pieces

OVERLOAD_EVENT = {"error": "server busy, please try again.  maximum pending requests exceeded"}
TOO_LONG = "the prompt is longer than the context length currently available to the model; shorten the prompt"


def read(request):
    chat.read(request)
    body = request.body
    request.stream, request.effort = body.get("stream", True), body.get("think")
    request.native_schema = body.get("format")


def error(request, answer):
    status, body = chat.error(request, answer)
    return status, {"error": TOO_LONG if answer.error == "context" else body["error"]["message"]}


def events(request, answer):
    def line(**message):
        return {
            "model": request.model,
            "message": {"role": "assistant", "content": "", **message},
            "done": False,
        }

    for field, text in (("thinking", answer.thinking), ("content", answer.text)):
        for piece in pieces(text, answer.chunks):
            yield line(**{field: piece})
    for call in answer.calls:
        function = {"index": 0, "name": call.name, "arguments": call.arguments}
        yield line(tool_calls=[{"id": new_id("call_"), "function": function}])
    counts = {"prompt_eval_count": answer.input_tokens, "eval_count": answer.output_tokens}
    yield {**line(), "done": True, "done_reason": "length" if answer.stop == "length" else "stop", **counts}
