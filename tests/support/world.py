"""A backend for tests that need hundreds of runs, where a model server would be too slow.

Its answers tell which writes had finished when the call began, so that a stale one can be spotted.
"""

import asyncio
import itertools
import json
import random

from mcp_workflows.app import backends
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import Capabilities, Reply
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.usage import Usage


class World:
    capabilities = Capabilities()

    def __init__(self, monkeypatch):
        monkeypatch.setenv("MCP_WORKFLOWS_MODEL", "ollama:world")
        monkeypatch.setattr(backends, "LoopBackend", lambda *_: self)
        self._serials = itertools.count(1)
        self.writes = []
        self._prompts = {}
        self.reset()

    def reset(self, seed=0, failing=(), on_start=lambda: None):
        self.started = []
        self._random = random.Random(seed)
        self._failing = failing
        self._on_start = on_start

    async def run(self, task, link):
        await link.turn()
        serial, seen = next(self._serials), list(self.writes)
        # A call that is carried on has no prompt of its own, and one that starts afresh may be told of edits.
        prompt = (
            self._prompts[task.conversation]
            if task.prompt is None
            else task.prompt.split("\n\nAn earlier")[0]
        )
        self.started.append(prompt)
        self._on_start()
        link.checkpoint(conversation := f"{task.conversation or ''}/{serial}")
        self._prompts[conversation] = prompt
        await asyncio.sleep(self._random.choice([0, 0, 0.001, 0.003]))
        link.spent(Usage(10, 5))
        if prompt in self._failing:
            raise CallFailure(Cause.PROVIDER, "It failed.")
        wrote = task.scope.access is not Access.READ
        if wrote:
            self.writes.append(serial)
        return Reply(json.dumps({"serial": serial, "wrote": wrote, "seen": seen, "after": task.conversation}))

    async def close(self):
        pass
