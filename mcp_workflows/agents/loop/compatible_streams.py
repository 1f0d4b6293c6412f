"""What a server that imitates an API sends, as the event stream that the API's SDK expects.

Such servers answer a streaming request with one JSON body, or leave out parts that the SDKs rely on.
The answer is already paid for, so it is read rather than asked for again. Only a server's own sign that
it has finished (whole JSON, or its last event) ends an answer: one that was cut off stays cut off.
"""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

Event = dict[str, Any]

_NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}


class Wire:
    """One response. As it stands it serves Google, whose whole answer is also a valid event."""

    def whole(self, body: Event) -> Iterator[Event]:
        yield body

    def event(self, event: Event) -> Iterator[Event]:
        yield event

    def done(self) -> Iterator[Event]:
        yield from ()


class _Chat(Wire):
    _finished = False

    def whole(self, body: Event) -> Iterator[Event]:
        for choice in body.get("choices") or ():
            choice["delta"] = choice.pop("message", {})
            for index, call in enumerate(choice["delta"].get("tool_calls") or ()):
                call["index"] = index
            choice["finish_reason"] = choice.get("finish_reason") or "stop"
        yield {**body, "object": "chat.completion.chunk"}

    def event(self, event: Event) -> Iterator[Event]:
        self._finished |= any(choice.get("finish_reason") for choice in event.get("choices") or ())
        yield event

    def done(self) -> Iterator[Event]:
        if not self._finished:
            yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}


class _Responses(Wire):
    _ENDS = ("response.completed", "response.incomplete", "response.failed")
    _has_output = False
    _in_item = False

    def whole(self, body: Event) -> Iterator[Event]:
        if "output" not in body:
            yield body
            return
        status = body.get("status") or "completed"
        yield {"type": "response.created", "response": {**body, "status": "in_progress", "output": []}}
        yield from self.event({"type": f"response.{status}", "response": {**body, "status": status}})

    def event(self, event: Event) -> Iterator[Event]:
        kind = event.get("type", "")
        if kind in self._ENDS and not self._has_output:
            for index, item in enumerate(event["response"].get("output") or ()):
                done = {"type": "response.output_item.done", "output_index": index, "item": item}
                yield from self.event(done)
        elif kind == "response.output_item.done":
            if not self._in_item:
                yield from self._item(event["item"], event.get("output_index", 0))
            self._has_output, self._in_item = True, False
        elif kind.endswith((".added", ".delta")):
            self._has_output = self._in_item = True
        yield event

    def _item(self, item: Event, index: int) -> Iterator[Event]:
        is_message = item.get("type") == "message"
        empty = {**item, "content": []} if is_message else item
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        for number, part in enumerate(item["content"] if is_message else ()):
            place = {"item_id": item.get("id"), "output_index": index, "content_index": number}
            if "refusal" in part:
                yield {"type": "response.refusal.delta", "delta": part["refusal"], **place}
            else:
                yield {"type": "response.output_text.delta", "delta": part["text"], **place}


class _Messages(Wire):
    def whole(self, body: Event) -> Iterator[Event]:
        if "content" not in body:
            yield {"type": "error", **body}
            return
        start: Event = {**body, "content": [], "stop_reason": None}
        yield from self.event({"type": "message_start", "message": start})
        for index, block in enumerate(body["content"]):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_stop", "index": index}
        end = {"stop_reason": body.get("stop_reason") or "end_turn"}
        yield from self.event({"type": "message_delta", "delta": end, "usage": body.get("usage")})
        yield {"type": "message_stop"}

    def event(self, event: Event) -> Iterator[Event]:
        if event.get("type") == "message_start":
            event["message"]["usage"] = event["message"].get("usage") or _NO_TOKENS
        elif event.get("type") == "message_delta":
            event["usage"] = event.get("usage") or {"output_tokens": 0}
        yield event


def wire_of(api: str) -> Wire:
    return {"anthropic": _Messages, "openai": _Responses, "google": Wire}.get(api, _Chat)()


async def as_events(chunks: AsyncIterator[bytes], wire: Wire) -> AsyncIterator[bytes]:
    lines = _lines(chunks)
    name: str | None = None
    data: list[bytes] = []
    async for line in lines:
        field, _, value = line.partition(b":")
        if line.lstrip().startswith(b"{"):
            yield _mended(b"\n".join([line, *[rest async for rest in lines]]), None, wire, whole=True)
        elif field == b"event":
            name = value.strip().decode(errors="replace")
        elif field == b"data":
            data.append(value.strip())
        elif not line and data:
            yield _mended(b"\n".join(data), name, wire, whole=False)
            name, data = None, []


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Ends with a blank line, which a server may leave out after its last event."""
    rest = b""
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line.removesuffix(b"\r")
    yield rest
    yield b""


def _mended(data: bytes, name: str | None, wire: Wire, *, whole: bool) -> bytes:
    if data == b"[DONE]":
        return b"".join(_framed(event, None) for event in wire.done()) + b"data: [DONE]\n\n"
    # What has not even the API's shape goes on as it came, for the SDK to report.
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        value = json.loads(data)
        events = wire.whole(value) if whole else wire.event(value)
        return b"".join(_framed(event, name) for event in events)
    return _heading(name) + b"data: " + data.replace(b"\n", b" ") + b"\n\n"


def _framed(event: Event, name: str | None) -> bytes:
    # Anthropic's SDK drops an event that has no name.
    return _heading(event.get("type", name)) + f"data: {json.dumps(event)}\n\n".encode()


def _heading(name: str | None) -> bytes:
    return f"event: {name}\n".encode() if name else b""
