import gzip
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from mcp_workflows.agents.providers import check_model
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import CallFailure, Cause, Refusal
from tests.support.model_server import APIS, Answer, Call, in_turn

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("api", APIS)
async def test_a_server_that_does_not_stream_is_asked_once_a_turn(rig, server):
    reads = [Call("read", {"path": "notes.txt"}), Call("read", {"path": "log.txt"})]
    server.respond = in_turn(Answer(calls=reads, streams=False), Answer("Red é.", streams=False))
    assert await rig.run() == "Red é."
    assert len(server.requests) == 2
    sent = json.dumps(server.requests[1].body)
    assert "lighthouse is red" in sent
    assert "keeper is Ada" in sent
    assert (rig.link.usage.input, rig.link.usage.output) == (200, 40)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Answer("The lighthouse is", stop="length"), Cause.TRUNCATED),
        (Answer(stop="refusal"), Cause.REFUSED),
        (Answer("The lighthouse is red.", breaks="drop"), Cause.CONNECTION),
    ],
)
async def test_an_answer_in_one_piece_fails_as_its_stream_would(rig, server, answer, cause):
    server.respond = in_turn(replace(answer, streams=False))
    with pytest.raises(CallFailure) as failure:
        await rig.run()
    assert failure.value.cause is cause


def stream(*events):
    return "\r\n\r\n".join(f"data: {each if each == '[DONE]' else json.dumps(each)}" for each in events)


ITEM = {"type": "message", "content": [{"type": "output_text", "text": "Red."}]}
TEXT = {"type": "text", "text": "Red."}
BARE = [
    ("openai-chat", json.dumps({"choices": [{"message": {"content": "Red."}}]}, indent=2)),
    ("openai-chat", stream({"choices": [{"delta": {"content": "Red."}}]}, "[DONE]")),
    ("openai", json.dumps({"output": [ITEM]})),
    ("openai", stream({"type": "response.completed", "response": {"status": "completed", "output": [ITEM]}})),
    (
        "openai",
        stream(
            {"type": "response.output_item.done", "item": ITEM},
            {"type": "response.completed", "response": {"status": "completed", "output": [ITEM]}},
        ),
    ),
    ("anthropic", json.dumps({"content": [TEXT]})),
    (
        "anthropic",
        stream(
            {"type": "message_start", "message": {"content": []}},
            {"type": "content_block_start", "index": 0, "content_block": TEXT},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
            {"type": "message_stop"},
        ),
    ),
]


@pytest.fixture
def answering(rig_for):
    """A rig on a server that always sends `body`, compressed and with no content type."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-encoding: gzip\r\n\r\n" + gzip.compress(bodies[-1]))

    def make(api, body):
        bodies.append(body.encode())
        provider = {"api": api, "base_url": f"http://127.0.0.1:{http.server_port}"}
        return rig_for(spec="small:model", providers={"small": provider})

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield make
        http.shutdown()


@pytest.mark.parametrize(("api", "body"), BARE, ids=range(len(BARE)))
async def test_the_least_that_a_server_can_send_is_an_answer(answering, api, body):
    rig = answering(api, body)
    assert await rig.run() == "Red."
    assert rig.link.usage.estimated


@pytest.mark.parametrize("api", ["openai-chat", "openai", "anthropic"])
async def test_an_error_sent_with_status_200_fails_in_the_servers_words(answering, api):
    rig = answering(api, json.dumps({"error": {"message": "Unexpected endpoint"}}))
    with pytest.raises(CallFailure, match="Unexpected endpoint"):
        await rig.run()


def test_an_openrouter_model_without_its_maker_is_refused():
    with pytest.raises(Refusal, match="MAKER/MODEL"):
        check_model("openrouter:gpt-5", Config())
