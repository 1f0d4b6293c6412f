"""An MCP server of the 2025 protocol over HTTP, whose every answer a test can set."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def tool(name, **properties):
    schema = {"type": "object", "properties": properties}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": True}}


class ScriptedServer(ThreadingHTTPServer):
    """A tool answers with its arguments, unless `statuses` has an HTTP status for its name."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        # By cursor: the tools, and the next cursor.
        self.pages = {None: ([tool("echo"), tool("admin")], None)}
        self.statuses, self.sessions, self.calls = {}, set(), []
        self.starts = 0
        self.streams = {}

    def entry(self, path="mcp"):
        return {"url": f"http://127.0.0.1:{self.server_port}/{path}"}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        for stream in self.streams.values():
            stream.put(None)
        self.shutdown()
        self.server_close()

    def new_session(self):
        self.starts += 1
        self.sessions.add(session := str(self.starts))
        return session

    def answer(self, method, params):
        if method == "initialize":
            about = {"name": "scripted", "version": "1"}
            capabilities = {"tools": {"listChanged": True}}
            return {
                "result": {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": about}
            }
        if method == "tools/call":
            self.calls.append(params["name"])
            return {"result": {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}}
        if method != "tools/list":
            return {"error": {"code": -32601, "message": "Method not found"}}
        if params.get("cursor") not in self.pages:
            return {"error": {"code": -32602, "message": "Invalid cursor"}}
        tools, cursor = self.pages[params.get("cursor")]
        return {"result": {"tools": tools} | ({} if cursor is None else {"nextCursor": cursor})}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body="", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_DELETE(self):
        self.reply(405)

    def do_GET(self):
        if self.path != "/sse":
            return self.reply(405)
        session = self.server.new_session()
        stream = self.server.streams[session] = queue.Queue()
        self.reply(200, f"event: endpoint\ndata: /messages?{session}\n\n", content_type="text/event-stream")
        for events in iter(stream.get, None):
            self.wfile.write(events.encode())
        return None

    def do_POST(self):
        server, message = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        method, params = message["method"], message.get("params") or {}
        session = self.path.partition("?")[2] or self.headers["mcp-session-id"]
        if session and session not in server.sessions:
            return self.reply(404)
        if "id" not in message:
            return self.reply(202)
        if status := server.statuses.get(params.get("name")):
            return self.reply(status, www_authenticate='Bearer error="insufficient_scope", scope="admin"')
        answers = [{"id": message["id"], **server.answer(method, params)}]
        if params.get("name") == "announce":
            answers.insert(0, {"method": "notifications/tools/list_changed"})
        events = "".join(
            f"event: message\ndata: {json.dumps({'jsonrpc': '2.0', **each})}\n\n" for each in answers
        )
        if session in server.streams:
            server.streams[session].put(events)
            return self.reply(202)
        opened = {"mcp_session_id": server.new_session()} if method == "initialize" else {}
        return self.reply(200, events, content_type="text/event-stream", **opened)
