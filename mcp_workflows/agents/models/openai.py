"""OpenAI's Responses API."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from mcp_workflows.agents.models.api import NO_KEY, Api, Connection, Endpoint, replace_headers
from mcp_workflows.agents.models.names import is_makers_model
from mcp_workflows.agents.models.streams import Delta, Event, Stream
from mcp_workflows.domain.errors import Cause

if TYPE_CHECKING:
    import httpx2
    from openai import AsyncOpenAI


class OpenAi(Api):
    url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    example_model = "gpt-6-luna"
    key_variables: tuple[str, ...] = ("OPENAI_API_KEY",)
    headers_variable: str | None = "OPENAI_CUSTOM_HEADERS"
    other_variables: tuple[str, ...] = ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID")
    listed_as: str | None = "openai"
    has_flex = takes_cache_markers = summarizes_thoughts = True
    optional_settings = (("openai_prompt_cache_key", "prompt_cache_key"),)
    error_phrases = ((r"'(\w+_policy\w*|content_filter)'|violating our usage polic", Cause.REFUSED),)

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from pydantic_ai.models.openai import OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        client = openai_client(endpoint, http)
        _ = client.responses
        return Connection(partial(OpenAIResponsesModel, provider=OpenAIProvider(openai_client=client)))

    def settings(self, endpoint: Endpoint, cache_key: str) -> dict[str, Any]:
        return {"openai_store": bool(endpoint.settings.store), **cache_setting(endpoint, cache_key)}

    def stream(self) -> Stream:
        return ResponsesStream()


def openai_client(endpoint: Endpoint, http: "httpx2.AsyncClient") -> "AsyncOpenAI":
    from openai import AsyncOpenAI

    client = AsyncOpenAI(
        api_key=endpoint.key or NO_KEY, base_url=endpoint.base_url, http_client=http, max_retries=0
    )
    replace_headers(client, endpoint)
    if "OPENAI_ORG_ID" not in endpoint.variables:
        client.organization = client.project = None
    return client


def cache_setting(endpoint: Endpoint, cache_key: str) -> dict[str, Any]:
    """Sends requests with the same start to the machine that has it in its cache."""
    reaches_openai = endpoint.is_official or is_makers_model(endpoint.model)
    return {"openai_prompt_cache_key": cache_key} if reaches_openai else {}


class ResponsesStream(Stream):
    _ENDS = ("response.completed", "response.incomplete", "response.failed")
    # pydantic-ai has no use for these.
    _IDLE = ("response.in_progress", "response.content_part.added", "response.content_part.done")
    _has_output = False
    _in_item = False

    def _whole(self, body: Event) -> Iterator[Event]:
        if "output" not in body:
            yield body
            return
        status = body.get("status") or "completed"
        yield {"type": "response.created", "response": {**body, "status": "in_progress", "output": []}}
        yield from self._mended({"type": f"response.{status}", "response": {**body, "status": status}})

    def _mended(self, event: Event) -> Iterator[Event]:
        kind = event.get("type", "")
        if kind.endswith((".delta", ".added")):
            self._has_output = self._in_item = True
        elif kind in self._ENDS and not self._has_output:
            for index, item in enumerate(event["response"].get("output") or ()):
                done = {"type": "response.output_item.done", "output_index": index, "item": item}
                yield from self._mended(done)
        elif kind == "response.output_item.done":
            if not self._in_item:
                yield from self._item(event["item"], event.get("output_index", 0))
            self._has_output, self._in_item = True, False
        if isinstance(response := event.get("response"), dict):
            # It repeats the request's, which the SDK would build objects of.
            response["tools"] = []
            if kind in self._ENDS:
                response["status"] = response.get("status") or kind.removeprefix("response.")
                self._count(response.get("usage"), "input_tokens")
        if kind not in self._IDLE:
            yield event

    def _item(self, item: Event, index: int) -> Iterator[Event]:
        is_message = item.get("type") == "message"
        empty = {**item, "content": []} if is_message else item
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        for number, part in enumerate(item["content"] if is_message else ()):
            position = {"item_id": item.get("id"), "output_index": index, "content_index": number}
            if "refusal" in part:
                yield {"type": "response.refusal.delta", "delta": part["refusal"], **position}
            else:
                yield {"type": "response.output_text.delta", "delta": part["text"], **position}

    def _delta(self, event: Event) -> Delta | None:
        if not isinstance(event.get("delta"), str):
            return None
        get = event.get
        key = get("type"), get("item_id"), get("output_index"), get("content_index"), get("summary_index")
        return key, ((event, "delta"),)


API = OpenAi()
