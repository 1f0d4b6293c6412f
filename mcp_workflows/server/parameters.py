"""The tools' arguments, checked. The SDK's low-level server checks none."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_snake

from mcp_workflows.config.settings import Dollars, Tokens
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Reuse
from mcp_workflows.domain.options import near_miss
from mcp_workflows.domain.steering import Action
from mcp_workflows.domain.text import one_line
from mcp_workflows.reports.views import View

_IGNORED = ("title", "description")
# What models and clients put in a parameter that they do not mean. An answer may be either.
UNSET = ("", "null")


def _as_json_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


class Parameters(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @classmethod
    def read(cls, tool: str, arguments: dict[str, Any]) -> Self:
        given = {}
        for key, value in arguments.items():
            name = to_snake(key)
            if value is None or (value in UNSET and name != "answer") or name in _IGNORED:
                continue
            if name not in cls.model_fields:
                names = [known for known, field in cls.model_fields.items() if not field.exclude]
                meant = near_miss(name, names)
                fix = f"Did you mean {meant}?" if meant else f"It takes {', '.join(names)}."
                raise Refusal(f"{tool} has no parameter {one_line(key, 60)!r}. {fix}")
            given[name] = value
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = error.errors()
            name = str(problems[0]["loc"][0])
            wanted = " or ".join(problem["msg"] for problem in problems if problem["loc"][0] == name)
            got = f"; got {one_line(repr(given[name]), 60)}" if name in given else ""
            raise Refusal(
                f"Bad parameter {name} of {tool}: {wanted.removeprefix('Value error, ')}{got}."
            ) from None


class WorkflowParameters(Parameters):
    script: str | None = None
    script_path: str | None = None
    name: str | None = None
    language: str | None = None
    args: Any = None
    wait: bool | None = None
    background: bool | None = None
    resume_from_run_id: str | None = None
    reuse: Reuse = "current"
    retry_failed: bool = True
    budget_tokens: Tokens | None = None
    budget_usd: Dollars | None = None
    concurrency: int | None = None
    economy: bool | None = None
    access: Access | None = None
    web: bool | None = None
    cwd: str | None = None
    dry_run: bool = False
    answers: Annotated[str | None, BeforeValidator(_as_json_text)] = None
    detach: bool = False
    save_as: str | None = None

    @property
    def waits(self) -> bool:
        if self.wait is not None:
            return self.wait
        return self.dry_run if self.background is None else not self.background


class LiveQuery(BaseModel):
    """What the live view asks for. No model is told of it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    # The `cursor` of the last answer, to leave out the calls that have not changed since.
    since: float = 0
    # The arguments of the launch, while the view has not been told the run's id.
    launch: dict[str, Any] | None = None
    # The name that the view gave itself, the seconds since it loaded, and whether its launch was cancelled.
    view: str = ""
    age: float = 0
    cancelled: bool = False
    # The first line of the log to send.
    log: Annotated[int, Field(ge=0)] | None = None
    # How many changes to list, and the words that each must hold.
    changes: Annotated[int, Field(ge=0)] = 30
    search: str = ""
    # The changes that are open, each with the version of its diff that the view has.
    opened: dict[str, str] = {}


class StatusParameters(Parameters):
    run_id: str | None = None
    wait_seconds: Annotated[float, Field(ge=0)] = 0
    view: Literal["summary", "guide"] | View | None = None
    agent: int | None = None
    offset: Annotated[int, Field(ge=0)] = 0
    live: Annotated[LiveQuery | None, Field(exclude=True)] = None


class StopParameters(Parameters):
    run_id: str
    action: Action | None = None
    agent: int | None = None
    answer: str | None = None
    message: str | None = None
