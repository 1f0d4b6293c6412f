"""Codex, driven through its app server, which unlike `codex exec` reports each request as it ends.

Below `full` access its shell is replaced by our tools, because a command that one of the user's saved
rules allows would run outside its sandbox. Its sandbox stays read-only, so it asks before each patch.
"""

import re
from dataclasses import replace
from itertools import count
from typing import Any

import anyio

from mcp_workflows.agents.coding import prompts
from mcp_workflows.agents.coding.backend import Attempt, CodingAgent
from mcp_workflows.agents.coding.billing import Payer, codex_payer
from mcp_workflows.agents.coding.failures import failure
from mcp_workflows.agents.coding.history import SessionLost
from mcp_workflows.agents.coding.lent_tools import SERVER_NAME
from mcp_workflows.agents.coding.permissions import objection
from mcp_workflows.agents.coding.program import Message, Program
from mcp_workflows.agents.coding.tiers import OWN_MODELS
from mcp_workflows.domain.backend import Entry
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.usage import NO_USAGE, Usage

_FEATURES_OFF = (
    *("apps", "browser_use", "computer_use", "goals", "image_generation", "memories", "multi_agent"),
    *("plugins", "shell_snapshot", "sleep_tool", "tool_suggest", "unbounded_connection_retries"),
)
_NO_THREAD = re.compile("not found|no rollout|not loaded|invalid (thread|session) id", re.IGNORECASE)
_TOOL_ITEMS = ("commandExecution", "fileChange", "mcpToolCall", "webSearch", "imageView")
_CAUSES = {
    "contextWindowExceeded": Cause.CONTEXT,
    "usageLimitExceeded": Cause.QUOTA,
    "apiKeySpendLimitExceeded": Cause.QUOTA,
    "projectSpendLimitExceeded": Cause.QUOTA,
    "organizationSpendLimitExceeded": Cause.QUOTA,
    "rateLimitExceeded": Cause.THROTTLED,
    "serverOverloaded": Cause.OVERLOADED,
    "internalServerError": Cause.OVERLOADED,
    "unauthorized": Cause.AUTH,
    "cyberPolicy": Cause.REFUSED,
    "bioPolicy": Cause.REFUSED,
}


class Codex(CodingAgent):
    replaced_kinds = frozenset({"read", "search", "edit", "shell"})

    def payer(self) -> Payer:
        return codex_payer(self.command)

    async def converse(self, attempt: Attempt) -> str:
        program = await attempt.start(["app-server", "--disable", "plugins"], {})
        return await _Thread(attempt, program).run()


def _settings(attempt: Attempt, users_servers: list[str]) -> Message:
    lent, kinds = attempt.lent, attempt.own_kinds
    servers: Message = {name: {"enabled": False} for name in users_servers}
    if lent:
        servers[SERVER_NAME] = {
            "command": lent.command,
            "args": lent.arguments,
            "required": True,
            # Or the model would first have to search for them.
            "omit_tools_from": ["deferred", "code_mode"],
            "default_tools_approval_mode": "approve",
            # A call may also wait for a paused run.
            "tool_timeout_sec": 14 * 24 * 3600,
        }
    return {
        "mcp_servers": servers,
        "features": {
            **dict.fromkeys(_FEATURES_OFF, False),
            "shell_tool": "shell" in kinds,
            "view_image": "read" in kinds,
        },
        "agents": {"enabled": False},
        "web_search": "live" if "web" in kinds else "disabled",
        # They would describe a shell that it does not have.
        "include_permissions_instructions": "shell" in kinds,
        # The task's instructions hold the project's already.
        "project_doc_max_bytes": 0,
    }


