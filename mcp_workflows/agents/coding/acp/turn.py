"""One prompt to an ACP agent: its updates, its requests for permission and what it used.

ACP marks no model requests and gives usage only at the end. So requests are told from the updates and
charged by estimate, which lets a budget act, and the agent's own figures then replace the estimates.
"""

import json
import re
from dataclasses import replace

from mcp_workflows.agents.coding.acp.known import Traits
from mcp_workflows.agents.coding.backend import Attempt
from mcp_workflows.agents.coding.lent_tools import SERVER_NAME
from mcp_workflows.agents.coding.permissions import objection
from mcp_workflows.agents.coding.program import Message
from mcp_workflows.domain.backend import Entry, ToolKind
from mcp_workflows.domain.errors import CallFailure, Cause
from mcp_workflows.domain.usage import NO_USAGE, Usage

_KINDS: dict[str, ToolKind] = {
    "read": "read",
    "search": "search",
    "edit": "edit",
    "delete": "edit",
    "move": "edit",
    "execute": "shell",
    "fetch": "web",
}
_LENT_TOOL = re.compile(rf"(mcp_+)?{SERVER_NAME}[_./]+[\w-]+|[\w-]+ \({SERVER_NAME} MCP Server\)")
_CHARS_PER_TOKEN = 4


