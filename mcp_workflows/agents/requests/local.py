"""A server on the user's own hardware: the window that it really has, and the queue in front of it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2

from mcp_workflows.agents.models.api import Endpoint
from mcp_workflows.agents.models.ollama import OllamaServer, find_ollama
from mcp_workflows.agents.models.streams import MISSHAPEN
from mcp_workflows.domain.backend import Link
from mcp_workflows.domain.errors import CallFailure, Cause

# The system prompt, the tools and one file of ordinary length fill most of a smaller one.
SMALL_WINDOW = 8192
_ASKING_SECONDS = 30
_LOADING_SECONDS = 600
# Signs of life are passed down the queue at most this often.
_RELAY_SECONDS = 0.05


class Queue:
    """This process's requests to one server, which may answer only one at a time and is silent to the rest.

    While it answers any of them, those that wait are not stalled. If it goes silent, they all are.
    """

    _by_address: dict[str, "Queue"] = {}  # noqa: RUF012

    def __init__(self) -> None:
        self._waiting: dict[object, Link] = {}
        self._relayed_at = 0.0

    @classmethod
    def at(cls, url: str) -> "Queue":
        return cls._by_address.setdefault(urlsplit(url).netloc, cls())

    @contextmanager
    def waiting_in_line(self, link: Link) -> Iterator[Callable[[], None]]:
        """Hold this around the request, and call what it gives when a chunk arrives."""

        def chunk_arrived() -> None:
            self._waiting.pop(chunk_arrived, None)
            if (now := time.monotonic()) - self._relayed_at > _RELAY_SECONDS:
                self._relayed_at = now
                for other in self._waiting.values():
                    other.alive()

        self._waiting[chunk_arrived] = link
        try:
            yield chunk_arrived
        finally:
            self._waiting.pop(chunk_arrived, None)


@dataclass(frozen=True)
class Survey:
    """What a server says of itself."""

    window: int | None = None
    # What the user must do for a larger one.
    to_raise: str = ""
    sees_images: bool = True
    ollama: OllamaServer | None = None


async def survey(endpoint: Endpoint, http: httpx2.AsyncClient) -> Survey | None:
    """Asks as Ollama, llama.cpp, vLLM and LM Studio would be asked. None if the server is not up."""
    root, model = endpoint.base_url.removesuffix("/v1"), endpoint.model
    headers = ({"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}) | endpoint.headers

    async def ask(path: str, body: object = None) -> Any:
        method = "POST" if body else "GET"
        reply = await http.request(method, root + path, json=body, headers=headers, timeout=_ASKING_SECONDS)
        # llama.cpp answers so while it loads its model.
        if reply.status_code == 503:
            raise httpx2.ConnectError("not up yet")
        return reply.json()

    try:
        with suppress(*MISSHAPEN), anyio.fail_after(_LOADING_SECONDS):
            if endpoint.api.is_imitated:
                shown = await ask("/api/show", {"model": model})
                wanted = endpoint.settings.context_window
                # A model that Ollama only passes on to its cloud has its full window.
                if not shown.get("remote_host"):
                    ollama = await find_ollama(http, root, headers, model, wanted, shown)
                    fix = f"Raise context_window under [providers.{endpoint.name}], up to the model's own."
                    return Survey(
                        ollama.window, fix, "vision" in shown.get("capabilities", ["vision"]), ollama
                    )
        with suppress(*MISSHAPEN):
            props = await ask("/props")
            if window := int(props["default_generation_settings"]["n_ctx"]):
                fix = "Start llama-server with a larger --ctx-size, or a lower --parallel."
                return Survey(window, fix, props.get("modalities", {}).get("vision", True))
        for path, field, fix in (
            ("/v1/models", "max_model_len", "Start vLLM with a larger --max-model-len."),
            ("/api/v0/models", "loaded_context_length", "Load the model with a larger context length."),
        ):
            with suppress(*MISSHAPEN):
                by_name = {each["id"]: each for each in (await ask(path))["data"]}
                return Survey(int(by_name[model][field]), fix)
    except httpx2.ConnectError:
        return None
    except (httpx2.HTTPError, TimeoutError) as error:
        # To go on without its window would let Ollama drop the task.
        if endpoint.api.needs_survey:
            said = f"{type(error).__name__} at {urlsplit(root).hostname}"
            message = f"Ollama did not describe or load {model} ({said}). Check that it is up and not stuck."
            raise CallFailure(Cause.CONNECTION, message) from None
    return Survey()
