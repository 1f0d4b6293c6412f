import json
import sys
from pathlib import Path

import pytest

from mcp_workflows.agents.coding import open_coding_agent
from mcp_workflows.config.settings import Config, Provider
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.backend import AgentTask, Route
from tests.agents.contract import RecordingLink


class StandIn:
    """Runs a task on a program that plays `steps`. `link` and `heard` are those of the last run."""

    def __init__(self, folder):
        self.workspace = folder / "project"
        self.workspace.mkdir()
        self._steps, self._log = folder / "steps.json", folder / "log.jsonl"
        self._log.touch()

    async def run(self, spec, steps, *, access=Access.READ, effort=None, max_turns=50, prices=None, **fields):
        self._steps.write_text(json.dumps(steps))
        script = Path(__file__).with_name("stand_in.py")
        program = Provider(command=(sys.executable, "-S", str(script), str(self._steps), str(self._log)))
        config = Config(
            providers=dict.fromkeys(("claude-code", "codex", "other"), program), prices=prices or {}
        )
        scope = Scope(self.workspace, (self.workspace,), access)
        task = AgentTask(
            fields.pop("prompt", "Describe the lighthouse."), Route(spec, effort), scope, **fields
        )
        self.link = RecordingLink(max_turns)
        return (await open_coding_agent(spec, config).run(task, self.link)).text

    @property
    def heard(self):
        """Its arguments, then each message that it read."""
        return [json.loads(line) for line in self._log.read_text().splitlines()]


@pytest.fixture
def stand_in(tmp_path):
    return StandIn(tmp_path.resolve())
