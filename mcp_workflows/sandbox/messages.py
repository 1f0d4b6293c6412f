"""What the host and the sandbox say to each other. The host trusts none of it unchecked.

The two take turns: the host sends one line, and the sandbox runs its scripts until they are idle
and replies with one line. One sandbox holds all the scripts of a run; script 0 is the top one.
Lines count from 1 in the script's own source, and so do columns.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from mcp_workflows.domain.usage import NO_USAGE, Usage
from sandbox_worker.functions import FUNCTIONS, NESTING


@dataclass(frozen=True)
class ScriptLimits:
    """What a script is told of its run through `budget` and `usage()`."""

    concurrency: int
    max_agent_calls: int
    budget_tokens: int | None
    access: str = "read"
    dry_run: bool = False
    # The answers of the run's agents are made up.
    placeholders: bool = False


@dataclass(slots=True)
class Answer:
    """Settles one request. With `error`, the script gets an error named `error_name` thrown."""

    request: int
    value: Any = None
    error: str | None = None
    error_name: str = "Error"
    # Added to `usage()` and `budget.spent()` just before the script sees the answer.
    usage: Usage = NO_USAGE


@dataclass
class Requested:
    """A call of `agent(subject, options)`, its like, or `workflow(subject, args)`."""

    type: Literal["request"]
    script: int
    # Unique in the sandbox.
    id: int
    function: Annotated[str, Field(pattern=f"^({'|'.join([*FUNCTIONS, NESTING])})$")]
    subject: Any
    options: Any
    line: int | None
    is_voter: bool = False


@dataclass
class Said:
    type: Literal["log", "phase", "warning", "doubt"]
    script: int
    text: str


@dataclass
class Threw:
    """`caught`: `pipeline` or `parallel` turned a throw into null. `failed`: it ended the script."""

    type: Literal["caught", "failed"]
    script: int
    # With the error's name, as in `TypeError: x is not a function`.
    message: str
    line: int | None
    column: int | None
    # Set if the error is the one that the host threw for this request.
    request: int | None = None


@dataclass
class Returned:
    type: Literal["returned"]
    script: int
    # JSON text.
    result: str


Happening = Annotated[Requested | Said | Threw | Returned, Field(discriminator="type")]

# All that the scripts did, in order, between one answer and being idle again.
Step = list[Happening]
