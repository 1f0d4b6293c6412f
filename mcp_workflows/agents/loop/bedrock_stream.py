"""Anthropic's events in the binary frames that Bedrock puts around them."""

import json
import struct
from base64 import b64decode, b64encode
from zlib import crc32

from mcp_workflows.agents.loop.streams import MessagesStream, parsed

_STRING = 7
_CHUNK_HEADERS = b"".join(
    struct.pack(f"!B{len(name)}sBH{len(value)}s", len(name), name, _STRING, len(value), value)
    for name, value in ((b":event-type", b"chunk"), (b":message-type", b"event"))
)


class BedrockStream(MessagesStream):
    def __init__(self) -> None:
        # Only the bedrock extra installs it.
        from botocore.eventstream import EventStreamBuffer  # type: ignore[import-untyped]

        super().__init__()
        self._frames = EventStreamBuffer()

    def feed(self, chunk: bytes) -> bytes:
        self._frames.add_data(chunk)
        for frame in self._frames:
            if kind := frame.headers.get(":exception-type") or frame.headers.get(":error-code"):
                said = frame.headers.get(":error-message") or parsed(frame.payload).get("message")
                self._parse(json.dumps({"type": "error", "error": {"type": kind, "message": said}}).encode())
            else:
                self._parse(b64decode(parsed(frame.payload)["bytes"]))
        return self._taken()

    def _frame(self, data: bytes, name: str | None) -> bytes:
        payload = b'{"bytes":"%b"}' % b64encode(data)
        lengths = struct.pack("!II", len(_CHUNK_HEADERS) + len(payload) + 16, len(_CHUNK_HEADERS))
        frame = lengths + struct.pack("!I", crc32(lengths)) + _CHUNK_HEADERS + payload
        return frame + struct.pack("!I", crc32(frame))
