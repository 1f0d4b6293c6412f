"""A model's response, made fit to store and to send back, and judged by how it stopped."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    FinishReason,
    ModelResponse,
    ModelResponsePart,
    NativeToolCallPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)

from mcp_workflows.domain.backend import Entry, Link, Observation
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.text import one_line

# Stands for arguments that were not a JSON object, which several servers refuse to be sent back.
UNREADABLE = "unreadable_arguments"
# Anthropic's reason for an answer that ran into the end of the context window.
WINDOW_FULL = "model_context_window_exceeded"
# The reasons to stop that compatible servers and MCP clients give and pydantic-ai does not know. A key has
# only the letters of the reason.
_FINISHES: dict[str, FinishReason] = {
    **dict.fromkeys(("stop", "endturn", "stopsequence", "eos", "eostoken", "complete", "completed"), "stop"),
    **dict.fromkeys(("tooluse", "toolcall", "toolcalls"), "tool_call"),
    **dict.fromkeys(("length", "maxtokens", "modellength"), "length"),
    **dict.fromkeys(("refusal", "contentfilter", "guardrailintervened"), "content_filter"),
}


def mended(response: ModelResponse) -> ModelResponse:
    """The response without lone surrogates or blank text, with object arguments and a reason to stop."""
    parts = [part for part in response.parts if not _is_blank(part)]
    return replace(response, parts=[_mended_part(part) for part in parts], finish_reason=_finish(response))


def answer_text(response: ModelResponse, *, with_commentary: bool = False) -> str:
    """The response's text, with a blank line between messages, and without the model's commentary."""
    messages: list[str] = []
    before = None
    for part in response.parts:
        if isinstance(part, TextPart) and (with_commentary or not is_commentary(part)):
            goes_on = isinstance(before, TextPart) and before.id == part.id and bool(messages)
            messages.append((messages.pop() if goes_on else "") + part.content)
        before = part
    return "\n\n".join(filter(None, messages))


def is_commentary(part: ModelResponsePart) -> bool:
    return isinstance(part, TextPart) and (part.provider_details or {}).get("phase") == "commentary"


def record(response: ModelResponse, link: Link) -> None:
    if text := answer_text(response, with_commentary=True):
        link.record(Entry("assistant", text))
    for part in response.parts:
        if isinstance(part, ToolCallPart | NativeToolCallPart):
            link.record(Entry("tool_call", part.args_as_json_str(), part.tool_name))
        if isinstance(part, NativeToolCallPart):
            # Only the provider can make this call, so a resume will never find that it still holds.
            link.observed(Observation(f"provider {part.tool_name}", {}, ""))


def check_finish(response: ModelResponse) -> None:
    """Raises `CallFailure` unless the model ended its turn by choice and said something."""
    details = response.provider_details or {}
    reason = details.get("block_reason") or details.get("finish_reason")
    if response.finish_reason == "content_filter":
        why = details.get("refusal") or response.text or reason or "it gave no reason"
        raise CallFailure(Cause.REFUSED, f"The model refused: {one_line(str(why), 300)}")
    if response.finish_reason == "length" and reason == WINDOW_FULL:
        raise CallFailure(
            Cause.CONTEXT,
            "The model's context window filled up in mid-answer. "
            "Give the agent less at once, or use a model with a larger context.",
        )
    if response.finish_reason == "length":
        raise CallFailure(
            Cause.TRUNCATED,
            "The model's output was cut short at its token limit. Ask for less at once, or raise "
            "max_output_tokens for its provider in config.toml.",
        )
    if response.finish_reason == "error":
        why = one_line(str(reason or "it gave no reason"), 500)
        raise CallFailure(
            Cause.PROVIDER,
            f"The provider ended the answer before the model had finished: {why}.",
        )
    if response.state != "suspended" and not response.tool_calls and not answer_text(response).strip():
        raise CallFailure(Cause.EMPTY, "The model ended its turn without an answer.")


def _finish(response: ModelResponse) -> FinishReason | None:
    """Only a reason that is known to be the model's own choice makes an answer whole."""
    if response.finish_reason or response.state != "complete":
        return response.finish_reason
    said = str((response.provider_details or {}).get("finish_reason"))
    return _FINISHES.get(re.sub("[^a-z]", "", said.lower()), "error")


def _is_blank(part: ModelResponsePart) -> bool:
    # Google may hang a thought's signature on an empty text.
    return isinstance(part, TextPart) and not part.content and not part.provider_details


def _mended_part(part: ModelResponsePart) -> ModelResponsePart:
    if isinstance(part, TextPart | ThinkingPart):
        return replace(part, content=_rejoined(part.content))
    if isinstance(part, ToolCallPart):
        arguments = json.loads(_rejoined(json.dumps(_as_object(part.args), ensure_ascii=False)))
        changes: dict[str, Any] = {"tool_name": _rejoined(part.tool_name), "args": arguments}
        return replace(part, **changes)
    return part


def _as_object(arguments: object) -> dict[str, Any]:
    if not isinstance(arguments, str) or not arguments.strip():
        return arguments if isinstance(arguments, dict) else {}
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(arguments, strict=False), dict):
            return value
    return {UNREADABLE: arguments}


def _rejoined(text: str) -> str:
    """A stream can split a surrogate pair over two chunks."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
