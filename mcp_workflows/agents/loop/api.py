"""A model behind a provider's API. Each request streams, and is accounted for however it ends."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolReturnPart,
)
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.settings import ModelSettings

from mcp_workflows.agents.loop.connect import connect, http_client, on_chunk
from mcp_workflows.agents.loop.failures import broken_stream, failure_from
from mcp_workflows.agents.loop.model import (
    ASSUMED_CONTEXT_WINDOW,
    Rejected,
    Request,
    estimate_tokens,
    expected_input,
    message_text,
    request_tokens,
)
from mcp_workflows.agents.loop.responses import mended
from mcp_workflows.agents.loop.warmup import Warmup
from mcp_workflows.agents.prices import Tariff
from mcp_workflows.agents.providers import Endpoint
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.backend import Entry, Link
from mcp_workflows.domain.usage import Usage

# The levels that compatible servers have in common are none, low, medium and high.
_COMMON_EFFORTS = {"off": "none", "minimal": "low", "xhigh": "high", "max": "high"}
_BLAMES_EFFORT = re.compile("think|reasoning", re.IGNORECASE)
_BLAMES_ORDER = "role 'user' after role 'tool'"


class ApiModel:
    def __init__(self, endpoint: Endpoint, config: Config) -> None:
        self._endpoint = endpoint
        self._config = config
        self._http = http_client(endpoint)
        self._model = connect(endpoint, self._http)
        self._warmup = Warmup()
        self._tariff = Tariff(endpoint.spec, config)
        known = endpoint.settings.context_window or self._model.context_window
        self.context_window = known or ASSUMED_CONTEXT_WINDOW
        profile = self._model.profile
        # Gemini before version 3 cannot search in a request that has other tools.
        self._searches = WebSearchTool in profile.get("supported_native_tools", ()) and (
            endpoint.api != "google" or bool(profile.get("google_supports_tool_combination"))
        )
        # OpenAI's newer models refuse tools over Chat Completions unless their reasoning is off.
        self._must_not_think = endpoint.api == "openai-chat" and bool(
            profile.get("openai_chat_function_tools_require_reasoning_off")
        )
        self._knows_effort = bool(profile.get("supports_thinking") or profile.get("thinking_always_enabled"))
        self._imitates_openai = endpoint.api in ("openai-chat", "ollama") and not endpoint.is_official
        self._takes_effort = not self._must_not_think and (self._knows_effort or self._imitates_openai)
        self._wants_reply_after_tools = False

    async def respond(self, request: Request, link: Link) -> ModelResponse:
        sent = request
        if self._wants_reply_after_tools:
            sent = replace(sent, messages=list(_with_replies_after_tools(request.messages)))
        if not self._takes_effort:
            sent = replace(sent, effort="off" if self._must_not_think else None)
            if request.effort and request.opening:
                link.record(Entry("note", f"{self._endpoint.spec} takes no effort, so none is sent."))
        try:
            return await self._respond(sent, link)
        except Rejected as rejection:
            # What a compatible server will not take shows only when it is sent. The run remembers it.
            said = rejection.message.removeprefix(self._endpoint.spec)
            if (
                sent.effort
                and not (self._knows_effort or self._must_not_think)
                and _BLAMES_EFFORT.search(said)
            ):
                self._takes_effort = False
            elif sent.messages is request.messages and _BLAMES_ORDER in said:
                self._wants_reply_after_tools = True
            else:
                raise
        return await self.respond(request, link)

    async def close(self) -> None:
        await self._http.aclose()

    async def _respond(self, request: Request, link: Link) -> ModelResponse:
        async with self._warmup.queue(request, link) as answered:

            def chunk_arrived() -> None:
                link.alive()
                answered()

            await link.turn(self._tariff.priced(expected_input(request)))
            on_chunk.set(chunk_arrived)
            response = await self._stream(request, link)
        if response.state not in ("complete", "suspended"):
            raise broken_stream(self._endpoint)
        return response

    async def _stream(self, request: Request, link: Link) -> ModelResponse:
        parameters = ModelRequestParameters(
            function_tools=list(request.tools),
            native_tools=[WebSearchTool()] if request.web_search and self._searches else [],
            instruction_parts=[InstructionPart(request.system)],
        )
        stream: StreamedResponse | None = None
        try:
            async with model_request_stream(
                self._model,
                request.messages,
                model_settings=self._settings(request),
                model_request_parameters=parameters,
                instrument=False,
            ) as stream:
                async for _ in stream:
                    pass
        except Exception as error:
            raise failure_from(error, self._endpoint) from None
        finally:
            if stream is not None:
                response = mended(stream.get())
                link.spent(self._usage(request, response), self._spec_of(response))
        return response

    def _settings(self, request: Request) -> ModelSettings:
        # A request without tools is a compaction's, which nothing will share.
        settings = ModelSettings(cache=bool(request.tools) or request.opening)
        extra: dict[str, object] = {}
        if request.effort and self._knows_effort:
            settings["thinking"] = False if request.effort == "off" else request.effort
        elif request.effort:
            extra["reasoning_effort"] = _COMMON_EFFORTS.get(request.effort, request.effort)
        if self._endpoint.settings.max_output_tokens:
            settings["max_tokens"] = self._endpoint.settings.max_output_tokens
        # Servers of small models enforce a schema with a grammar, which such models need.
        if request.json_only is not None and self._imitates_openai:
            answer = {"name": "answer", "schema": request.json_only}
            extra["response_format"] = {"type": "json_schema", "json_schema": answer}
            settings["tool_choice"] = "none"
        if extra:
            settings["extra_body"] = extra
        return settings

    def _usage(self, request: Request, response: ModelResponse) -> Usage:
        counted, whole = response.usage, response.state in ("complete", "suspended")
        cached = counted.cache_read_tokens + counted.cache_write_tokens
        usage = Usage(
            input=max(counted.input_tokens - cached, 0),
            output=counted.output_tokens,
            cache_read=counted.cache_read_tokens,
            cache_write=counted.cache_write_tokens,
        )
        if not counted.input_tokens:
            usage = replace(usage, input=request_tokens(request), estimated=True)
        if not whole or not counted.total_tokens:
            written = estimate_tokens(message_text([response]))
            usage = replace(usage, output=max(usage.output, written), estimated=True)
        spec = self._endpoint.spec
        # OpenRouter says what it charged.
        if counted.cost is not None and spec not in self._config.prices:
            return replace(usage, usd=float(counted.cost))
        return self._tariff.priced(usage, web_searches=getattr(counted, "web_searches", 0))

    def _spec_of(self, response: ModelResponse) -> str:
        return f"{self._endpoint.name}:{response.model_name or self._endpoint.model}"


def _with_replies_after_tools(messages: Sequence[ModelMessage]) -> Iterator[ModelMessage]:
    """Mistral's models refuse a prompt that directly follows a tool's result."""
    yield messages[0]
    for before, message in pairwise(messages):
        if isinstance(message, ModelRequest) and any(
            isinstance(part, ToolReturnPart) for part in before.parts
        ):
            yield ModelResponse([TextPart("Done.")])
        yield message
