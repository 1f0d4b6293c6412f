"""The HTTP side: a thread for each connection, kept alive between requests."""

import asyncio
import json
import selectors
import socket
import struct
import threading
import time
from base64 import b64encode
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zlib import crc32

from tests.support.model_server import anthropic, chat, google, ollama, responses
from tests.support.model_server.exchange import Answer, Request, fitted

KEY = "dummy-key-for-tests"

# The key's variable, the base URL's variable, the base URL's path and a model.
_SETTINGS = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "", "claude-haiku-4-5"),
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1", "gpt-6-luna"),
    "openai-chat": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1", "gpt-5.2"),
    "google": ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "", "gemini-3.8-flash"),
    "ollama": ("OLLAMA_API_KEY", "OLLAMA_BASE_URL", "/v1", "qwen3"),
    "openrouter": ("OPENROUTER_API_KEY", "OPENROUTER_BASE_URL", "/api/v1", "anthropic/claude-haiku-4.5"),
}
APIS = tuple(_SETTINGS)

_FORMATS_BY_PATH = {
    "/messages": ("anthropic", anthropic),
    ":streamRawPredict": ("anthropic", anthropic),
    "/invoke-with-response-stream": ("anthropic", anthropic),
    "/api/chat": ("ollama", ollama),
    "/responses": ("openai", responses),
    "/chat/completions": ("openai-chat", chat),
    "enerateContent": ("google", google),
}
_HANG_UP_CHECK_SECONDS = 0.05


class ModelServer:
    """Listens from the moment it is made until `close()`, or the end of its `with` block."""

    def __init__(self, respond=None):
        self.respond = respond or (lambda request: f"Answer to: {request.last_prompt}")
        self.requests = []
        # What other paths answer with: JSON or an `Answer` with a status, or a function from the body to one.
        self.pages = {}
        self.in_flight = 0
        self.peak_in_flight = 0
        self.connections = 0  # how many were ever opened
        self._changed = threading.Condition()
        self._sockets = set()
        self._faults = []
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._faults:
            raise self._faults.pop(0)

    def environment(self, api="anthropic", model=None):
        """The variables that point one of `APIS` here. Its default model has a price, but Ollama's."""
        key, base_url, path, default = _SETTINGS[api]
        return {key: KEY, base_url: self.url + path, "MCP_WORKFLOWS_MODEL": f"{api}:{model or default}"}

    def wait_for(self, condition, timeout=30):
        """Block until that many requests have arrived, or `condition(requests)` holds. Gives the requests.

        A condition is tried again whenever a request starts or ends, so it may read `in_flight` too.
        """
        holds = condition if callable(condition) else lambda requests: len(requests) >= condition
        with self._changed:
            reached = self._changed.wait_for(lambda: holds(self.requests), timeout)
            assert reached, (
                f"Gave up waiting after {len(self.requests)} requests, {self.in_flight} in flight."
            )
            return list(self.requests)

    async def until(self, condition, timeout=30):
        """`wait_for`, without blocking the event loop."""
        return await asyncio.to_thread(self.wait_for, condition, timeout)

    def _begin(self, request):
        with self._changed:
            self.requests.append(request)
            request.number = len(self.requests)
            self.in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
            self._changed.notify_all()

    def _end(self):
        with self._changed:
            self.in_flight -= 1
            self._changed.notify_all()

    def _answer(self, request):
        try:
            return fitted(self.respond(request), request)
        except Exception as fault:
            self._faults.append(fault)
            return Answer(status=400, body={"error": {"message": f"respond() raised {fault!r}"}})


