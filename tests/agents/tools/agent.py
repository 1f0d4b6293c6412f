"""An agent's side of a toolbox: it makes calls, and its link keeps what was reported."""

from contextlib import contextmanager

from mcp_workflows.agents.tools.toolbox import Toolbox


class Agent:
    def __init__(self, scope, kinds=None, **more):
        self.scope = scope
        self.observations = []
        self.denials = []
        self.observed = self.observations.append
        self.denied = self.denials.append
        self.times_busy = 0
        self.effects = []
        self.warnings = []
        self.warn = self.warnings.append
        self.doubts = []
        self.doubt = self.doubts.append
        self.toolbox = Toolbox(scope, kinds, self, **more)
        self.tools = [spec.name for spec in self.toolbox.specs]

    @contextmanager
    def busy(self):
        self.times_busy += 1
        yield

    async def before_tool(self, effect):
        self.effects.append(effect)

    async def __call__(self, tool, /, **arguments):
        return (await self.toolbox.answer(tool, arguments)).text
