"""What a tool is: a description for the model, checked arguments, and an effect, and a function."""

import functools
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import RunVar
from pydantic import TypeAdapter, ValidationError

from mcp_workflows.agents.tools.seen import SeenFiles
from mcp_workflows.domain.access import Denial, Scope
from mcp_workflows.domain.backend import ToolEffect, ToolKind
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import one_line
from mcp_workflows.workspace.access.secrets import Secrets, secrets_of

# About 8,000 tokens: most source files fit in one answer.
PAGE_CHARS = 32_000
# The setting to name when it is the agent type that leaves a tool out.
OTHER_TYPE = "an agentType with more tools"

_JSON_TYPES = {str: "string", int: "integer", bool: "boolean", list: "array"}

Result = TypeVar("Result")


@dataclass(frozen=True)
class Image:
    """A PNG or a JPEG, small enough for every provider."""

    media_type: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class ToolAnswer:
    """What the agent gets back. The text stands alone, and mentions each image."""

    text: str
    images: tuple[Image, ...] = ()
    failed: bool = False
    # The file that `read` has shown, where it really is.
    file: Path | None = None

    def without_images(self) -> "ToolAnswer":
        """For a model without vision, which must not guess at what it cannot see."""
        if not self.images:
            return self
        note = "[Your model cannot see images, so you got none. Say so if your task depends on them.]"
        return replace(self, text=f"{self.text}\n{note}", images=())


async def _unrecorded(effect: ToolEffect) -> None:
    pass


@dataclass(frozen=True)
class Context:
    """What one agent's tool calls share."""

    scope: Scope
    denied: Callable[[Denial], None]
    # For a tool that finds out, while or after it runs, that it did more than `Tool.effect` says.
    had_effect: Callable[[ToolEffect], Awaitable[None]] = _unrecorded
    warn: Callable[[str], None] = lambda _: None
    doubt: Callable[[str], None] = lambda _: None
    seen: SeenFiles = field(default_factory=SeenFiles)
    # The last fetched page by its URL, so that paging downloads it once.
    pages: dict[str, str] = field(default_factory=dict)
    # Set when nobody waits for the answer any more, as a thread cannot be cancelled.
    abandoned: threading.Event = field(default_factory=threading.Event)

    @property
    def secrets(self) -> Secrets:
        """The run's secrets. Finding them may block."""
        return secrets_of(self.scope).find()

    def shown(self, path: Path) -> str:
        directory = self.scope.directory
        return (path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix()

    @contextmanager
    def for_one_call(self) -> Iterator["Context"]:
        """A copy that is abandoned when the block ends."""
        own = replace(self, abandoned=threading.Event())
        try:
            yield own
        finally:
            own.abandoned.set()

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
    """Anything that an agent can call. A `Toolbox` treats all alike, going only by these fields."""

    name: str
    description: str
    parameters: dict[str, Parameter]
    # Takes a `Context` and the arguments as keywords. Raises `Refusal` with what the agent should do.
    run: Callable[..., Awaitable[str | ToolAnswer]]
    effect: ToolEffect = "outside"
    # What an agent type must allow for this tool. None for one that was chosen for the agent already.
    kind: ToolKind | None = None
    # Called like `run`, before the effect is recorded. It changes nothing, and raises what `run` would.
    # It may return the effect of this one call.
    check: Callable[..., Awaitable[ToolEffect | None]] | None = None
    # It ends by itself in time, and then still has something to say.
    has_deadline: bool = False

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


class Threads:
    """A share of the worker threads, so that one kind of slow work cannot hold up another."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._limiter = RunVar[anyio.CapacityLimiter](f"threads-{id(self)}")

    @property
    def limiter(self) -> anyio.CapacityLimiter:
        if (limiter := self._limiter.get(None)) is None:
            self._limiter.set(limiter := anyio.CapacityLimiter(self._count))
        return limiter

    async def run(self, function: Callable[[], Result]) -> Result:
        """When cancelled, it returns at once and leaves the thread to finish."""
        return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=self.limiter)


QUICK_THREADS = Threads(8)
# For work that keeps Python busy. More of it at once only slows the event loop down.
SLOW_THREADS = Threads(2)


def off_loop(
    function: Callable[..., Result], threads: Threads = QUICK_THREADS
) -> Callable[..., Awaitable[Result]]:
    """A blocking tool function, run on a thread."""

    async def run(context: Context, /, **arguments: Any) -> Result:
        with context.for_one_call() as own:
            return await threads.run(functools.partial(function, own, **arguments))

    return run
