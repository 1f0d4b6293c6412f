"""Ollama's own API, in place of its Chat Completions, which can neither set the window nor forbid cutting.

Ollama's default window can be 4,096 tokens, and it fits a longer conversation into it by dropping the task
without an error. The SDK still speaks Chat Completions, so the request and the stream are translated.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mcp_workflows.agents.models.api import Api, Connection, Endpoint
from mcp_workflows.agents.models.openai_chat import ChatStream, chat_client
from mcp_workflows.agents.models.streams import Event, Stream
from mcp_workflows.config.settings import Provider

if TYPE_CHECKING:
    import httpx2

# What the window is raised to. Each token of it takes memory, and the user can ask for more.
RAISED_WINDOW = 32_768


class Ollama(Api):
    url = "http://localhost:11434/v1"
    url_variable = "OLLAMA_BASE_URL"
    example_model = "qwen3"
    key_variables = ("OLLAMA_API_KEY",)
    is_imitated = needs_survey = True

    def sdk_url(self, url: str) -> str:
        # Ollama's own tools take the bare host.
        return url if urlsplit(url).path else f"{url}/v1"

    def needs_key(self, url: str, entry: Provider) -> bool:
        return False

    def is_official(self, url: str) -> bool:
        return False

    def is_local(self, endpoint: Endpoint) -> bool:
        return urlsplit(endpoint.base_url).hostname != "ollama.com"

    def can_search(self, model: str) -> bool:
        return False

    def seller(self, endpoint: Endpoint) -> tuple[str | None, str | None]:
        return None, None

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Connection:
        from pydantic_ai.models.ollama import OllamaModel
        from pydantic_ai.providers.ollama import OllamaProvider

        client, profile = chat_client(endpoint, http)
        return Connection(
            partial(OllamaModel, provider=OllamaProvider(openai_client=client), profile=profile)
        )

    def stream(self) -> Stream:
        """For Ollama's cloud, and behind a proxy that passes only /v1."""
        return ChatStream()


@dataclass(frozen=True)
class OllamaServer:
    """A model on an Ollama server, and the window that every request asks for."""

    root: str
    window: int

    def translate(self, request: "httpx2.Request") -> "httpx2.Request":
        import httpx2

        chat = json.loads(request.content)
        names = {
            call["id"]: call["function"]["name"]
            for message in chat["messages"]
            for call in message.get("tool_calls", ())
        }
        options = {"num_ctx": self.window}
        if limit := chat.get("max_tokens") or chat.get("max_completion_tokens"):
            options["num_predict"] = limit
        effort = chat.get("reasoning_effort")
        body = {
            "model": chat["model"],
            "messages": [_message(message, names) for message in chat["messages"]],
            "tools": None if chat.get("tool_choice") == "none" else chat.get("tools"),
            "format": chat.get("response_format", {}).get("json_schema", {}).get("schema"),
            "think": False if effort == "none" else effort,
            "options": options,
            "truncate": False,
            "shift": False,
        }
        headers = {name: value for name, value in request.headers.items() if name != "content-length"}
        body = {key: value for key, value in body.items() if value is not None}
        url = f"{self.root}/api/chat"
        return httpx2.Request("POST", url, headers=headers, json=body, extensions=request.extensions)


async def find_ollama(
    http: "httpx2.AsyncClient",
    root: str,
    headers: dict[str, str],
    model: str,
    wanted: int | None,
    shown: Event,
) -> OllamaServer:
    """Settles the window. `wanted` is the user's, and `shown` is the answer to /api/show."""
    info = shown["model_info"]
    most = info.get(f"{info.get('general.architecture')}.context_length") or RAISED_WINDOW
    if own := re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE):
        wanted = wanted or int(own[1])
    if wanted:
        return OllamaServer(root, min(wanted, most))

    async def loaded_window() -> int | None:
        running = (await http.get(f"{root}/api/ps", headers=headers)).json()["models"]
        names = (model.lower(), f"{model.lower()}:latest")
        return next((each.get("context_length") for each in running if each["name"].lower() in names), None)

    async def load(**options: int) -> bool:
        body = {"model": model, "messages": [], "options": options}
        return (await http.post(f"{root}/api/chat", json=body, headers=headers)).is_success

    # The server's default depends on its memory and its environment, and shows only in a loaded model.
    if (window := await loaded_window()) is None:
        await load()
        window = await loaded_window() or 0
    raised = min(RAISED_WINDOW, most)
    # It fails to load if there is not the memory for it.
    return OllamaServer(root, raised if window < raised and await load(num_ctx=raised) else window or raised)


def _message(message: Event, names: dict[str, str]) -> Event:
    content = message.get("content") or ""
    blocks: list[Event] = [{"text": content}] if isinstance(content, str) else content
    sent: dict[str, Any] = {
        "role": message["role"],
        "content": "\n".join(block["text"] for block in blocks if "text" in block),
        "thinking": message.get("reasoning") or message.get("reasoning_content"),
        "images": [block["image_url"]["url"].partition(",")[2] for block in blocks if "image_url" in block],
        "tool_calls": [
            {**call, "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])}}
            for call in message.get("tool_calls", ())
        ],
        "tool_call_id": message.get("tool_call_id"),
        "tool_name": names.get(message.get("tool_call_id", "")),
    }
    return {key: value for key, value in sent.items() if value}


class OllamaStream(ChatStream):
    """A JSON object on each line."""

    def _line(self, line: bytes) -> None:
        if line.strip():
            self._parse(line)

    def _mended(self, event: Event) -> Iterable[Event]:
        if "error" in event:
            return ({"error": {"message": event["error"]}},)
        message = event["message"]
        calls = [
            {**call, "index": len(self._calls) + number}
            for number, call in enumerate(message.get("tool_calls") or ())
        ]
        delta = {"content": message.get("content"), "reasoning": message.get("thinking"), "tool_calls": calls}
        finish = (event.get("done_reason") or "stop") if event.get("done") else None
        chunk = {"model": event.get("model"), "choices": [{"delta": delta, "finish_reason": finish}]}
        if finish:
            read, written = event.get("prompt_eval_count", 0), event.get("eval_count", 0)
            counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
            chunk["usage"] = counts
        return super()._mended(chunk)


API = Ollama()
