"""Stores each long text once, however many events, turns, forks and resumes hold it.

A long JSON string is replaced by a mark that names it. A conversation is a chain of lines, each of which
names the one before it, so that all that go on from it share it.
"""

import json
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b

from mcp_workflows.domain.events import ConversationSaved

_LONG_CHARS = 200
_LONG_VALUE_CHARS = 2000
JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_BEFORE_VALUE = re.compile(r'"(?:value|args)":(?=[\[{])')
_DECODER = json.JSONDecoder()
# JSON never holds this character unescaped.
_MARK = "\x01"
_MARKED = re.compile(f"{_MARK}([0-9a-f]{{32}})")

# Gives the stored form of the text with that name.
Fetch = Callable[[str], bytes]


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _name(text: str) -> str:
    return blake2b(_utf8(text), digest_size=16).hexdigest()


def _around_long_value(json_text: str) -> tuple[str, str, str] | None:
    """The text before an answer or a tool's arguments, that value, and the rest. None unless it is long."""
    if key := _BEFORE_VALUE.search(json_text):
        with suppress(ValueError, RecursionError):
            start, end = key.end(), _DECODER.raw_decode(json_text, key.end())[1]
            if end - start > _LONG_VALUE_CHARS:
                return json_text[:start], json_text[start:end], json_text[end:]
    return None


class TextWriter:
    """Collects in `pending` the texts that no journal of the chain has yet."""

    def __init__(self) -> None:
        self.known: set[str] = set()
        self.pending: list[tuple[str, bytes]] = []

    def shortened(self, json_text: str) -> str:
        if _MARK in json_text:
            return self._marked(json_text)
        if len(json_text) < 2 * _LONG_CHARS:
            return json_text
        short = self._without_long_strings(json_text)
        # A structured answer is made of short strings, and comes in a checkpoint and up to two events.
        if len(short) <= _LONG_VALUE_CHARS or not (parts := _around_long_value(json_text)):
            return short
        before, value, after = parts
        return self._without_long_strings(before) + self._marked(value) + self._without_long_strings(after)

    def line(self, after: str, line: str) -> str:
        """The name of the chain that has `line` after the chain `after`."""
        name = _name(f"{after}\n{line}")
        if name not in self.known:
            self._add(name, f"{after}\n{self.shortened(line)}")
        return name

    def _without_long_strings(self, json_text: str) -> str:
        # Most events have no long string, and this finds that out without a call for each short one.
        if max(map(len, JSON_STRING.findall(json_text)), default=0) < _LONG_CHARS:
            return json_text
        return JSON_STRING.sub(self._if_long, json_text)

    def _if_long(self, string: re.Match[str]) -> str:
        return string[0] if string.end() - string.start() < _LONG_CHARS else self._marked(string[0])

    def _marked(self, text: str) -> str:
        name = _name(f"{_MARK}{text}")
        if name not in self.known:
            self._add(name, text)
        return _MARK + name

    def _add(self, name: str, text: str) -> None:
        self.known.add(name)
        self.pending.append((name, zlib.compress(_utf8(text), 1)))


class ConversationWriter:
    """Turns one call's checkpoints into events. It holds none of their text."""

    def __init__(self, call: int, texts: TextWriter) -> None:
        self.count = 0
        self._call = call
        self._texts = texts
        # For the latest checkpoint: the name of the chain of its first so many lines after the head.
        self._chains = [""]

    def event(self, checkpoint: str, kept: int = 0) -> ConversationSaved:
        """The arguments are those of `Link.checkpoint`."""
        self.count += 1
        head, *lines = checkpoint.split("\n")
        chains = self._chains
        del chains[kept + 1 :]
        if not (kept or lines) and len(head) < _LONG_CHARS:
            return ConversationSaved(self._call, head)
        for line in lines:
            chains.append(self._texts.line(chains[-1], line))
        return ConversationSaved(self._call, "", self._texts.line("", head), chains[-1])


def is_shortened(text: str) -> bool:
    return _MARK in text


def expanded(text: str, fetch: Fetch) -> str:
    return _MARKED.sub(lambda mark: _read(mark[1], fetch), text)


def conversation_text(saved: ConversationSaved, fetch: Fetch) -> str:
    if not saved.head:
        return saved.conversation
    lines = []
    for chain in (saved.lines, saved.head):
        while chain:
            chain, _, line = _read(chain, fetch).partition("\n")
            lines.append(expanded(line, fetch))
    return "\n".join(reversed(lines))


def _read(name: str, fetch: Fetch) -> str:
    return zlib.decompress(fetch(name)).decode(errors="surrogatepass")
