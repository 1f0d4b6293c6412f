"""Agents that run the command which their prompt holds, so that a script says all that they will do."""

import json
import re

import anyio

from mcp_workflows.domain.backend import Capabilities, Reply
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.usage import Usage

RESOLVE = "Resolve a merge conflict"
REVIEW = "Review the resolution of a merge conflict"
REVIEW_CHANGE = "Review the work of another agent"
# Words in a command, by which its writer knows that nothing is needed, and its reviewer that it is bad.
IDLE, OBJECTIONABLE = ": idle", "# objectionable"


class ScriptedAgents:
    capabilities = Capabilities()

    def __init__(self, log, resolver, approve):
        """`resolver` is the command of each resolver, and `approve` the answer of each of their reviewers."""
        self._log, self._resolver, self._approve = log, resolver, approve

    async def run(self, task, link):
        await link.turn()
        # A call that is carried on has no prompt of its own.
        prompt = task.prompt or json.loads(task.conversation)
        link.checkpoint(json.dumps(prompt))
        with self._log.open("a") as log:
            print(json.dumps(prompt), file=log)
        link.spent(Usage(10, 5))
        if prompt.startswith(REVIEW):
            return Reply(json.dumps({"reason": "I read it.", "approve": self._approve}))
        if prompt.startswith(REVIEW_CHANGE):
            return Reply(json.dumps({"reason": "I read it.", "approve": OBJECTIONABLE not in prompt}))
        command = self._resolver if prompt.startswith(RESOLVE) else re.findall("Run: (.*)", prompt)[-1]
        is_change = task.schema is not None
        # The writer of a change resolves its own conflicts.
        command = f"{self._resolver}; {command}" if is_change else command
        await link.before_tool("command")
        done = await anyio.run_process(["/bin/sh", "-c", command], cwd=task.scope.directory, check=False)
        if is_change:
            status = "gave_up" if done.returncode else "not_needed" if IDLE in command else "done"
            return Reply(json.dumps({"status": status, "account": "I ran it.", "subject": "Do the task"}))
        if done.returncode:
            raise CallFailure(Cause.PROVIDER, f"It gave up. {done.stderr.decode()}")
        return Reply("Done.")

    async def close(self):
        pass
