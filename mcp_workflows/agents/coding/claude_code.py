"""Claude Code, driven over its JSON stream.

It asks us before each tool call and each further model request, so the user's own allow rules never
widen a call's access, and a limit stops it before the next request is paid for.
"""

import json
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import anyio

from mcp_workflows.agents.coding import prompts
from mcp_workflows.agents.coding.backend import Attempt, CodingAgent
from mcp_workflows.agents.coding.billing import (
    Payer,
    Variables,
    claude_payer,
    has_stray_claude_key,
    named_claude_key,
)
from mcp_workflows.agents.coding.failures import failure
from mcp_workflows.agents.coding.history import SessionLost
from mcp_workflows.agents.coding.lent_tools import SERVER_NAME
from mcp_workflows.agents.coding.permissions import objection
from mcp_workflows.agents.coding.program import Message, Program
from mcp_workflows.domain.backend import Entry, Link, ToolKind
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.tasks import to_the_end
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.workspace.access.paths import real

_KINDS: dict[str, ToolKind] = {
    "Read": "read",
    "Glob": "search",
    "Grep": "search",
    "Edit": "edit",
    "Write": "edit",
    "NotebookEdit": "edit",
    "Bash": "shell",
    "WebSearch": "web",
}
_EFFORTS = ("off", "low", "medium", "high", "xhigh", "max")
_OUTPUT_TOOL = "StructuredOutput"
_NO_SESSION = re.compile("No (conversation|message) found")
_HOOKS = ("PreToolUse", "PostToolBatch")
# A hook that runs out of time lets the program go on, and a run may be paused for long.
_HOOK_SECONDS = 14 * 24 * 3600
_HALT_SECONDS = 2
_ERROR_CAUSES = {
    "authentication_failed": Cause.AUTH,
    "billing_error": Cause.QUOTA,
    "max_output_tokens": Cause.TRUNCATED,
}
_STOP_CAUSES = {"refusal": Cause.REFUSED, "max_tokens": Cause.TRUNCATED}


class ClaudeCode(CodingAgent):
    waits_between_turns = True

    _payer: Payer | None = None

    @cached_property
    def _asking(self) -> anyio.Lock:
        return anyio.Lock()

    def payer(self) -> Payer:
        return claude_payer(self.command, self.config)

    async def _paying(self, link: Link) -> Variables:
        if not (has_stray_claude_key() or named_claude_key(self.config)):
            return {}
        async with self._asking:
            payer = self._payer or await anyio.to_thread.run_sync(self.payer, abandon_on_cancel=True)
            self._payer = payer
        if payer.is_surprise:
            link.warn(f"Claude Code is paid by {payer.words}. To use a plan, run: claude auth login")
        return payer.variables

    async def converse(self, attempt: Attempt) -> str:
        task = attempt.task
        variables = {**_variables(attempt), **await self._paying(attempt.link)}
        program = await attempt.start(_arguments(attempt), variables)
        native = prompts.is_plain(task.schema, closed=False)
        setup = {
            "subtype": "initialize",
            "appendSystemPrompt": attempt.instructions,
            "hooks": {hook: [{"hookCallbackIds": [hook], "timeout": _HOOK_SECONDS}] for hook in _HOOKS},
            **({"jsonSchema": task.schema} if native else {}),
        }
        await program.send({"type": "control_request", "request_id": "setup", "request": setup})
        message = {"role": "user", "content": attempt.prompt(with_schema=not native)}
        # Without client_composed, a prompt's `/name` is a command and its `@path` attaches any file.
        await program.send({"type": "user", "message": message, "client_composed": True})
        return await _Stream(attempt, program).follow()


def _arguments(attempt: Attempt) -> list[str]:
    lent = attempt.lent
    arguments = [
        *("--print", "--verbose", "--include-partial-messages", "--disable-slash-commands"),
        *("--input-format=stream-json", "--output-format=stream-json", "--permission-mode=dontAsk"),
        # No hooks or instructions from the project, and no MCP server but the one named here.
        *("--setting-sources=user", "--strict-mcp-config"),
        "--tools=" + ",".join(tool for tool, kind in _KINDS.items() if kind in attempt.own_kinds),
    ]
    if lent:
        servers = {SERVER_NAME: {"command": lent.command, "args": lent.arguments, "alwaysLoad": True}}
        arguments.append("--mcp-config=" + json.dumps({"mcpServers": servers}))
    if attempt.agent.model:
        arguments.append(f"--model={attempt.agent.model}")
    if effort := attempt.nearest_effort(_EFFORTS):
        arguments.append(f"--effort={'low' if effort == 'off' else effort}")
    if saved := attempt.history.session:
        # Always a copy, cut at the checkpoint: the session itself may have gone on since.
        arguments += [f"--resume={saved['session']}", f"--resume-session-at={saved['at']}", "--fork-session"]
    return arguments


