"""What every backend promises, as tests against a `ModelServer`. Subclass it and add two fixtures:

    class TestMyBackend(BackendContract):
        @pytest.fixture
        def route(self):
            return Route("mine:some-model")

        @pytest.fixture
        async def backend(self, server, route):
            backend = MyBackend(..., base_url=server.url)
            yield backend
            await backend.close()

The tests allow for a backend that adds its own words to prompts and makes requests on the side.
"""

import asyncio
import json
import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest

from mcp_workflows.domain.access import Scope
from mcp_workflows.domain.backend import AgentTask, whole_checkpoint
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.usage import Usage
from tests.support.model_server import KEY, Answer, ModelServer
from tests.support.repository import make_repository

NODE = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/node"}}}}
SCHEMAS = {
    "closed object": (
        {
            "type": "object",
            "properties": {"bugs": {"type": "integer"}, "file": {"type": "string"}},
            "required": ["bugs", "file"],
            "additionalProperties": False,
        },
        {"bugs": 2, "file": "naïve 🐛.py"},
    ),
    "open object": ({"type": "object"}, {"any": {"thing": [1, None]}, "goes": True}),
    "optional field": (
        {
            "type": "object",
            "properties": {"ok": {"type": "boolean"}, "why": {"type": "string"}},
            "required": ["ok"],
        },
        {"ok": True},
    ),
    "array root": ({"type": "array", "items": {"type": "string"}}, ["a", "b"]),
    "string root": ({"type": "string", "enum": ["yes", "no"]}, "yes"),
    "references under an array root": (
        {"type": "array", "items": {"$ref": "#/$defs/node"}, "$defs": {"node": NODE}},
        [{"children": [{"children": []}]}],
    ),
}


class RecordingLink:
    """A `Link` that keeps what it is told. Past `max_turns`, it refuses as the engine would."""

    def __init__(self, max_turns=50):
        self.max_turns = max_turns
        self.turns = 0
        self.signs_of_life = 0
        self.came_alive = asyncio.Event()
        self.busy_depth = 0
        self.usages = []
        self.models = []
        self.entries = []
        self.checkpoints = []
        self.observations = []
        self.denials = []
        self.expected = []
        self.messages = []
        self.effects = []
        self.silences = []
        self.warnings = []
        self.doubts = []

    @property
    def usage(self):
        return sum(self.usages, Usage())

    @property
    def conversation(self):
        return self.checkpoints[-1]

    def texts(self, role):
        return [entry.text for entry in self.entries if entry.role == role]

    async def turn(self, expected=None):
        if self.turns >= self.max_turns:
            raise CallFailure(Cause.TURNS, f"Over {self.max_turns} turns.")
        self.turns += 1
        self.expected.append(expected)

    def take_messages(self, *, answered=False):
        messages, self.messages = self.messages, []
        return messages

    async def before_tool(self, effect):
        self.effects.append(effect)

    def allow_silence(self, first_event, between_events, *, retry=True):
        self.silences.append((first_event, between_events))

    def warn(self, text):
        self.warnings.append(text)

    def doubt(self, text):
        self.doubts.append(text)

    def alive(self):
        self.signs_of_life += 1
        self.came_alive.set()

    @contextmanager
    def busy(self):
        self.busy_depth += 1
        try:
            yield
        finally:
            self.busy_depth -= 1

    def spent(self, usage, model=None):
        self.usages.append(usage)
        self.models.append(model)

    def record(self, entry):
        self.entries.append(entry)

    def checkpoint(self, conversation, kept=0):
        conversation.encode()  # The journal holds UTF-8.
        self.checkpoints.append(whole_checkpoint(self.conversation if kept else "", conversation, kept))

    def observed(self, observation):
        self.observations.append(observation)

    def denied(self, denial):
        self.denials.append(denial)

    async def wait_for_backoff(self):
        """Nothing throttles it."""

    def moved(self, host):
        self.host = host


def said(request):
    """All that the user's side has said in a request."""
    return "\n".join(request.user_texts)


