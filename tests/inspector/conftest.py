import asyncio
import re
import threading
from contextlib import asynccontextmanager

import pytest

from mcp_workflows.inspector.app import Inspector
from mcp_workflows.store.runs import RunStore
from tests.support.model_server import Answer, ModelServer


class Terminal:
    """The inspector as a user has it: keys go in, and the text on the screen comes out."""

    def __init__(self, pilot):
        self.pilot = pilot
        self.press = pilot.press

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.pilot.app.screen._compositor.render_strips())

    async def shows(self, *patterns):
        """Waits for a frame that has them all. Each is a regular expression."""
        try:
            async with asyncio.timeout(30):
                while not all(re.search(pattern, self.text) for pattern in patterns):
                    await asyncio.sleep(0.03)
        except TimeoutError:
            pytest.fail(f"{patterns} never showed in:\n{self.text}")


@pytest.fixture
def watch(workflows):
    @asynccontextmanager
    async def watching(run=None, size=(80, 24)):
        # A store of its own: it knows the run only by its files, as another process would.
        inspector = Inspector(RunStore(workflows.app.home.runs), run and run.folder)
        async with inspector.run_test(size=size, notifications=True) as pilot:
            yield Terminal(pilot)

    return watching


@pytest.fixture
def model(workflows):
    """Holds a prompt that says `slow` until `model.release` is set, and refuses one that says `bad`."""

    def respond(request):
        prompt = request.last_prompt
        hold = server.release if "slow" in prompt else None
        return Answer(f"Answer to {prompt}", hold=hold, stop="refusal" if "bad" in prompt else "end")

    with ModelServer(respond) as server:
        server.release = threading.Event()
        workflows.use(server)
        yield server