def _variables(attempt: Attempt) -> dict[str, str]:
    milliseconds = round(attempt.task.scope.command_timeout * 1000)
    thinks = attempt.task.route.effort not in ("off", "minimal")
    return {
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
        "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
        "BASH_DEFAULT_TIMEOUT_MS": str(milliseconds),
        "BASH_MAX_TIMEOUT_MS": str(milliseconds),
        **({} if thinks else {"MAX_THINKING_TOKENS": "0"}),
    }


class _Stream:
    def __init__(self, attempt: Attempt, program: Program) -> None:
        self._attempt, self._program = attempt, program
        self._link, self._progress, self._name = attempt.link, attempt.progress, attempt.agent.name
        self._tools: dict[str, str] = {}
        self._model: str | None = None
        self._open_usage: dict[str, int] = {}
        self._history = attempt.history
        self._text = self._cut_short = ""
        self._error_cause: Cause | None = None

    async def follow(self) -> str:
        try:
            while (event := await self._attempt.receive(self._program)).get("type") != "result":
                await self._take(event)
            self._count_request()
            return self._conclude(event)
        except CallFailure as error:
            if self._model is None and _NO_SESSION.search(error.message):
                raise SessionLost(error.cause, error.message) from None
            raise
        finally:
            self._count_request()

    async def _take(self, event: Message) -> None:
        match event:
            case {"type": "stream_event", "event": part}:
                await self._take_part(part)
            case {"type": "assistant", "error": error}:
                self._error_cause = self._error_cause or _ERROR_CAUSES.get(error)
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
                position = {"session": event["session_id"], "at": event["uuid"]}
                self._history.reached(position, told=event["type"] == "assistant")
                for block in blocks:
                    self._record(event["type"], block)
            case {"type": "control_request", "request_id": number, "request": request}:
                try:
                    response = await self._hook(request)
                except BaseException:
                    await to_the_end(self._halt(number))
                    raise
                await self._answer_hook(number, response)
            case {"type": "control_response", "response": {"subtype": "error", "error": error}}:
                raise failure(self._name, error)
            case {"type": "rate_limit_event", "rate_limit_info": {"status": status}}:
                self._error_cause = Cause.QUOTA if status == "rejected" else None
            case {"subtype": "init"}:
                self._progress.started()
            case {"subtype": "status", "status": "compacting"}:
                self._progress.hold("compaction")
            case {"subtype": "api_retry", "retry_delay_ms": delay}:
                self._retrying(event.get("error_status"), delay / 1000)

    async def _answer_hook(self, number: str, response: Message) -> None:
        answer = {"subtype": "success", "request_id": number, "response": response}
        await self._program.send({"type": "control_response", "response": answer})

    async def _halt(self, number: str) -> None:
        """While it shuts down, it takes a hook without an answer for permission to send the next request."""
        with anyio.move_on_after(_HALT_SECONDS):
            await self._answer_hook(number, {"continue": False})
            while (event := await self._program.receive()) and event.get("type") != "result":
                pass

    async def _take_part(self, part: Message) -> None:
        self._link.alive()
        match part:
            case {"type": "message_start", "message": message}:
                self._count_request()
                self._progress.release_all()
                further = self._model is not None
                self._model, self._open_usage = message["model"], message["usage"]
                # Some requests follow no tool call, such as one that finishes an answer cut short.
                if further:
                    await self._progress.next_turn()
                self._progress.request_sent()
            case {"type": "message_delta", "usage": usage}:
                self._open_usage |= {name: count for name, count in usage.items() if count}
                self._count_request()
                # It asks for the rest of such an answer, and its result holds only that rest.
                was_cut = part["delta"].get("stop_reason") == "max_tokens"
                if was_cut or part["delta"].get("stop_reason") == "tool_use":
                    self._cut_short = self._cut_short + self._text if was_cut else ""
                self._text = ""

    def _retrying(self, status: int | None, seconds: float) -> None:
        if status in (429, 529):
            # The run backs off all its calls together, which the program cannot.
            cause = Cause.THROTTLED if status == 429 else Cause.OVERLOADED
            raise CallFailure(cause, f"{self._name}: its provider answered {status}.", retry_after=seconds)
        self._progress.hold("backoff", seconds)

    def _record(self, role: str, block: Message) -> None:
        match block:
            case {"type": "text", "text": text}:
                self._text += text if role == "assistant" else ""
                self._link.record(Entry("assistant" if role == "assistant" else "note", text))
            case {"type": "tool_use", "id": key, "name": tool}:
                self._tools[key] = tool
                self._progress.tool_called(key, tool, block["input"])
            case {"type": "tool_result", "tool_use_id": key}:
                content = block.get("content") or ""
                if not isinstance(content, str):
                    content = "\n".join(part.get("text", f"[{part['type']}]") for part in content)
                self._progress.tool_answered(key, self._tools.get(key, "tool"), content)

    async def _hook(self, request: Message) -> Message:
        match request:
            case {"callback_id": "PreToolUse", "input": call}:
                return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **await self._decide(call)}}
            case {"callback_id": "PostToolBatch", "input": {"tool_calls": calls}}:
                self._history.tools_ended()
                if all(call["tool_name"] != _OUTPUT_TOOL for call in calls):
                    messages = self._history.take_messages()
                    await self._progress.next_turn()
                    if messages:
                        added = {"hookEventName": "PostToolBatch", "additionalContext": messages}
                        return {"hookSpecificOutput": added}
        return {}

    async def _decide(self, call: Message) -> Message:
        tool, arguments = call["tool_name"], call["tool_input"]
        if tool == _OUTPUT_TOOL or tool.startswith(f"mcp__{SERVER_NAME}__"):
            return {"permissionDecision": "allow"}
        path = next(filter(None, map(arguments.get, ("file_path", "notebook_path", "path"))), ".")
        # A command at full access may have moved it elsewhere.
        path = Path(call["cwd"], os.path.expanduser(path))  # noqa: PTH111 - `~name` may be a file
        paths = [path, path / arguments["pattern"]] if tool == "Glob" else [path]
        # It stores a long tool result beside its transcript, to be read from there.
        stored = real(call["transcript_path"]).with_suffix("")
        if tool in ("Read", "Grep") and real(path).is_relative_to(stored):
            paths = []
        denial = objection(self._attempt.task, _KINDS.get(tool), list(map(str, paths)), f"{tool} {path}")
        if denial:
            self._link.denied(denial)
            return {"permissionDecision": "deny", "permissionDecisionReason": f"It needs {denial.setting}."}
        await self._attempt.before_own_tool(_KINDS.get(tool), [str(path)], tool, arguments)
        if tool == "Read" and (instructions := await self._attempt.later_instructions.after_read(real(path))):
            return {"permissionDecision": "allow", "additionalContext": instructions}
        return {"permissionDecision": "allow"}

    def _count_request(self) -> None:
        if usage := self._open_usage:
            names = ("input", "output", "cache_read_input", "cache_creation_input")
            fresh, output, read, written = (usage.get(f"{name}_tokens") or 0 for name in names)
            self._attempt.meter.add(Usage(fresh, output, read, written), self._model)
            self._open_usage = {}

    def _conclude(self, result: Message) -> str:
        # The other totals include the session that was resumed. This one adds what the stream leaves out.
        if models := result.get("model_usage_since_last_result"):
            self._settle(list(models.values()))
        if result.get("is_error") or result["subtype"] != "success":
            text = result.get("result") or " ".join(result.get("errors") or [result["subtype"]])
            cause = self._error_cause or _STOP_CAUSES.get(result.get("stop_reason", ""))
            if result["subtype"] == "error_max_structured_output_retries":
                cause = Cause.SCHEMA
            raise failure(self._name, text, status=result.get("api_error_status"), cause=cause)
        if cause := _STOP_CAUSES.get(result.get("stop_reason", "")):
            raise failure(self._name, f"the model stopped with {result['stop_reason']}", cause=cause)
        if (value := result.get("structured_output")) is not None:
            return json.dumps(value, ensure_ascii=False)
        return f"{self._cut_short}{result.get('result', '')}"

    def _settle(self, models: list[dict[str, Any]]) -> None:
        names = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
        tokens = sum((Usage(*(model[name] for name in names)) for model in models), NO_USAGE)
        # For a model that it does not know, it makes a cost up.
        known = all(model.get("costBasis") == "list" for model in models)
        cost = sum(model["costUSD"] for model in models) if known else None
        self._attempt.meter.settle(tokens, self._model, cost)