class Turn:
    """Follows one prompt. It allows a tool only within the task's access, and only once."""

    def __init__(
        self, attempt: Attempt, traits: Traits, session: str | None, model: str | None, prompt: str
    ) -> None:
        """`session` is None for an agent that cannot reopen one."""
        self._attempt, self._traits, self._session, self._model = attempt, traits, session, model
        saved = attempt.history.session
        self._link, self._progress = attempt.link, attempt.progress
        self._calls: dict[str, Message] = {}
        self._recorded: set[str] = set()
        self._running: set[str] = set()
        # The chunks of each message since the last tool call, by the message's id.
        self._messages: dict[str | None, list[str]] = {}
        # In tokens: the conversation so far, how much of it is charged, and what the model wrote since.
        self._charged: int = saved.get("context", 0)
        self._context = self._charged + len(prompt) / _CHARS_PER_TOKEN
        self._written = 0.0
        self._estimates = NO_USAGE
        self._estimated_requests = 0
        # The cost is a running total for the session.
        self._cost_before: float = saved.get("cost", 0)
        self._cost: float | None = None
        self._marks_requests = False
        self._awaits_model = False
        self._called_a_tool = False

    def checkpoint(self) -> None:
        cost = self._cost or self._cost_before
        session = {"session": self._session, "cost": cost, "context": self._charged}
        self._attempt.history.reached(session if self._session else {})

    async def update(self, update: Message) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk" | "agent_thought_chunk" as kind, "content": content}:
                # Gemini CLI starts an answer again after a broken stream.
                if (update.get("_meta") or {}).get("reset"):
                    self._messages.clear()
                self._model_wrote(content.get("text", ""))
                if kind == "agent_message_chunk":
                    key = update.get("messageId") or next(reversed(self._messages), None)
                    self._messages.setdefault(key, []).append(content.get("text", ""))
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                await self._track(update)
            case {"sessionUpdate": "usage_update", "used": used}:
                self._context = used or self._context
                if (cost := update.get("cost")) and cost["currency"] == "USD":
                    self._cost = cost["amount"]
                if not self._running:
                    self._marks_requests = True
                    self._next_request()

    async def permit(self, request: Message, options: list[Message]) -> Message:
        call = await self._track(request)
        kind, title = call.get("kind", "other"), call.get("title", "")
        denial = None
        if kind != "think" and not (kind == "other" and _LENT_TOOL.fullmatch(call.get("name") or title)):
            denial = objection(self._attempt.task, self._kind(call), _paths(call), f"{kind}: {title}")
            if not denial:
                await self._attempt.before_own_tool(
                    self._kind(call), _paths(call), kind, call.get("rawInput") or title
                )
        if denial:
            self._link.denied(denial)
        # Never "always": the agent would save that in the user's settings.
        wanted = "reject_once" if denial else "allow_once"
        chosen = next((option["optionId"] for option in options if option["kind"] == wanted), None)
        return {"outcome": "selected", "optionId": chosen} if chosen else {"outcome": "cancelled"}

    def end(self, response: Message) -> str:
        """Settles the usage, and gives the answer. `response` is empty if the prompt failed."""
        answer, meter = self._flush(), self._attempt.meter
        # Gemini CLI may have picked the model itself.
        match response:
            case {"_meta": {"quota": {"model_usage": [*_, {"model": model}]}}}:
                self._model = model
        if usage := response.get("usage"):
            tokens = _tokens(usage)
            self._charged = round(self._context)
            if self._traits.counts_last_request:
                self._charged = tokens.total
                # The earlier requests held its own instructions too, which no update shows.
                unseen = max(tokens.total - round(self._context), 0) * self._estimated_requests
                tokens += self._estimates + Usage(cache_read=unseen)
        else:
            self._charge_estimate()
            tokens = self._estimates
        # An agent says 0 for a model whose price it does not know.
        cost = max((self._cost or 0) - self._cost_before, 0) or None
        meter.settle(tokens, self._model, cost)
        return answer

    def _kind(self, call: Message) -> ToolKind | None:
        if call.get("kind") == "search" and call.get("title", "").startswith("Searching the web"):
            return "web"
        return _KINDS.get(call.get("kind", ""))

    def _next_request(self) -> None:
        if self._called_a_tool:
            self._progress.request_sent()
        self._called_a_tool = False

    def _model_wrote(self, text: str) -> None:
        self._link.alive()
        if self._awaits_model and not self._marks_requests:
            self._next_request()
        self._awaits_model = False
        self._written += len(text) / _CHARS_PER_TOKEN
        self._context += len(text) / _CHARS_PER_TOKEN

    async def _track(self, update: Message) -> Message:
        key = update["toolCallId"]
        is_new = key not in self._calls
        call = self._calls.setdefault(key, {})
        call |= {name: value for name, value in update.items() if value}
        if is_new:
            self._model_wrote(call.get("title") or "tool")
            self._flush()
            self._running.add(key)
            self._progress.hold(key)
            if not self._called_a_tool:
                self._called_a_tool = True
                self._charge_estimate()
            self.checkpoint()
            await self._progress.next_turn()
        finished = call.get("status") in ("completed", "failed")
        tool = call.get("name") or call.get("kind", "other")
        # The arguments may come in a later update.
        if key not in self._recorded and (call.get("rawInput") or finished):
            self._recorded.add(key)
            self._progress.tool_called(key, tool, call.get("rawInput") or call.get("title"))
        if finished and key in self._running:
            self._finish(key, tool, call)
        return call

    def _finish(self, key: str, tool: str, call: Message) -> None:
        parts = call.get("content", ())
        text = "\n".join(part.get("content", {}).get("text") or part.get("path", "") for part in parts)
        self._progress.tool_answered(key, tool, text or call["status"])
        self._context += len(json.dumps(call.get("rawOutput", text))) / _CHARS_PER_TOKEN
        self._running.discard(key)
        self._awaits_model = not self._running
        if self._session and not self._running:
            self._attempt.history.tools_ended()
        self.checkpoint()
        kind = self._kind(call)
        if kind == "edit" and call["status"] == "completed":
            denial = objection(self._attempt.task, kind, _paths(call) or ["."], call.get("title", "an edit"))
            if denial:
                raise CallFailure(
                    Cause.PROTECTED,
                    f"{self._attempt.agent.name} did this without permission: {denial.action}. "
                    "Set it to ask before it changes files.",
                )

    def _flush(self) -> str:
        texts = [text for chunks in self._messages.values() if (text := "".join(chunks))]
        self._messages = {}
        for text in texts:
            self._link.record(Entry("assistant", text))
        # ACP does not say which of several messages is the answer, so none is dropped.
        return "\n\n".join(texts)

    def _charge_estimate(self) -> None:
        if not self._written:
            return
        context, output = round(self._context), max(round(self._written), 1)
        # What an earlier request held is likely to be cached.
        tokens = Usage(max(context - self._charged - output, 0), output, self._charged)
        self._attempt.meter.add(tokens, self._model)
        self._estimates += replace(tokens, estimated=True)
        self._estimated_requests += 1
        self._charged, self._written = context, 0


def _paths(call: Message) -> list[str]:
    return [part["path"] for part in (*call.get("locations", ()), *call.get("content", ())) if "path" in part]


def _tokens(usage: Message) -> Usage:
    fresh, output = usage["inputTokens"], usage["outputTokens"]
    read, written = usage.get("cachedReadTokens") or 0, usage.get("cachedWriteTokens") or 0
    # Agents differ in whether input includes the cache. Their total tells.
    if usage["totalTokens"] < fresh + output + read + written:
        fresh -= read + written
    return Usage(max(fresh, 0), output + (usage.get("thoughtTokens") or 0), read, written)
