"""Runs in the test's own process, through the real app, worker and journal.

    async def test_it(workflows):
        run = await workflows.run("return await agent('hi')", model="mock")
        assert run.json["status"] == "completed"

Keywords are those of `Launch` and `Choices`. Without `model`, `workflows.use(server)` or the config decides.
"""

import asyncio
from dataclasses import fields

from mcp_workflows.app import App
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.launch import Choices, Launch
from mcp_workflows.reports.views import run_json

CHOICES = {field.name for field in fields(Choices)}


class Outcome:
    def __init__(self, run):
        self.run = run
        self.id = run.folder.run_id
        self.state = run.state()
        self.json = run_json(run)
        self.status = self.json["status"]
        self.result = self.json["result"]
        self.error = self.json["error"] and self.json["error"]["message"]

    @property
    def report(self):
        return self.run.folder.report.read_text()

    def __repr__(self):
        return self.report


class Workflows:
    def __init__(self, project, monkeypatch):
        self.project = project
        self.app = App()
        self._monkeypatch = monkeypatch

    def use(self, server, api="openai-chat"):
        """Makes a `ModelServer` the default model."""
        for name, value in server.environment(api).items():
            self._monkeypatch.setenv(name, value)

    def configure(self, text):
        self.app.home.config_dir.mkdir(parents=True, exist_ok=True)
        self.app.home.config_file.write_text(text)

    async def start(self, script=None, **keywords):
        if "access" in keywords:
            keywords["access"] = Access(keywords["access"])
        choices = Choices(**{name: keywords.pop(name) for name in CHOICES & set(keywords)})
        return await self.app.launch(Launch(self.project, script=script, choices=choices, **keywords))

    async def finish(self, run):
        await run.closed()
        return Outcome(run)

    async def run(self, script=None, **keywords):
        return await self.finish(await self.start(script, **keywords))


async def until(run, condition):
    """Waits until the run's state meets the condition."""
    async with asyncio.timeout(60):
        while not condition(state := run.state()):
            assert state.status.live, state.error
            await run.wait(0.01)


def count(state, status):
    return sum(call.status == status for call in state.calls)