class _Listener(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        model = self.server.model
        with model._changed:
            model.connections += 1
        model._sockets.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        model._sockets.discard(self.connection)

    def do_HEAD(self):
        self.wfile.write(self._head(200, {"content-length": 0}))

    def do_GET(self, raw=b""):
        if (page := self.server.model.pages.get(self.path)) is not None:
            page = page(raw) if callable(page) else page
            status, body = (page.status, page.body) if isinstance(page, Answer) else (200, page)
            self.wfile.write(self._json(status, body))
        elif self.path.partition("?")[0].endswith("/models"):
            self.wfile.write(self._json(200, {"object": "list", "data": [], "models": []}))
        else:
            self.wfile.write(self._json(404, {"error": {"message": f"No such path: {self.path}"}}))

    def do_POST(self):
        raw, path = self._read_body(), self.path.partition("?")[0]
        if path.endswith(("/count_tokens", ":countTokens")):
            self.wfile.write(self._json(200, {"input_tokens": len(raw) // 4, "totalTokens": len(raw) // 4}))
        elif path == "/api/chat" and not json.loads(raw)["messages"]:
            self.do_GET(raw)  # This only loads the model.
        elif ending := next(filter(path.endswith, _FORMATS_BY_PATH), None):
            api, wire = _FORMATS_BY_PATH[ending]
            headers = {name.lower(): value for name, value in self.headers.items()}
            self._serve(Request(api, self.path, headers, raw, json.loads(raw)), wire)
        else:
            self.do_GET(raw)

    def _read_body(self):
        if "content-length" in self.headers or "transfer-encoding" not in self.headers:
            length = int(self.headers.get("content-length", 0))
            if len(raw := self.rfile.read(length)) < length:
                raise ConnectionResetError
            return raw
        raw = b""
        while size := int(self.rfile.readline(), 16):
            raw += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return raw

    def _serve(self, request, wire):
        model = self.server.model
        wire.read(request)
        model._begin(request)
        try:
            answer = model._answer(request)
            self._pause(request, answer.hold, answer.delay)
            rest = self._reply(request, answer, wire)
        finally:
            # Before the last bytes leave, so that a client's next request never overlaps this one.
            model._end()
        self.wfile.write(rest)

    def _reply(self, request, answer, wire):
        """Sends what must go early, and gives the rest."""
        if answer.error or answer.status:
            status, body = wire.error(request, answer) if answer.error else (answer.status, {})
            headers = dict(answer.headers)
            if answer.retry_after is not None and wire is not google:
                headers["retry-after"] = f"{answer.retry_after:g}"
            return self._json(answer.status or status, body if answer.body is None else answer.body, headers)
        if not (request.stream and answer.streams):
            reply = self._json(200, wire.whole(request, answer), answer.headers)
            self.close_connection |= answer.breaks is not None
            return reply[:-20] if answer.breaks else reply
        headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked", **answer.headers}
        if wire is google and request.tier:
            headers["x-gemini-service-tier"] = answer.tier or request.tier
        chunk = partial(_chunk, wire, request)
        chunks = list(map(chunk, wire.events(request, answer) if answer.events is None else answer.events))
        if answer.pace:
            self.wfile.write(self._head(200, headers))
            began = time.monotonic()
            for number, each in enumerate(chunks):
                self._pause(request, None, began + number * answer.pace - time.monotonic())
                self.wfile.write(each)
            return b"0\r\n\r\n"
        middle = max(len(chunks) // 2, 1)
        first, second = self._head(200, headers) + b"".join(chunks[:middle]), b"".join(chunks[middle:])
        if answer.hold_midway:
            self.wfile.write(first)
            first = b""
            self._pause(request, answer.hold_midway, 0)
        if answer.breaks == "drop":
            self.close_connection = True
            return first
        if answer.breaks:
            second = chunk(wire.OVERLOAD_EVENT) if answer.breaks == "overloaded" else b""
        return first + second + b"0\r\n\r\n"

    def _pause(self, request, hold, delay):
        while hold and not hold.wait(_HANG_UP_CHECK_SECONDS):
            self._watch(request, 0)
        deadline = time.monotonic() + delay
        while (left := deadline - time.monotonic()) > 0:
            self._watch(request, left)

    def _watch(self, request, seconds):
        # A client sends nothing while it waits, so anything to read is its hanging up.
        with selectors.DefaultSelector() as selector:
            selector.register(self.connection, selectors.EVENT_READ)
            hung_up = selector.select(seconds)
        if hung_up:
            request.abandoned = True
            raise ConnectionResetError

    def _head(self, status, headers):
        lines = [f"HTTP/1.1 {status} Mock", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode()

    def _json(self, status, body, headers=None):
        """Text is sent as it is, like a proxy's error page."""
        kind, text = ("text/html", body) if isinstance(body, str) else ("application/json", json.dumps(body))
        data = text.encode()
        return (
            self._head(status, {"content-type": kind, "content-length": len(data), **(headers or {})}) + data
        )


def _chunk(wire, request, event):
    if isinstance(event, bytes):
        data = event
    elif request.path.endswith("/invoke-with-response-stream"):
        data = _bedrock_frame(event)
    elif wire is ollama:
        data = f"{json.dumps(event)}\n".encode()
    else:
        name = f"event: {event['type']}\n" if wire.NAMED_EVENTS else ""
        data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


def _bedrock_frame(event):
    if event["type"] == "error":
        fields = {":message-type": "exception", ":exception-type": "serviceUnavailableException"}
        payload = json.dumps({"message": event["error"]["message"]}).encode()
    else:
        fields = {":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"}
        payload = json.dumps({"bytes": b64encode(json.dumps(event).encode()).decode(), "p": "abc"}).encode()
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    frame = struct.pack("!II", len(head) + len(payload) + 16, len(head))
    frame += struct.pack("!I", crc32(frame)) + head + payload
    return frame + struct.pack("!I", crc32(frame))