class BackendContract:
    pytestmark = pytest.mark.anyio
    # Two efforts that the route's model tells apart.
    efforts = ("low", "high")

    @pytest.fixture
    def server(self):
        with ModelServer() as server:
            yield server

    @pytest.fixture
    def workspace(self, tmp_path):
        return make_repository(tmp_path.resolve() / "project", {"notes.txt": "The lighthouse is red.\n"})

    @pytest.fixture
    def task(self, route, workspace):
        return AgentTask("Describe the lighthouse.", route, Scope(workspace, (workspace,)))

    @pytest.fixture
    def link(self):
        return RecordingLink()

    def model_on_the_wire(self, route):
        return route.model.partition(":")[2]

    async def test_answers_in_text(self, backend, server, task, link):
        server.respond = lambda request: "It is red, 🚨 and tall."
        reply = await backend.run(replace(task, instructions="Always write like a sailor."), link)
        assert reply.text == "It is red, 🚨 and tall."
        assert reply.text in link.texts("assistant")
        assert link.turns >= 1
        assert any(
            task.prompt in said(request) and "like a sailor" in request.system + said(request)
            for request in server.requests
        )

    @pytest.mark.parametrize("shape", SCHEMAS)
    async def test_answers_a_schema(self, backend, server, task, link, shape):
        schema, value = SCHEMAS[shape]
        server.respond = lambda request: "Done." if request.after_tool else Answer(value=value)
        reply = await backend.run(replace(task, schema=schema), link)
        assert json.loads(reply.text) == value

    async def test_asks_for_the_model_and_the_effort(self, backend, server, task):
        sent = []
        for effort in self.efforts:
            asking = replace(
                task, prompt=f"Think with {effort} effort.", route=replace(task.route, effort=effort)
            )
            await backend.run(asking, RecordingLink())
            request = [request for request in server.requests if asking.prompt in said(request)][-1]
            assert request.model == self.model_on_the_wire(task.route)
            sent.append(request.effort)
        assert sent[0] != sent[1]

    async def test_reports_usage(self, backend, server, task, link):
        server.respond = lambda request: Answer("Red.", input_tokens=1200, output_tokens=34, cache_read=500)
        await backend.run(task, link)
        assert (link.usage.input, link.usage.output, link.usage.cache_read) == (1200, 34, 500)
        assert link.usage.usd > 0 or link.usage.unpriced > 0
        assert not link.usage.estimated

    async def test_shows_life_before_the_answer_ends(self, backend, server, task, link):
        rest = threading.Event()
        server.respond = lambda request: Answer("It is red and tall.", hold_midway=rest)
        running = asyncio.create_task(backend.run(task, link))
        await server.until(1)
        await asyncio.wait_for(link.came_alive.wait(), 30)
        assert not running.done()
        rest.set()
        assert (await running).text == "It is red and tall."

    async def test_sends_nothing_without_leave(self, backend, server, task):
        with pytest.raises(CallFailure) as failure:
            await backend.run(task, RecordingLink(max_turns=0))
        assert failure.value.cause is Cause.TURNS
        assert server.requests == []

    async def test_continues_a_conversation(self, backend, server, task, link):
        server.respond = lambda request: "Forty metres." if "How tall" in said(request) else "It is crimson."
        await backend.run(task, link)
        later = RecordingLink()
        reply = await backend.run(replace(task, prompt="How tall?", conversation=link.conversation), later)
        assert reply.text == "Forty metres."
        assert task.prompt in said(server.requests[-1])
        assert "It is crimson." in server.requests[-1].assistant_texts
        assert later.usage.output == link.usage.output

    async def test_forks_share_the_past_and_nothing_else(self, backend, server, task, link):
        if not backend.capabilities.forks:
            pytest.skip("This backend does not fork.")
        await backend.run(task, link)
        for prompt in ("Count the steps.", "Name the keeper."):
            fork = replace(task, prompt=prompt, conversation=link.conversation, fork=True)
            await backend.run(fork, RecordingLink())
        history = said(server.requests[-1])
        assert task.prompt in history
        assert "Name the keeper." in history
        assert "Count the steps." not in history

    async def test_cancelling_hangs_up(self, backend, server, task, link):
        server.respond = lambda request: Answer("Never sent.", hold=threading.Event())
        running = asyncio.create_task(backend.run(task, link))
        await server.until(1)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        await server.until(lambda requests: all(request.abandoned for request in requests))

    @pytest.mark.parametrize(("error", "cause"), [("quota", Cause.QUOTA), ("bad_key", Cause.AUTH)])
    async def test_names_the_cause_that_ends_a_run(self, backend, server, task, link, error, cause):
        server.respond = lambda request: Answer(error=error)
        with pytest.raises(CallFailure) as failure:
            await backend.run(task, link)
        assert failure.value.cause is cause
        assert KEY not in failure.value.message
