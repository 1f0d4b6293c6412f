"""What a tool is: a description for the model, checked arguments, and a function that answers in text."""

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from mcp_workflows.domain.access import Denial, Scope
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line

# About 8,000 tokens: most source files fit in one answer.
PAGE_CHARS = 32_000
# The setting to name when it is the agent type that leaves a tool out.
OTHER_TYPE = "an agentType with more tools"

_JSON_TYPES = {str: "string", int: "integer", bool: "boolean", list: "array"}
# Not the default executor: slow searches must not hold up the rest of the server's blocking work.
_THREADS = ThreadPoolExecutor(8, thread_name_prefix="tool")


@dataclass(frozen=True)
class Context:
    """What one agent's tool calls share."""

    scope: Scope
    denied: Callable[[Denial], None]
    # The version of each file that the agent last saw, so that it overwrites no newer one.
    seen: dict[Path, tuple[int, ...]] = field(default_factory=dict)
    # The last fetched page by its URL, so that paging downloads it once.
    pages: dict[str, str] = field(default_factory=dict)
    # Set when nobody waits for the answer any more, as a thread cannot be cancelled.
    abandoned: threading.Event = field(default_factory=threading.Event)

    def shown(self, path: Path) -> str:
        directory = self.scope.directory
        return (path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix()

    def stop_if_abandoned(self) -> None:
        if self.abandoned.is_set():
            raise Refusal("The call was cancelled.")


@dataclass(frozen=True)
class Parameter:
    kind: type
    description: str = ""
    required: bool = False

    def schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = {"type": _JSON_TYPES[self.kind]}
        if self.kind is list:
            schema["items"] = {"type": "string"}
        return schema | ({"description": self.description} if self.description else {})


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Parameter]
    # Takes a `Context` and the arguments as keywords. Raises `Refusal` with what the agent should do.
    run: Callable[..., Awaitable[str]]

    def schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {name: parameter.schema() for name, parameter in self.parameters.items()},
            "required": [name for name, parameter in self.parameters.items() if parameter.required],
        }

    def checked(self, arguments: object) -> dict[str, Any]:
        """The arguments as the function takes them. Models write 5 as "5", and null for unset."""
        usage = ", ".join(name + "?" * (not each.required) for name, each in self.parameters.items())
        usage = f"Call {self.name}({usage})."
        if not isinstance(arguments, dict):
            raise Refusal(f"The arguments must be a JSON object. {usage}")
        given = {name: value for name, value in arguments.items() if value is not None}
        if unknown := [name for name in given if name not in self.parameters]:
            raise Refusal(f"There is no argument {one_line(str(unknown[0]), 60)!r}. {usage}")
        for name, parameter in self.parameters.items():
            if name in given:
                try:
                    given[name] = _adapter(parameter.kind).validate_python(given[name])
                except ValidationError as error:
                    raise Refusal(f"Bad argument {name}: {error.errors()[0]['msg']}. {usage}") from None
            elif parameter.required:
                raise Refusal(f"The argument {name} is missing. {usage}")
        return given


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(list[str] if kind is list else kind)


def off_loop(function: Callable[..., str]) -> Callable[..., Awaitable[str]]:
    """A blocking tool function, run on a thread."""

    async def run(context: Context, **arguments: Any) -> str:
        own = replace(context, abandoned=threading.Event())
        try:
            return await asyncio.wrap_future(_THREADS.submit(function, own, **arguments))
        finally:
            own.abandoned.set()

    return run
