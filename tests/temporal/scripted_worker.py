"""The real worker, with the oracle's agents. It dies when a file in the folder $ORDERS tells it to."""

import json
import os
import signal
from pathlib import Path

from mcp_workflows.app import backends
from mcp_workflows.cli import main
from mcp_workflows.workspace.checks import runner
from tests.oracle.agents import ScriptedAgents

ORDERS = Path(os.environ["ORDERS"])


def die_if_told(moment):
    try:
        (ORDERS / f"die in a {moment}").unlink()
    except FileNotFoundError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


class MortalAgents(ScriptedAgents):
    async def run(self, task, link):
        reply = await super().run(task, link)
        if task.scope.access.can_write:
            die_if_told("writer")
        return reply


async def run_commands(*arguments, real=runner.run_commands):
    results = await real(*arguments)
    die_if_told("gate")
    return results


if __name__ == "__main__":
    backends.LoopBackend = lambda *_: MortalAgents(
        ORDERS / "prompts", *json.loads((ORDERS / "agents").read_text())
    )
    runner.run_commands = run_commands
    main()
