"""The HTTP client under a provider's SDK. It reads each response's stream before the SDK does."""

import time
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import anyio
import httpx2

from mcp_workflows.agents.models.streams import Stream

# The engine's watchdog times reads. Google's SDK takes None for ten minutes, so a day stands in for it.
TIMEOUT = httpx2.Timeout(24 * 3600, connect=20)
# Reading them takes 30 ms, which each run would wait for.
_certificates = cache(httpx2.create_ssl_context)

# Waking up for a chunk costs several times as much as reading it, so a long answer is read in batches.
# The pause between them is this share of the answer's time so far, which is all that it can be delayed by.
_PAUSE_SHARE = 0.05
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.2
# A chunk that took longer to come was not in the buffer.
_WAITED = 0.002
_SLICE_BYTES = 120_000


@dataclass
class Exchange:
    """One model request on its way. The SDKs pass nothing down, so it travels in `current_exchange`."""

    # Google's SDK gets a long answer in several HTTP responses, and each needs a stream of its own.
    new_stream: Callable[[], Stream]
    # Told of every chunk. The SDKs drop pings, which are all that a model sends while it thinks in private.
    on_chunk: Callable[[], None]
    # Turns the SDK's request into the one to send.
    translate: Callable[[httpx2.Request], httpx2.Request] | None = None
    sent: bool = False
    status: int | None = None
    streams: list[Stream] = field(default_factory=list)


current_exchange: ContextVar[Exchange] = ContextVar("current_exchange")


class ModelClient(httpx2.AsyncClient):
    """Has no limit on requests in flight, since the engine's slots are that limit."""

    def __init__(self) -> None:
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=30)
        super().__init__(verify=_certificates(), timeout=TIMEOUT, limits=limits)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = current_exchange.get(None)
        if exchange is None:
            return await super().send(request, **options)
        exchange.sent = True
        if exchange.translate:
            request = exchange.translate(request)
        if len(request.content) > _SLICE_BYTES:
            request.stream = _Body(request.content)
            # httpx has no public way to let go of it, and it would stay for as long as the model takes.
            request._content = b""
        response = await super().send(request, **options)
        exchange.status = response.status_code
        if response.is_success and not response.is_closed:
            response.stream = _Events(response, exchange)
            response.headers.pop("content-encoding", None)
            response.headers["content-type"] = "text/event-stream"
        return response


class _Body(httpx2.AsyncByteStream):
    """A long request, which is sent in slices and is freed once it has left."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content, self._content = self._content, b""
        for start in range(0, len(content), _SLICE_BYTES):
            yield content[start : start + _SLICE_BYTES]


class _Events(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, exchange: Exchange) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._source: httpx2.AsyncByteStream = response.stream
        chunks = aiter(self._source)
        if "content-encoding" in response.headers:
            # A response of its own undoes the compression.
            chunks = httpx2.Response(200, headers=response.headers, stream=self._source).aiter_bytes()
        # Made once, as OpenAI's SDK iterates again to drain the connection for reuse.
        self._events = _read(chunks, exchange)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._events

    async def aclose(self) -> None:
        # The source refers back to the response. That cycle would keep the request's body in memory.
        source, self._source = self._source, httpx2.ByteStream(b"")
        await source.aclose()


async def _read(chunks: AsyncIterator[bytes], exchange: Exchange) -> AsyncIterator[bytes]:
    stream = exchange.new_stream()
    exchange.streams.append(stream)
    began = asked = time.monotonic()
    async for chunk in chunks:
        arrived = time.monotonic()
        exchange.on_chunk()
        if events := stream.feed(chunk):
            yield events
        elif arrived - asked > _WAITED and stream.is_writing:
            pause = (arrived - began) * _PAUSE_SHARE
            if pause > _SHORTEST_PAUSE:
                await anyio.sleep(min(pause, _LONGEST_PAUSE))
        asked = time.monotonic()
    yield stream.finish()
