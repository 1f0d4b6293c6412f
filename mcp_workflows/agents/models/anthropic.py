"""Anthropic's Messages API."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from mcp_workflows.agents.models.api import ANSWER_TOOL, NO_KEY, Api, Connection, Endpoint, replace_headers
from mcp_workflows.agents.models.streams import Delta, Event, Stream

if TYPE_CHECKING:
    import httpx2
    from pydantic_ai.models.anthropic import AnthropicModel

_NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}
_TEXT_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class Anthropic(Api):
    url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    example_model = "claude-haiku-4-5"
    key_variables: tuple[str, ...] = ("ANTHROPIC_API_KEY",)
    token_variable: str | None = "ANTHROPIC_AUTH_TOKEN"
    headers_variable: str | None = "ANTHROPIC_CUSTOM_HEADERS"
    listed_as: str | None = "anthropic"
    takes_cache_markers = summarizes_thoughts = pings = True
    optional_settings = (("anthropic_eager_input_streaming", "eager_input_streaming"),)

    def sdk_url(self, url: str) -> str:
        return url.removesuffix("/v1")

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from anthropic import AsyncAnthropic

        key = {"auth_token" if endpoint.key_is_token else "api_key": endpoint.key or NO_KEY}
        return Connection(claude_on(AsyncAnthropic(**client_options(endpoint, http, **key)), endpoint))

    def settings(self, endpoint: Endpoint, cache_key: str) -> dict[str, Any]:
        # A tool call's arguments, as they are written, are a sign of life.
        return {"anthropic_eager_input_streaming": True}

    def stream(self) -> Stream:
        return MessagesStream()


class ClaudeOnCloud(Anthropic):
    """A cloud gets nothing that is meant for Anthropic's own address."""

    is_cloud = True
    key_variables: tuple[str, ...] = ()
    token_variable: str | None = None
    headers_variable: str | None = None
    pings = False


def client_options(endpoint: Endpoint, http: "httpx2.AsyncClient", **others: object) -> dict[str, Any]:
    # Nothing here collects the SDK's traces, which cost CPU at each request.
    plain = {"max_retries": 0, "open_telemetry": False}
    return {"base_url": endpoint.base_url, "http_client": http, **plain, **others}


def claude_on(client: Any, endpoint: Endpoint) -> Callable[..., "AnthropicModel"]:
    from pydantic_ai.providers.anthropic import AnthropicProvider

    replace_headers(client, endpoint)
    _ = client.beta.messages
    return partial(lean_model(), provider=AnthropicProvider(anthropic_client=client))


@cache
def lean_model() -> type["AnthropicModel"]:
    from pydantic_ai.models import ModelRequestParameters
    from pydantic_ai.models.anthropic import AnthropicModel

    class LeanAnthropicModel(AnthropicModel):
        def customize_request_parameters(
            self, model_request_parameters: ModelRequestParameters
        ) -> ModelRequestParameters:
            """Rewrites only the script's schema at each request. Our own tools would come out the same."""
            tools = model_request_parameters.function_tools
            own = [tool for tool in tools if tool.name != ANSWER_TOOL]
            answer = [tool for tool in tools if tool.name == ANSWER_TOOL]
            done = super().customize_request_parameters(
                replace(model_request_parameters, function_tools=answer)
            )
            return replace(done, function_tools=[*own, *done.function_tools])

    return LeanAnthropicModel


class MessagesStream(Stream):
    def _whole(self, body: Event) -> Iterator[Event]:
        if "content" not in body:
            yield {"type": "error", **body}
            return
        start: Event = {**body, "content": [], "stop_reason": None}
        yield from self._mended({"type": "message_start", "message": start})
        for index, block in enumerate(body["content"]):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_stop", "index": index}
        end = {"stop_reason": body.get("stop_reason") or "end_turn"}
        yield from self._mended({"type": "message_delta", "delta": end, "usage": body.get("usage")})
        yield {"type": "message_stop"}

    def _mended(self, event: Event) -> Iterable[Event]:
        kind = event.get("type")
        if kind == "message_start":
            event["message"]["usage"] = event["message"].get("usage") or _NO_TOKENS
        elif kind == "message_delta":
            event["usage"] = event.get("usage") or {"output_tokens": 0}
        return () if kind == "ping" else (event,)

    def _delta(self, event: Event) -> Delta | None:
        delta = event.get("delta") or {}
        field = _TEXT_FIELDS.get(delta.get("type", ""))
        return (
            ((event["index"], field), ((delta, field),)) if field and isinstance(delta[field], str) else None
        )


API = Anthropic()
