"""Chat Completions, at OpenAI and at the many servers that imitate it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from mcp_workflows.agents.models.api import Api, Connection, Endpoint
from mcp_workflows.agents.models.openai import OpenAi, cache_setting, openai_client
from mcp_workflows.agents.models.streams import Delta, Event, Stream
from mcp_workflows.config.settings import Provider

if TYPE_CHECKING:
    import httpx2
    from openai import AsyncOpenAI
    from pydantic_ai.profiles import ModelProfile
    from pydantic_ai.profiles.openai import OpenAIModelProfile


class OpenAiChat(Api):
    url = OpenAi.url
    url_variable = OpenAi.url_variable
    example_model = OpenAi.example_model
    key_variables = OpenAi.key_variables
    headers_variable = OpenAi.headers_variable
    other_variables = OpenAi.other_variables
    optional_settings = OpenAi.optional_settings
    is_imitated = has_flex = True

    def needs_key(self, url: str, entry: Provider) -> bool:
        return url == self.url

    def can_search(self, model: str) -> bool:
        return False

    def seller(self, endpoint: Endpoint) -> tuple[str | None, str | None]:
        # Under a name that the user chose, the provider is just any compatible server, and no proxy of
        # OpenAI.
        return endpoint.base_url, OpenAi.listed_as if endpoint.name == "openai-chat" else None

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        client, profile = chat_client(endpoint, http)
        # Most compatible servers know only the older name, max_tokens.
        profile["openai_chat_supports_max_completion_tokens"] = endpoint.is_official
        return Connection(
            partial(OpenAIChatModel, provider=OpenAIProvider(openai_client=client), profile=profile)
        )

    def settings(self, endpoint: Endpoint, cache_key: str) -> dict[str, Any]:
        return cache_setting(endpoint, cache_key)

    def stream(self) -> Stream:
        return ChatStream()

    def must_not_think(self, profile: "ModelProfile") -> bool:
        # OpenAI's newer models refuse tools on this API unless their reasoning is off.
        return bool(profile.get("openai_chat_function_tools_require_reasoning_off"))


def chat_client(endpoint: Endpoint, http: "httpx2.AsyncClient") -> tuple["AsyncOpenAI", "OpenAIModelProfile"]:
    client = openai_client(endpoint, http)
    _ = client.chat.completions
    # Otherwise a stream that is cut off cleanly passes for a whole answer.
    return client, {"openai_chat_streaming_requires_finish_reason": True}


class ChatStream(Stream):
    """Chat Completions. Tool calls, the reason to finish and the usage are held back until the end.

    Servers get each of them wrong in ways that the SDK would add up: two calls under one index, a name in
    every piece of its call, a running total of tokens in every chunk.
    """

    _TEXTS = frozenset({"content", "reasoning", "reasoning_content", "refusal"})

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[Event] = []
        self._by_index: dict[object, Event] = {}
        self._chunk: Event = {}
        self._finish: Event | None = None
        self._usage: Event | None = None
        self._ended = False

    def _whole(self, body: Event) -> Iterator[Event]:
        for choice in body.get("choices") or ():
            choice["delta"] = choice.pop("message", {})
            for index, call in enumerate(choice["delta"].get("tool_calls") or ()):
                call["index"] = index
            choice["finish_reason"] = choice.get("finish_reason") or "stop"
        yield from self._mended({**body, "object": "chat.completion.chunk"})

    def _mended(self, event: Event) -> Iterable[Event]:
        if event.get("error") or "choices" not in event:
            return (event,)
        self._chunk = event
        self._usage = event.pop("usage", None) or self._usage
        if not event["choices"]:
            return ()
        choice = event["choices"][0]
        delta = choice["delta"] = choice.get("delta") or {}
        if choice.get("finish_reason"):
            self._finish = {**choice, "delta": {}}
            choice["finish_reason"] = None
        for piece in delta.pop("tool_calls", None) or ():
            self._add_to_calls(piece)
        delta.pop("role", None)
        return (event,) if any(delta.values()) else ()

    def _add_to_calls(self, piece: Event) -> None:
        function = piece.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        self.written += len(arguments)
        call = self._by_index.get(piece.get("index"))
        if call and name:
            known, other_id = call["function"], piece.get("id") not in (None, "", call.get("id"))
            so_far = "".join(known["arguments"])
            if _is_object(so_far) or (other_id and not so_far and not arguments.strip("{} ")):
                if not other_id and name == known["name"] and arguments in ("", so_far):
                    return
                call = None
            elif other_id and name != known["name"]:
                call = None
        if call is None:
            call = {"index": len(self._calls), "type": "function", "function": {"name": "", "arguments": []}}
            self._calls.append(call)
            self._by_index[piece.get("index")] = call
        for key, value in piece.items():
            if value:
                call.setdefault(key, value)
        if name != call["function"]["name"]:
            call["function"]["name"] += name
        call["function"]["arguments"].append(arguments)

    def _delta(self, event: Event) -> Delta | None:
        if not event.get("choices") or event.get("error") or event["choices"][0].get("finish_reason"):
            return None
        delta = event["choices"][0]["delta"]
        filled = [field for field, value in delta.items() if value]
        fields = [(delta, field) for field in filled if field in self._TEXTS]
        key: list[object] = [*filled]
        # OpenRouter wraps each piece of a thought. One that bears a signature is no plain text.
        details: list[Event] = delta.get("reasoning_details") or []
        if len(details) == 1 and not details[0].get("signature"):
            fields.append((details[0], "summary" if "summary" in details[0] else "text"))
            key += [details[0].get(name) for name in ("type", "index", "id")]
        plain = all(isinstance(holder.get(field), str) for holder, field in fields)
        return (tuple(key), fields) if fields and plain and len(fields) == len(filled) else None

    def _end(self, *, done: bool) -> Iterator[Event]:
        choice = self._finish or ({"index": 0, "finish_reason": "stop"} if done else None)
        # vLLM gives these when it shuts down or fails in mid-answer.
        if self._ended or choice is None or choice["finish_reason"] in ("abort", "error"):
            return
        self._ended = True
        for call in self._calls:
            call["function"]["arguments"] = "".join(call["function"]["arguments"])
        self._count(self._usage, "prompt_tokens")
        choice["delta"] = {"tool_calls": self._calls} if self._calls else {}
        yield {**self._chunk, "choices": [choice], "usage": self._usage}


def _is_object(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return text.rstrip().endswith("}") and isinstance(json.loads(text, strict=False), dict)
    return False


API = OpenAiChat()
