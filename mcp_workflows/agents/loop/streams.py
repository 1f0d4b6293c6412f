"""A provider's stream, read once and handed to its SDK as a few well-formed events.

Runs of deltas are joined, because the SDK and pydantic-ai spend some 300 µs on each event that they see.
Servers that imitate an API answer with one JSON body, or leave out or repeat what the SDKs rely on. Such an
answer is already paid for, so it is mended rather than asked for again. Only a server's own sign that it has
finished (whole JSON, or its last event) ends an answer: one that was cut off stays cut off.
"""

import json
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

Event = dict[str, Any]
# A delta's kind and position, and the fields that hold its text, each with the object that it is in.
Delta = tuple[Hashable, Sequence[tuple[Event, str]]]

_NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}
_TEXT_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
# Mistral's word for an answer that was cut short would otherwise pass for a whole one.
_FINISHES = {"model_length": "length"}
# What has not even the API's shape goes on as it came, for the SDK to report.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)


class Stream:
    """One response: `feed` takes its bytes as they come, and gives those that the SDK should have now.

    That is the first event, which may count the input, and then nothing until an error or the end.
    This class reads server-sent events and joins deltas. Each subclass knows one API's events.
    """

    def __init__(self) -> None:
        # Characters that the model has written, for the estimate of an answer that breaks off.
        self.written = 0
        self._rest = b""
        self._name: str | None = None
        self._data: list[bytes] = []
        # The pieces of a body that turns out to be no stream.
        self._body: list[bytes] | None = None
        self._out: list[bytes] = []
        self._is_due = True
        # The latest event of the current run of deltas, and the texts of all of them, field by field.
        self._latest: tuple[Event, Delta] | None = None
        self._texts: list[list[str]] = []

    @property
    def is_writing(self) -> bool:
        """Whether the latest event was a delta, so that more will follow."""
        return self._latest is not None

    def feed(self, chunk: bytes) -> bytes:
        if self._body is not None:
            self._body.append(chunk)
        else:
            *lines, self._rest = (self._rest + chunk).split(b"\n")
            for line in lines:
                self._line(line)
            if self._body is not None:
                self._body.append(self._rest)
        return self._taken()

    def finish(self) -> bytes:
        """The last bytes. A server may leave out the blank line after its last event."""
        last = self.feed(b"\n\n")
        if self._body is not None:
            self._parse(b"".join(self._body).strip(), whole=True)
        self._send_all(self._end(done=False))
        self._flush()
        return last + b"".join(self._out)

    def _whole(self, body: Event) -> Iterable[Event]:
        return self._mended(body)

    def _mended(self, event: Event) -> Iterable[Event]:
        return (event,)

    def _delta(self, event: Event) -> Delta | None:
        """None unless all that is new in the event is text."""
        return None

    def _end(self, *, done: bool) -> Iterable[Event]:
        return ()

    def _frame(self, data: bytes, name: str | None) -> bytes:
        return (f"event: {name}\n".encode() if name else b"") + b"data: " + data + b"\n\n"

    def _line(self, line: bytes) -> None:
        if self._body is not None:
            self._body.append(line + b"\n")
        elif line.startswith(b"data:"):
            self._data.append(line[5:].strip())
        elif not (line := line.strip()):
            if self._data:
                self._parse(b"\n".join(self._data))
            self._name, self._data = None, []
        elif line.startswith(b"event:"):
            self._name = line[6:].strip().decode(errors="replace")
        elif line.startswith(b"error:"):
            # Older releases of llama.cpp use a field of their own, which the SDKs skip.
            self._data.append(b'{"error":%b}' % line[6:])
        elif line.startswith(b"{"):
            self._body = [line + b"\n"]

    def _parse(self, data: bytes, *, whole: bool = False) -> None:
        if data == b"[DONE]":
            self._send_all(self._end(done=True))
        else:
            with suppress(*MISSHAPEN):
                value = parsed(data)
                self._send_all(self._whole(value) if whole else self._mended(value))
                return
        self._flush()
        self._is_due = True
        self._out.append(self._frame(data.replace(b"\n", b" "), self._name))

    def _send_all(self, events: Iterable[Event]) -> None:
        for event in events:
            delta = self._delta(event)
            if self._latest and (delta is None or delta[0] != self._latest[1][0]):
                self._flush()
            if delta is None:
                self._send(event)
                continue
            texts = [holder[field] for holder, field in delta[1]]
            self.written += len(texts[0])
            self._texts.append(texts)
            self._latest = event, delta

    def _flush(self) -> None:
        if self._latest:
            # The latest event carries the run, as any running count of tokens is highest there.
            event, (_, fields) = self._latest
            for (holder, field), texts in zip(fields, zip(*self._texts, strict=True), strict=True):
                holder[field] = "".join(texts)
            self._latest, self._texts = None, []
            self._send(event)

    def _send(self, event: Event) -> None:
        self._is_due |= bool(event.get("error")) or event.get("type") == "error"
        try:
            data = to_json(event)
        except ValueError:
            data = json.dumps(event).encode()
        # Anthropic's SDK drops an event that has no name.
        self._out.append(self._frame(data, event.get("type", self._name)))

    def _taken(self) -> bytes:
        if not (self._is_due and self._out):
            return b""
        out, self._out, self._is_due = self._out, [], False
        return b"".join(out)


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
        choice["finish_reason"] = _FINISHES.get(choice["finish_reason"], choice["finish_reason"])
        choice["delta"] = {"tool_calls": self._calls} if self._calls else {}
        yield {**self._chunk, "choices": [choice], "usage": self._usage}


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
        if kind not in self._IDLE:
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

    def _delta(self, event: Event) -> Delta | None:
        if not isinstance(event.get("delta"), str):
            return None
        get = event.get
        key = get("type"), get("item_id"), get("output_index"), get("content_index"), get("summary_index")
        return key, ((event, "delta"),)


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


class GoogleStream(Stream):
    """A whole answer of this API is also a valid event."""

    _PLAIN_CANDIDATE = frozenset({"content", "index"})
    _PLAIN_PART = frozenset({"text", "thought"})

    def _delta(self, event: Event) -> Delta | None:
        candidates: list[Event] = event.get("candidates") or []
        if len(candidates) != 1 or not self._PLAIN_CANDIDATE.issuperset(candidates[0]):
            return None
        parts: list[Event] = candidates[0].get("content", {}).get("parts") or []
        if len(parts) != 1 or "text" not in parts[0] or not self._PLAIN_PART.issuperset(parts[0]):
            return None
        return (event.get("responseId"), parts[0].get("thought")), ((parts[0], "text"),)


def stream_of(api: str) -> Stream:
    return {"anthropic": MessagesStream, "openai": ResponsesStream, "google": GoogleStream}.get(
        api, ChatStream
    )()


def parsed(data: bytes) -> Any:
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:
        # Several times slower, but it takes the half of a surrogate pair that a chunk may end in.
        return json.loads(data)


def _is_object(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return text.rstrip().endswith("}") and isinstance(json.loads(text, strict=False), dict)
    return False
