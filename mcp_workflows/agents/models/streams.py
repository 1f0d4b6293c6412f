"""A provider's stream, read once and handed to its SDK as a few well-formed events.

Runs of deltas are joined, because the SDK and pydantic-ai spend some 300 µs on each event that they see.
Servers that imitate an API answer with one JSON body, or leave out or repeat what the SDKs rely on. Such an
answer is already paid for, so it is mended rather than asked for again. Only a server's own sign that it has
finished (whole JSON, or its last event) ends an answer: one that was cut off stays cut off.
"""

import json
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

Event = dict[str, Any]
# A delta's kind and position, and the fields that hold its text, each with the object that it is in.
Delta = tuple[Hashable, Sequence[tuple[Event, str]]]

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
        # All tokens that the server counted beyond the prompt. xAI's reasoning shows in no other count.
        self.output_tokens = 0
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

    def _count(self, usage: Event | None, prompt: str) -> None:
        total, sent = (usage or {}).get("total_tokens"), (usage or {}).get(prompt)
        if isinstance(total, int) and isinstance(sent, int) and sent:
            self.output_tokens = total - sent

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


def parsed(data: bytes) -> Any:
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:
        # Several times slower, but it takes the half of a surrogate pair that a chunk may end in.
        return json.loads(data)