class _Thread:
    def __init__(self, attempt: Attempt, program: Program) -> None:
        self._attempt, self._program = attempt, program
        self._task, self._link, self._progress = attempt.task, attempt.link, attempt.progress
        self._history, self._saved = attempt.history, attempt.history.session
        self._numbers = count(1)
        self._thread = self._turn = self._model = ""
        # The parts of the answer that Codex gave on the way, also before this task was cut off, and then the
        # answer's end.
        self._partial: list[str] = self._saved.get("partial", []) if self._task.prompt is None else []
        self._final: list[str] = []
        self._total: int = self._saved.get("total", 0)
        self._changes: dict[str, list[Message]] = {}
        self._last_usage = NO_USAGE
        self._usage_due = False
        self._has_permission = True
        self._outcome: Message | None = None
        # The prompt and the messages that were sent, and are not in the thread yet.
        self._unread = 1
        self._receipts: dict[int, anyio.Event] = {}
        attempt.after_lent_call = self._steer_and_wait

    async def run(self) -> str:
        await self._call("initialize", clientInfo={"name": "mcp-workflows", "version": "1"})
        await self._program.send({"method": "initialized"})
        await self._open()
        if "shell" in self._attempt.own_kinds:
            # It will run commands and patches without asking.
            await self._link.before_tool("command")
        try:
            await self._start_turn()
            self._progress.started()
            while self._outcome is None:
                await self._take(await self._attempt.receive(self._program))
        finally:
            if self._usage_due or self._progress.wants_permission:
                # It reports a request only after that request's tool calls.
                self._attempt.meter.add(replace(self._last_usage, estimated=True), self._model)
        if self._outcome["status"] != "completed":
            raise self._failure(self._outcome.get("error") or {"message": self._outcome["status"]})
        answer = "\n\n".join(filter(None, self._partial + self._final))
        self._partial = []
        self._checkpoint()
        return answer

    async def _open(self) -> None:
        directory = str(self._task.scope.directory)
        config = (await self._call("config/read", cwd=directory))["config"]
        options: Message = {
            "cwd": directory,
            "model": await self._model_to_ask_for(config),
            # A thread that starts with more marks its folder as trusted in the user's config.
            "sandbox": "read-only",
            "approvalPolicy": "on-request",
            "approvalsReviewer": "user",
            "config": _settings(self._attempt, list(config.get("mcp_servers") or {})),
            "developerInstructions": self._instructions(),
        }
        if not self._saved:
            opened = await self._call("thread/start", **options)
        else:
            options |= {"threadId": self._saved["thread"], "excludeTurns": True}
            try:
                # A copy gets a prompt cache of its own, so one is made only if need be.
                if self._task.fork or await self._has_gone_on():
                    opened = await self._call("thread/fork", lastTurnId=self._saved["turn"], **options)
                else:
                    opened = await self._call("thread/resume", **options)
            except CallFailure as error:
                if _NO_THREAD.search(error.message):
                    raise SessionLost(error.cause, error.message) from None
                raise
        self._thread, self._model = opened["thread"]["id"], opened["model"]

    async def _model_to_ask_for(self, config: Message) -> str | None:
        """Codex has no name for a family's latest model, but lists its best first."""
        wanted = self._attempt.agent.model
        if wanted not in OWN_MODELS["codex"].values():
            return wanted or None
        # Codex lists OpenAI's models, whatever the provider.
        if config.get("model_provider") in (None, "openai"):
            for model in (await self._call("model/list"))["data"]:
                if model["model"].endswith(f"-{wanted}"):
                    return str(model["model"])
        self._link.warn(f"Codex has no {wanted} model here, and used its default. Set [tiers] to choose.")
        return None

    def _instructions(self) -> str:
        text, lent = self._attempt.instructions, self._attempt.lent
        if lent and "shell" not in self._attempt.own_kinds:
            text += (
                f"\n\nWork with the tools of the MCP server `{SERVER_NAME}`: {', '.join(lent.names)}. "
                f"They have {self._task.scope.access} access to the workspace, whatever the sandbox mode."
            )
        return text

    async def _has_gone_on(self) -> bool:
        turns = await self._call("thread/turns/list", threadId=self._saved["thread"], limit=1)
        return [turn["id"] for turn in turns["data"]] != [self._saved["turn"]]

    async def _effort(self) -> str | None:
        if (effort := self._task.route.effort) is None:
            return None
        # It would pass on a level that the model refuses.
        for model in (await self._call("model/list", includeHidden=True))["data"]:
            if model["model"] == self._model:
                levels = [level["reasoningEffort"] for level in model["supportedReasoningEfforts"]]
                return self._attempt.nearest_effort(levels)
        return "none" if effort == "off" else effort

    async def _start_turn(self) -> None:
        task = self._task
        native = prompts.is_plain(task.schema, closed=True)
        options: Message = {}
        if "shell" in self._attempt.own_kinds:
            options = {"sandboxPolicy": {"type": "dangerFullAccess"}, "approvalPolicy": "never"}
        started = await self._call(
            "turn/start",
            threadId=self._thread,
            input=[{"type": "text", "text": self._attempt.prompt(with_schema=not native)}],
            effort=await self._effort(),
            outputSchema=task.schema if native else None,
            **options,
        )
        self._turn = started["turn"]["id"]

    async def _steer(self) -> anyio.Event | None:
        """Sends the run's messages, which it reads before its next request. The event is set on its reply."""
        if not (text := self._history.take_messages()):
            return None
        number = next(self._numbers)
        receipt = self._receipts[number] = anyio.Event()
        self._unread += 1
        params = {
            "threadId": self._thread,
            "expectedTurnId": self._turn,
            "input": [{"type": "text", "text": text}],
        }
        await self._program.send({"id": number, "method": "turn/steer", "params": params})
        return receipt

    async def _steer_and_wait(self) -> None:
        if receipt := await self._steer():
            await receipt.wait()

    async def _call(self, method: str, **params: Any) -> Any:
        number = next(self._numbers)
        await self._program.send({"id": number, "method": method, "params": params})
        while True:
            message = await self._attempt.receive(self._program)
            if "method" in message or message.get("id") != number:
                await self._take(message)
            elif "error" in message:
                raise self._failure(message["error"])
            else:
                return message["result"]

    async def _take(self, message: Message) -> None:
        method, params = message.get("method", ""), message.get("params") or {}
        if method.startswith("item/") and params.get("item", {}).get("type") != "userMessage":
            self._link.alive()
        if "id" in message and not method:
            if receipt := self._receipts.pop(message["id"], None):
                receipt.set()
        elif "id" in message:
            await self._program.send({"id": message["id"], **await self._reply(method, params)})
        elif params.get("threadId") != self._thread:
            return
        elif method == "turn/started":
            self._turn = params["turn"]["id"]
        elif method == "item/started":
            await self._begin(params["item"])
        elif method == "item/completed":
            self._finish(params["item"])
        elif method == "thread/tokenUsage/updated":
            await self._count(params["turnId"], params["tokenUsage"])
        elif method == "model/rerouted":
            self._model = params["toModel"]
        elif method == "error" and params["willRetry"]:
            self._link.alive()
            # The run backs off all its calls together, which the program cannot.
            if (error := self._failure(params["error"])).cause in (Cause.THROTTLED, Cause.OVERLOADED):
                raise error
        elif method == "turn/completed":
            self._outcome = params["turn"]

    async def _reply(self, method: str, params: Message) -> Message:
        if method == "item/fileChange/requestApproval":
            changes = self._changes.get(params["itemId"], [])
            paths = [
                path for each in changes for path in (each["path"], each["kind"].get("move_path")) if path
            ]
            denial = objection(self._task, "edit", paths, f"edit {', '.join(paths)}")
            if not denial:
                await self._attempt.before_own_tool("edit", paths, "apply_patch", paths)
        elif method == "item/commandExecution/requestApproval":
            denial = objection(self._task, "shell", [], f"run {params.get('command')}")
            if not denial:
                await self._attempt.before_own_tool("shell", [], "exec_command", params.get("command"))
        else:
            return {"error": {"code": -32601, "message": "Nobody can answer this."}}
        if denial:
            self._link.denied(denial)
        return {"result": {"decision": "decline" if denial else "accept"}}

    async def _begin(self, item: Message) -> None:
        self._usage_due |= item["type"] != "userMessage"
        if item["type"] == "contextCompaction":
            self._progress.hold(item["id"])
        elif item["type"] in _TOOL_ITEMS:
            self._changes[item["id"]] = item.get("changes", [])
            keys = ("command", "changes", "query", "path")
            arguments = item.get("arguments", {key: item[key] for key in keys if key in item})
            self._progress.tool_called(item["id"], item.get("tool") or item["type"], arguments)
            if "shell" in self._attempt.own_kinds and item["type"] in ("commandExecution", "fileChange"):
                self._history.tool_starts(item["type"], arguments)
            # A search is part of the request that makes it.
            if item["type"] != "webSearch":
                await self._progress.next_turn()
                await self._steer()

    def _finish(self, item: Message) -> None:
        if item["type"] == "userMessage":
            self._unread -= 1
            self._final = []
            self._checkpoint()
        elif item["type"] == "agentMessage":
            self._take_message(item["text"], item.get("phase"))
            self._link.record(Entry("assistant", item["text"]))
        elif item["type"] in _TOOL_ITEMS:
            self._final = []
            parts = (item.get("result") or {}).get("content", [])
            text = item.get("aggregatedOutput") or "\n".join(part.get("text", "") for part in parts)
            text = text or (item.get("error") or {}).get("message") or item.get("status", "")
            self._progress.tool_answered(item["id"], item.get("tool") or item["type"], text)
        self._progress.release(item["id"])

    def _take_message(self, text: str, phase: str | None) -> None:
        if phase == "partial_answer":
            self._partial, self._final = [*self._partial, *self._final, text], []
            self._checkpoint()
        elif phase == "final_answer":
            self._final.append(text)
        elif phase != "commentary":
            # A model that marks no phase answers in its last message.
            self._final = [text]

    async def _count(self, turn: str, usage: Message) -> None:
        # The figures of a resumed thread, and of the request before, can be sent again.
        before, self._total = self._total, usage["total"]["totalTokens"]
        if turn != self._turn or before == self._total:
            return
        last = usage["last"]
        read, written = last["cachedInputTokens"], last.get("cacheWriteInputTokens", 0)
        self._last_usage = Usage(last["inputTokens"] - read - written, last["outputTokens"], read, written)
        self._usage_due = False
        self._attempt.meter.add(self._last_usage, self._model)
        # A command that goes on in the background must not hide a stall.
        self._progress.release_all()
        self._history.tools_ended()
        self._checkpoint()
        had_permission, self._has_permission = self._has_permission, self._progress.has_permission
        self._progress.request_sent()
        # Some tool calls give no event, so the request after them shows only now.
        if not had_permission:
            await self._link.turn()

    def _checkpoint(self) -> None:
        session = {"thread": self._thread, "turn": self._turn, "total": self._total, "partial": self._partial}
        self._history.reached(session, told=self._unread <= 0)

    def _failure(self, error: Message) -> CallFailure:
        text = " ".join(filter(None, (error["message"], error.get("additionalDetails"))))
        name, info = self._attempt.agent.name, error.get("codexErrorInfo")
        if isinstance(info, dict):
            return failure(name, text, status=next(iter(info.values())).get("httpStatusCode"))
        return failure(name, text, cause=_CAUSES.get(info or ""))
