"""The tasks extension for the SDK's client, which has hooks for it but no implementation."""

from typing import Any, Literal

import anyio
import mcp_types as types
from mcp.client.extension import ClientExtension, ResultClaim
from pydantic import TypeAdapter

from tests.support.client import Reply

_JSON = TypeAdapter(dict[str, Any])


class CreatedTask(types.Result):
    result_type: Literal["task"]
    task_id: str
    status: str
    created_at: str
    last_updated_at: str
    ttl_ms: int | None
    poll_interval_ms: int


class Task:
    def __init__(self, session, task_id):
        self.session, self.id = session, task_id

    @classmethod
    async def of(cls, assistant, tool="workflow", **arguments):
        """Makes a tool call and takes the task that it gives, without following it."""
        session = assistant.client.session
        created = await session.call_tool(tool, arguments, allow_claimed=True)
        assert isinstance(created, CreatedTask), created
        return cls(session, created.task_id)

    async def send(self, verb, **params):
        request = types.Request[dict[str, Any], str](
            method=f"tasks/{verb}", params={"taskId": self.id, **params}
        )
        result = await self.session.send_request(request, _JSON)
        assert result.pop("resultType") == "complete"
        result.pop("_meta", None)
        return result

    async def until(self, status, message=""):
        with anyio.fail_after(60):
            while (task := await self.send("get"))["status"] != status or message not in task[
                "statusMessage"
            ]:
                assert task["status"] in ("working", "input_required"), task
                await anyio.sleep(0.05)
        return task

    async def reply(self):
        return Reply((await self.until("completed"))["result"]["content"][0]["text"])


class TaskFollower(ClientExtension):
    """Follows each task to its end within the tool call. `respond` answers its input requests."""

    identifier = "io.modelcontextprotocol/tasks"

    def __init__(self):
        self.respond = None

    def claims(self):
        return [ResultClaim(result_type="task", model=CreatedTask, resolve=self._follow)]

    async def _follow(self, created, context):
        task, answered = Task(context.session, created.task_id), set()
        while (state := await task.send("get"))["status"] != "completed":
            for key, request in state.get("inputRequests", {}).items():
                if key not in answered:
                    answered.add(key)
                    await task.send("update", inputResponses={key: self.respond(request)})
            await anyio.sleep(0.05)
        return types.CallToolResult.model_validate(state["result"])
