"""A request and its answer, the same for every wire format."""

import itertools
import json
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

# The tools through which this product's loop and Claude Code take a structured answer.
OUTPUT_TOOLS = ("final_result", "StructuredOutput")
NO_VALUE = object()

Error = Literal["throttled", "overloaded", "quota", "bad_key", "context", "server", "no_model"]


@dataclass
class Request:
    api: str  # anthropic, openai (Responses), openai-chat or google
    path: str
    headers: dict[str, str]  # names in lower case
    raw: bytes
    body: dict[str, Any]
    number: int = 0  # from 1, in order of arrival
    model: str = ""
    stream: bool = False
    effort: Any = None  # as sent: a level, or a budget in tokens
    tier: str | None = None
    system: str = ""
    user_texts: list[str] = field(default_factory=list)  # one for each user message that has text
    assistant_texts: list[str] = field(default_factory=list)
    tool_results: list[str] = field(default_factory=list)  # of the whole conversation, oldest first
    # Whether the conversation ends in a tool's result, rather than in a prompt.
    after_tool: bool = False
    tool_schemas: dict[str, Any] = field(default_factory=dict)
    namespaces: dict[str, str] = field(default_factory=dict)  # by tool name; Responses only
    native_schema: dict[str, Any] | None = None
    # Set if the client hung up while the answer was held or delayed.
    abandoned: bool = False

    @property
    def tools(self):
        return list(self.tool_schemas)

    @property
    def first_prompt(self):
        return self.user_texts[0] if self.user_texts else ""

    @property
    def last_prompt(self):
        return self.user_texts[-1] if self.user_texts else ""

    @property
    def output_tool(self):
        offered = (name for name in OUTPUT_TOOLS if name in self.tool_schemas)
        return next((name for name in offered if f"not call {name}" not in self.last_prompt), None)

    @property
    def schema(self):
        """The schema that was asked for, natively or as a tool. None if only a prompt names one."""
        return self.native_schema or self.tool_schemas.get(self.output_tool)


@dataclass
class Call:
    name: str
    # Text is sent as it is, where the format allows it, so that it can be broken JSON.
    arguments: dict[str, Any] | str = field(default_factory=dict)
    # Responses only. By default, the namespace in which the request offered the tool.
    namespace: str | None = None

    @property
    def arguments_text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Answer:
    text: str = ""
    calls: Sequence[Call] = ()
    # Sent as the request asked: to its output tool, else as JSON text; wrapped if its schema wraps it.
    value: Any = NO_VALUE
    thinking: str = ""

    # `input_tokens` leaves out the cached ones, whatever the wire format does.
    input_tokens: int = 100
    output_tokens: int = 20
    cache_read: int = 0
    cache_write: int = 0  # Anthropic only
    charged: float | None = None  # in USD; OpenRouter only
    reports_usage: bool = True
    tier: str | None = None  # the service tier that is reported; by default, the one that was asked for
    chunks: int = 2  # how many each text is cut into
    pace: float = 0  # seconds between chunks
    # Sent as the stream in place of all else: each event as JSON, and text or bytes as they are.
    events: Sequence[Any] | None = None
    streams: bool = True  # if not, one JSON body even where a stream was asked for

    # An HTTP error in the provider's own shape; `status`, `body` and `headers` replace its parts.
    error: Error | None = None
    retry_after: float | None = None
    status: int | None = None
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)

    # Only Anthropic knows "pause" and "window", and only Google "malformed_call".
    stop: Literal["end", "refusal", "length", "pause", "window", "malformed_call"] = "end"
    # Halfway through a stream: drop the connection, end the body cleanly, or send an overload event.
    breaks: Literal["drop", "end", "overloaded"] | None = None

    # Nothing is sent until `hold` is set and `delay` seconds have passed.
    hold: threading.Event | None = None
    delay: float = 0
    # Half of a stream is sent, and the rest when this is set.
    hold_midway: threading.Event | None = None


def in_turn(*answers):
    count = itertools.count()
    return lambda request: answers[min(next(count), len(answers) - 1)]


def fitted(answer, request):
    """`answer` with its value turned into text or a tool call."""
    if isinstance(answer, str):
        return Answer(answer)
    if answer.value is NO_VALUE:
        return answer
    value, names = answer.value, list((request.schema or {}).get("properties", ()))
    if len(names) == 1 and (
        not isinstance(value, dict) or (names == ["value"] and value and "value" not in value)
    ):
        value = {names[0]: value}
    if request.output_tool and not request.native_schema and isinstance(value, dict):
        return replace(answer, calls=[*answer.calls, Call(request.output_tool, value)])
    return replace(answer, text=json.dumps(value))


def text_of(content):
    """The text of a string, or of a list of content blocks."""
    if isinstance(content, str | None):
        return content or ""
    return "\n".join(block["text"] for block in content if isinstance(block.get("text"), str))


def pieces(text, count):
    size = max(-(-len(text) // count), 1)
    return [text[start : start + size] for start in range(0, len(text), size)]


def new_id(prefix):
    return prefix + uuid.uuid4().hex[:24]
