"""A model behind a provider's API."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import anyio
import anyio.to_thread
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import StreamedResponse

from mcp_workflows.agents.models.api import Connection, Endpoint
from mcp_workflows.agents.models.ollama import OllamaStream
from mcp_workflows.agents.prices import Tariff, listing_of
from mcp_workflows.agents.requests.dialect import Dialect, Wording
from mcp_workflows.agents.requests.failures import Garbled, broken_stream, failure_from, failure_to_connect
from mcp_workflows.agents.requests.http import Exchange, ModelClient, current_exchange
from mcp_workflows.agents.requests.local import SMALL_WINDOW, Queue, Survey, survey
from mcp_workflows.agents.requests.model import (
    ASSUMED_CONTEXT_WINDOW,
    BYTES_PER_TOKEN,
    CACHE_SECONDS,
    Rejected,
    Request,
    estimate_tokens,
    expected_input,
    message_text,
)
from mcp_workflows.agents.requests.responses import WINDOW_FULL, mended
from mcp_workflows.agents.requests.retirement import retirement_of
from mcp_workflows.agents.requests.warmup import Warmup
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.backend import Entry, Link
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.usage import Usage

_NO_CAPACITY = re.compile("resource[_ ]unavailable|capacity|high demand", re.IGNORECASE)
_WHOLE = ("complete", "suspended")
# The output that is held against the budget. Short turns of tool calls say little of the answer to come.
_FIRST_OUTPUT_TOKENS, _LEAST_OUTPUT_TOKENS = 32_000, 8_000


class ApiModel:
    """Sends requests to one model for all of a run's agents.

    Each request streams, and is accounted for however it ends. Cancelling one hangs up at once.
    Making this is slow, so it is done in a thread.
    """

    def __init__(self, endpoint: Endpoint, config: Config) -> None:
        self._endpoint = endpoint
        self._config = config
        self.tariff = Tariff(endpoint.spec, config)
        listing = listing_of(endpoint)
        self._stand_in = listing.stand_in if listing else None
        try:
            self._http = ModelClient()
            self._connect()
        except Exception as error:
            raise failure_to_connect(error, endpoint) from None
        # Retirement goes by the model's own profile, and not by that of a model which stands in for it.
        self._retirement = retirement_of(self._connection.model(endpoint.model), endpoint)
        self._reconnecting = anyio.Lock()
        self._dialect = Dialect(endpoint, self._model.profile, config.stall_seconds)
        self._listed_window = self._model.context_window or (listing.info.context_window if listing else None)
        retention = self._model.resolve_cache_retention({"cache": True})
        self.cache_seconds = retention.total_seconds() if retention else CACHE_SECONDS
        self._warmup = Warmup()
        # In tokens. None until a response has come.
        self._longest_output: int | None = None
        self._queue = Queue.at(endpoint.base_url) if endpoint.api.is_local(endpoint) else None
        self._survey: Survey | None = None if self._queue else Survey()
        self._surveying = anyio.Lock()
        self.sees_images = True

    @property
    def context_window(self) -> int:
        told = [self._endpoint.settings.context_window, self._survey.window if self._survey else None]
        return min(filter(None, told), default=self._listed_window or ASSUMED_CONTEXT_WINDOW)

    async def prepare(self, link: Link) -> None:
        """Learns a local server's window, once it is up, and warns if it is small or the model is retired."""
        spec = self._endpoint.spec
        if self._retirement:
            link.warn(f"{self._retirement.news} {self._retirement.fix}")
        if self._survey is None:
            async with self._surveying:
                self._survey = self._survey or await survey(self._endpoint, self._http)
            self.sees_images &= self._survey is None or self._survey.sees_images
        if self._survey and self._survey.window and self._survey.window < SMALL_WINDOW:
            link.warn(
                f"{spec} has a window of only {self._survey.window:,} tokens, which one file can fill. "
                + self._survey.to_raise
            )

    async def respond(self, request: Request, link: Link) -> ModelResponse:
        flex = self._endpoint.settings.service_tier == "flex"
        may_sign_in = self._endpoint.api.is_cloud and not self._endpoint.key
        while True:
            connection = self._connection
            wording = self._dialect.wording(request, flex=flex)
            try:
                response = await self._respond(request, wording, link)
                break
            except Garbled as failure:
                # The loop asks again, as it does when Gemini cannot parse its own model's call.
                return ModelResponse(
                    [], finish_reason="error", provider_details={"finish_reason": failure.message}
                )
            except CallFailure as failure:
                if wording.flex and _lacks_capacity(failure):
                    flex = False
                    link.record(
                        Entry("note", "The flex tier has no capacity, so this turn is at full price.")
                    )
                elif failure.cause is Cause.AUTH and may_sign_in:
                    may_sign_in = False
                    await self._reconnect(connection)
                elif not (isinstance(failure, Rejected) and self._dialect.step_back(wording, failure)):
                    raise self._explained(failure) from None
        if request.opening and (note := self._dialect.note_on_effort(request.effort)):
            link.record(Entry("note", note))
        # A local server gives the same reason for a full window as for the limit on output.
        is_full = response.usage.total_tokens >= self.context_window * 0.98
        if self._queue and response.finish_reason == "length" and is_full:
            response = replace(response, provider_details={"finish_reason": WINDOW_FULL})
        return response

    async def close(self) -> None:
        await self._http.aclose()

    def _connect(self) -> None:
        api, name = self._endpoint.api, self._endpoint.model
        connection = api.connect(self._endpoint, self._http)
        if self._stand_in is None:
            self._model = connection.model(name)
        else:
            older = connection.model(api.name_of_sibling(name, self._stand_in))
            self._model = connection.model(name, profile=lambda _: older.profile)
        self._connection = connection

    async def _reconnect(self, refused: Connection) -> None:
        """Reads a cloud's credentials anew, as the user or a tool may have replaced those that expired."""
        async with self._reconnecting:
            if self._connection is refused:
                try:
                    await anyio.to_thread.run_sync(self._connect, abandon_on_cancel=True)
                except Exception as error:
                    raise failure_to_connect(error, self._endpoint) from None

    async def _respond(self, request: Request, wording: Wording, link: Link) -> ModelResponse:
        expected = expected_input(request)
        async with self._warmup.queue(request, link) as warmed:
            await link.turn(self._reserved(expected, wording))
            # On a local server, asking again would only join the same queue.
            link.allow_silence(*self._dialect.patience(wording), retry=self._queue is None)
            with self._queue.waiting_in_line(link) if self._queue else nullcontext(lambda: None) as served:

                def chunk_arrived() -> None:
                    link.alive()
                    warmed()
                    served()

                response = await self._stream(wording, self._exchange(chunk_arrived), expected, link)
        if (older := self.tariff.stand_in) and response.usage.cost is None:
            spec = self._endpoint.spec
            link.warn(
                f"{spec} is not in the bundled price list, so its cost is estimated as that of {older}. "
                f'For the true cost, add [prices."{spec}"] to config.toml.'
            )
        if response.state not in _WHOLE:
            raise broken_stream(self._endpoint)
        return response

    def _reserved(self, expected: Usage, wording: Wording) -> Usage:
        """What is not in the cache yet is written to it, which some providers charge more for."""
        longest = self._longest_output
        output = _FIRST_OUTPUT_TOKENS if longest is None else max(longest, _LEAST_OUTPUT_TOKENS)
        output = min(output, self._endpoint.settings.max_output_tokens or output)
        written = Usage(output=output, cache_read=expected.cache_read, cache_write=expected.input)
        cost = self.tariff.priced(written, flex=wording.flex)
        # The limit on unpriced tokens is only a backstop, and must not narrow a wide fan-out.
        unpriced = max(cost.unpriced - output, 0)
        return replace(expected, output=output, usd=cost.usd, unpriced=unpriced)

    def _exchange(self, on_chunk: Callable[[], None]) -> Exchange:
        if self._survey and self._survey.ollama:
            return Exchange(OllamaStream, on_chunk, self._survey.ollama.translate)
        return Exchange(self._endpoint.api.stream, on_chunk)

    async def _stream(
        self, wording: Wording, exchange: Exchange, expected: Usage, link: Link
    ) -> ModelResponse:
        stream: StreamedResponse | None = None
        failure = credential = None
        model, authorize = self._model, self._connection.authorize
        token = current_exchange.set(exchange)
        try:
            if authorize:
                credential = await anyio.to_thread.run_sync(authorize, abandon_on_cancel=True)
            async with model_request_stream(
                model,
                wording.messages,
                model_settings=wording.settings,
                model_request_parameters=wording.parameters,
                instrument=False,
            ) as stream:
                async for _ in stream:
                    pass
        except Exception as error:
            raise (failure := failure_from(error, self._endpoint, credential)) from None
        finally:
            current_exchange.reset(token)
            response = mended(stream.get()) if stream else ModelResponse([], state="incomplete")
            if stream or _is_charged(exchange, failure):
                spec = f"{self._endpoint.name}:{response.model_name or self._endpoint.model}"
                usage = self._usage(response, wording, exchange, expected)
                if response.state in _WHOLE:
                    self._longest_output = max(self._longest_output or 0, usage.output)
                link.spent(usage, spec)
        return response

    def _usage(self, response: ModelResponse, wording: Wording, exchange: Exchange, expected: Usage) -> Usage:
        counted, whole = response.usage, response.state in _WHOLE
        cached = counted.cache_read_tokens + counted.cache_write_tokens
        usage = Usage(
            input=max(counted.input_tokens - cached, 0),
            output=max(counted.output_tokens, sum(each.output_tokens for each in exchange.streams)),
            cache_read=counted.cache_read_tokens,
            cache_write=counted.cache_write_tokens,
        )
        if not counted.input_tokens:
            usage = replace(expected, output=usage.output)
        if not whole or not counted.total_tokens:
            streamed = sum(each.written for each in exchange.streams)
            written = max(estimate_tokens(message_text([response])), streamed // BYTES_PER_TOKEN)
            usage = replace(usage, output=max(usage.output, written), estimated=True)
        # A proxy may drop the tier, so a whole response gets the lower price only if it names it.
        details = response.provider_details or {}
        served_by = f"{details.get('service_tier')} {details.get('traffic_type')}".lower()
        flex = "flex" in served_by or (wording.flex and not whole)
        usage = self.tariff.priced(usage, web_searches=getattr(counted, "web_searches", 0), flex=flex)
        # OpenRouter says what it charged.
        if counted.cost is not None and self._endpoint.spec not in self._config.prices:
            return replace(usage, usd=float(counted.cost), unpriced=0, estimated=not whole)
        return usage

    def _explained(self, failure: CallFailure) -> CallFailure:
        if failure.cause is not Cause.CONTEXT or not (self._survey and self._survey.window):
            return failure
        message = f"{failure.message} Its window is {self.context_window:,} tokens. {self._survey.to_raise}"
        return CallFailure(failure.cause, message, status=failure.status)


def _is_charged(exchange: Exchange, failure: CallFailure | None) -> bool:
    """Whether a request with no event kept the model working: it was abandoned, or its answer was lost."""
    if failure is None:
        return exchange.sent and (exchange.status or 200) < 300
    return isinstance(failure, Garbled) or (exchange.status == 200 and failure.cause is Cause.CONNECTION)


def _lacks_capacity(failure: CallFailure) -> bool:
    """A rate limit says when to come back, and waiting for that is cheaper than the standard tier."""
    if failure.cause is Cause.THROTTLED and failure.retry_after is None:
        return True
    passing = failure.cause in (Cause.THROTTLED, Cause.CONNECTION, Cause.PROVIDER)
    return (
        failure.cause is Cause.OVERLOADED
        or failure.status == 408
        or (passing and bool(_NO_CAPACITY.search(failure.message)))
    )
