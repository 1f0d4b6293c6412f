"""What one model's server takes: a request's settings, and the step back from each that it refuses."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import pairwise
from typing import Any, cast

from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolReturnPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ModelSettings

from mcp_workflows.agents.models.api import Endpoint
from mcp_workflows.agents.models.names import is_makers_model
from mcp_workflows.agents.plain_schemas import plain_schema
from mcp_workflows.agents.requests.model import Request
from mcp_workflows.agents.requests.reasoning import blames_reasoning
from mcp_workflows.domain.backend import Effort
from mcp_workflows.domain.errors import CallFailure
from mcp_workflows.domain.limits import FIRST_EVENT_SECONDS, STALL_SECONDS

# The levels that compatible servers have in common are none, low, medium and high.
_COMMON_EFFORTS: dict[Effort | None, Effort] = {"minimal": "low", "xhigh": "high", "max": "high"}
# What is tried after a level is refused. After the others, no effort is sent.
_NEXT_EFFORT: dict[Effort, Effort] = {"off": "low", "minimal": "low", "max": "xhigh", "xhigh": "high"}
_BLAMES_EFFORT = re.compile("think|reasoning|effort", re.IGNORECASE)
# These blame the conversation, not a setting.
_BLAMES_HISTORY = re.compile(r"messages\.\d|input\[\d|item|passed back", re.IGNORECASE)
_BLAMES_ORDER = "role 'user' after role 'tool'"
# Settings that a request can do without on any API, and the words of a server that does not take them.
_OPTIONAL_SETTINGS = (
    ("thinking_summary", r"summar|include_?thoughts|thinking\S*\.display"),
    ("service_tier", r"service[_ ]?tier|\bflex\b"),
)

# Seconds of silence that are usual while a model reasons, a local server reads a prompt, or flex queues.
LONG_SILENCE = 600.0
FLEX_SILENCE = 960.0


@dataclass(frozen=True)
class Wording:
    """A request as it is sent."""

    messages: Sequence[ModelMessage]
    settings: ModelSettings
    parameters: ModelRequestParameters
    effort: Effort | None
    replies_after_tools: bool

    @property
    def flex(self) -> bool:
        return self.settings.get("service_tier") == "flex"


class Dialect:
    """Words the requests for one model. A refusal costs nothing, and the run remembers it."""

    def __init__(self, endpoint: Endpoint, profile: ModelProfile, stall_seconds: float | None) -> None:
        self._endpoint = endpoint
        self._profile = profile
        self._stall_seconds = stall_seconds
        self._local = endpoint.api.is_local(endpoint)
        self._searches = endpoint.can_search and WebSearchTool in profile.get("supported_native_tools", ())
        self._must_not_think = endpoint.api.must_not_think(profile)
        self._knows_effort = bool(profile.get("supports_thinking") or profile.get("thinking_always_enabled"))
        self._imitates_openai = endpoint.api.is_imitated and not endpoint.is_official
        self._refused: set[str] = set()
        self._replies_after_tools = False

    def wording(self, request: Request, *, flex: bool) -> Wording:
        effort, tools = self._effort(request.effort), list(request.tools)
        if self._local:
            tools = [replace(t, parameters_json_schema=plain_schema(t.parameters_json_schema)) for t in tools]
        parameters = ModelRequestParameters(
            function_tools=tools,
            native_tools=[WebSearchTool()] if request.web_search and self._searches else [],
            instruction_parts=[InstructionPart(request.system)],
        )
        messages = request.messages
        if self._replies_after_tools:
            messages = list(_with_replies_after_tools(messages))
        return Wording(
            messages, self._settings(request, effort, flex), parameters, effort, self._replies_after_tools
        )

    def note_on_effort(self, asked: Effort | None) -> str | None:
        if asked and (self._must_not_think or self._effort(asked) is None):
            return f"{self._endpoint.spec} takes no effort, so none is sent."
        if asked in self._refused:
            return f"{self._endpoint.spec} refuses the effort {asked}, so {self._effort(asked)} is sent."
        return None

    def step_back(self, sent: Wording, refusal: CallFailure) -> bool:
        """Whether the next wording differs from `sent` in what the server's words blame."""
        said = refusal.message.replace(self._endpoint.spec, "").replace(self._endpoint.model, "")
        for setting, blames in (*self._endpoint.api.optional_settings, *_OPTIONAL_SETTINGS):
            if setting in sent.settings and re.search(blames, said, re.IGNORECASE):
                self._refused.add(setting)
                return True
        if _BLAMES_ORDER in said and not sent.replies_after_tools:
            self._replies_after_tools = True
            return True
        blames_effort = _BLAMES_EFFORT.search(said) and not (
            _BLAMES_HISTORY.search(said) or blames_reasoning(refusal)
        )
        if sent.effort and blames_effort and not self._must_not_think:
            self._refused.add(sent.effort)
            return True
        return False

    def patience(self, sent: Wording) -> tuple[float, float]:
        """The seconds of silence that are allowed before the first chunk, and between two."""
        if own := self._endpoint.settings.stall_seconds:
            return own, own
        if self._stall_seconds:
            first = between = self._stall_seconds
        elif self._local:
            first = between = LONG_SILENCE
        elif self._endpoint.api.pings:
            first, between = FIRST_EVENT_SECONDS, STALL_SECONDS
        elif self._knows_effort or not is_makers_model(self._endpoint.model):
            # Summaries of thoughts are rare where they exist, and a proxy may hold back the first event.
            first = between = LONG_SILENCE
        else:
            first, between = FIRST_EVENT_SECONDS, STALL_SECONDS
        return (max(first, FLEX_SILENCE), max(between, FLEX_SILENCE)) if sent.flex else (first, between)

    def _effort(self, asked: Effort | None) -> Effort | None:
        if self._must_not_think:
            return "off"
        if not self._knows_effort:
            asked = _COMMON_EFFORTS.get(asked, asked) if self._imitates_openai else None
        while asked in self._refused:
            asked = _NEXT_EFFORT.get(asked) if asked else None
        return asked

    def _settings(self, request: Request, effort: Effort | None, flex: bool) -> ModelSettings:
        endpoint = self._endpoint
        # A request without tools is a compaction's, which nothing will share.
        settings: dict[str, Any] = {"cache": bool(request.tools) or request.opening}
        extra: dict[str, object] = {}
        if effort and self._knows_effort:
            settings["thinking"] = False if effort == "off" else effort
        elif effort:
            extra["reasoning_effort"] = "none" if effort == "off" else effort
        if endpoint.settings.max_output_tokens:
            settings["max_tokens"] = endpoint.settings.max_output_tokens
        if flex and endpoint.api.has_flex:
            settings["service_tier"] = "flex"
        # Summaries of thoughts keep a long silence from looking like a stall.
        if self._knows_effort and endpoint.api.summarizes_thoughts:
            settings["thinking_summary"] = True
        settings |= endpoint.api.settings(endpoint, _cache_key(request))
        # Servers of small models enforce a schema with a grammar, which such models need.
        if request.json_only is not None and self._imitates_openai:
            schema = plain_schema(request.json_only) if self._local else request.json_only
            answer = {"name": "answer", "schema": schema}
            extra["response_format"] = {"type": "json_schema", "json_schema": answer}
            settings["tool_choice"] = "none"
        if extra:
            settings["extra_body"] = extra
        return cast(
            ModelSettings, {key: value for key, value in settings.items() if key not in self._refused}
        )


def _cache_key(request: Request) -> str:
    start = "\n".join([*(tool.name for tool in request.tools), request.system])
    return sha256(start.encode()).hexdigest()[:32]


def _with_replies_after_tools(messages: Sequence[ModelMessage]) -> Iterator[ModelMessage]:
    """Mistral's models refuse a prompt that directly follows a tool's result."""
    yield messages[0]
    for before, message in pairwise(messages):
        if isinstance(message, ModelRequest) and any(
            isinstance(part, ToolReturnPart) for part in before.parts
        ):
            yield ModelResponse([TextPart("Done.")])
        yield message
