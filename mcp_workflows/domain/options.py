"""The options of `agent()` and the other calls, read once for both languages."""

import difflib
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Annotated, Any, Literal, Self, TypeVar, final

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import Effort, Tier
from mcp_workflows.domain.checks import Gate
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.foreign_options import reading_of
from mcp_workflows.domain.limits import MAX_ITEMS, MAX_OPTIONS, NAME_CHARS
from mcp_workflows.domain.schemas import check_schema, sketch_objection
from mcp_workflows.domain.text import one_line

Milliseconds = Annotated[float, Field(gt=0)]
Name = Annotated[str, AfterValidator(lambda text: text[:NAME_CHARS])]
Text = Annotated[str, Field(pattern=r"\S")]


def _as_object_schema(schema: Any) -> Any:
    return ({} if schema else {"not": {}}) if isinstance(schema, bool) else schema


def _as_tier(value: Any) -> Any:
    sizes = {"small": "fast", "medium": "standard", "big": "deep", "large": "deep"}
    return sizes.get(value, value) if isinstance(value, str) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def worktree_name(value: Any) -> Any:
    """A worktree's value stands for its name."""
    return value["name"] if isinstance(value, dict) and "name" in value else value


WorktreeName = Annotated[Name, BeforeValidator(worktree_name)]
BaseName = Annotated[Text, BeforeValidator(worktree_name)]


class Options(BaseModel):
    """Tell the kinds apart with `type(options) is`: pydantic makes an `isinstance` that fails slow."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)


@final
class GateOptions(Options):
    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, populate_by_name=True)

    check: Annotated[tuple[Text, ...], Field(min_length=1), BeforeValidator(_as_list)]
    baseline: bool = False
    fixes: Annotated[tuple[Text, ...], BeforeValidator(_as_list)] = ()
    protect: Annotated[tuple[Text, ...], BeforeValidator(_as_list)] = ()
    may_drop_tests: bool = False
    reduces: Annotated[tuple[Text, ...], BeforeValidator(_as_list)] = ()
    # True, or further commands whose scripts are protected too.
    protect_checks: Annotated[bool | tuple[Text, ...], BeforeValidator(_as_list)] = False

    @property
    def protected_commands(self) -> tuple[str, ...]:
        given = self.protect_checks
        return (*self.check, *(given if isinstance(given, tuple) else ())) if given else ()

    @model_validator(mode="after")
    def _check_globs(self) -> Self:
        if negated := [glob for glob in self.protect if glob.startswith("!")]:
            raise Refusal(f"protect takes no exception such as {negated[0]!r}. List only what is protected.")
        return self


def _as_gate(value: Any) -> Any:
    """A string stays a string, as the keys of stored calls were made from that."""
    if isinstance(value, list):
        value = {"check": value}
    if not isinstance(value, dict):
        return value
    try:
        return GateOptions.model_validate({key: each for key, each in value.items() if each is not None})
    except ValidationError as error:
        first = error.errors()[-1]
        keys = ", ".join(map(to_camel, GateOptions.model_fields))
        raise Refusal(f"Bad key {first['loc'][0]} of a gate: {first['msg']}. A gate has {keys}.") from None


GateOption = Annotated[Text | GateOptions, BeforeValidator(_as_gate)]


def gate_of(option: str | GateOptions | None, access: Access) -> Gate | None:
    if isinstance(option, GateOptions):
        return Gate(
            option.check,
            access,
            option.baseline,
            option.fixes,
            option.protect,
            option.may_drop_tests,
            option.reduces,
            option.protected_commands,
        )
    return Gate((option,), access) if option else None


class _AgentFields(Options):
    label: Name | None = None
    phase: str | None = None
    # pydantic keeps the name `schema` for itself.
    output_schema: Annotated[dict[str, Any] | None, BeforeValidator(_as_object_schema)] = Field(
        None, alias="schema"
    )
    tier: Annotated[Tier | None, BeforeValidator(_as_tier)] = None
    model: str | None = None
    provider: str | None = None
    effort: Effort | None = None
    agent_type: str | None = None
    access: Access | None = None
    working_dir: str | None = None
    instructions_from: str | None = None
    isolation: Literal["worktree"] | None = None
    gate: GateOption | Literal[""] | None = None
    resume: Name | None = None
    operator: Name | None = None
    fork: Name | None = None
    inputs: Annotated[tuple[Name, ...], Field(max_length=MAX_ITEMS), BeforeValidator(_as_list)] = ()
    stall_ms: Milliseconds | None = None
    timeout_ms: Milliseconds | None = None
    acceptance: Any = None
    worktree: WorktreeName | None = None
    gate_access: Access | None = None
    max_turns: Annotated[int, Field(ge=1)] | None = None
    mcp_servers: Annotated[tuple[Name, ...], BeforeValidator(_as_list)] = ()
    read_only: bool = False


@final
class AgentOptions(_AgentFields):
    own_worktree: bool = False

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.tier and (self.model or self.provider):
            raise Refusal("agent() takes tier, or model and provider, but not both. Drop one.")
        if (self.resume, self.operator, self.fork).count(None) < 2:
            raise Refusal("agent() takes only one of resume, operator and fork.")
        if self.isolation and self.worktree is not None:
            raise Refusal("agent() takes isolation, for a new worktree, or worktree, but not both. Drop one.")
        if self.gate_access and not self.gate:
            raise Refusal("agent() has gateAccess but no gate. Add the gate, or drop gateAccess.")
        if self.output_schema is not None:
            check_schema(self.output_schema)
        return self


@final
class ShellOptions(Options):
    cwd: str | None = None
    timeout_ms: Milliseconds | None = None
    label: str | None = None
    phase: str | None = None
    worktree: WorktreeName | None = None
    allow_truncated: bool = False
    stdin: str | None = None
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], str] | None = None


@final
class CheckOptions(Options):
    cwd: str | None = None
    timeout_ms: Milliseconds | None = None
    label: str | None = None
    phase: str | None = None
    worktree: WorktreeName | None = None
    # For a measurement: the check runs afresh, with no other check beside it.
    alone: bool = False


@final
class GitOptions(Options):
    allow_truncated: bool = False
    cwd: str | None = None
    label: str | None = None
    phase: str | None = None
    worktree: WorktreeName | None = None


@final
class ReadOptions(Options):
    rows: bool = False
    label: str | None = None
    phase: str | None = None


@final
class WorktreeOptions(Options):
    base: BaseName | Annotated[tuple[BaseName, ...], Field(min_length=1)] | None = None
    setup: Text | None = None
    # The worktree stands for the branch that changes with this `into` land on. True is the branch of changes
    # that name none.
    into: Literal[True] | Text | None = None
    # Why its work must not be merged.
    reject: Text | None = None
    discard: bool = False
    label: str | None = None
    phase: str | None = None

    @property
    def bases(self) -> tuple[str, ...]:
        return (self.base,) if isinstance(self.base, str) else tuple(dict.fromkeys(self.base or ()))

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.into and (self.reject or self.discard or len(self.bases) > 1):
            raise Refusal("With into, worktree() takes only one base and a setup.")
        if self.reject and self.discard:
            raise Refusal(
                "worktree() takes reject, which keeps the work, or discard, but not both. Drop one."
            )
        return self


@final
class MergeOptions(Options):
    into: Text | None = None
    gate: GateOption | None = None
    # True, or the options of the agents that resolve conflicts.
    resolve: bool | dict[str, Any] = False
    history: Literal["merge", "linear"] = "merge"
    onto: Text | None = None
    label: str | None = None
    phase: str | None = None


@final
class ChangeOptions(_AgentFields):
    name: Text | None = None
    into: Text | None = None
    item_gate: GateOption | None = None
    after: Annotated[tuple[BaseName, ...], Field(max_length=MAX_ITEMS), BeforeValidator(_as_list)] = ()
    base: BaseName | None = None
    onto: Text | None = None
    setup: Text | None = None
    # False, or the options of the agent that reviews.
    review: bool | dict[str, Any] = True
    rounds: Annotated[int, Field(ge=1, le=100)] = 3
    # Text for the writer and the reviewer. Unlike the task, it is no part of the change's identity.
    context: str = ""
    # False stops before the landing. The same change, asked for again, then lands that work.
    land: bool = True

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if unfit := self.model_fields_set & {"resume", "operator", "fork", "worktree"}:
            raise Refusal(f"A change has a worktree and a conversation of its own. Leave {min(unfit)} out.")
        if self.output_schema is not None:
            check_schema(self.output_schema)
        return self

    def for_writer(self, *, is_first: bool) -> dict[str, Any]:
        """The options of `agent()` among the change's. A writer that goes on has already had its inputs."""
        names = self.model_fields_set & _AgentFields.model_fields.keys() - {
            "output_schema",
            "isolation",
            "gate",
        }
        options = {name: getattr(self, name) for name in names if is_first or name != "inputs"}
        gate = self.item_gate or self.gate
        # The queue gates many changes at once, so it cannot tell which of them touched a protected file.
        if (
            self.item_gate
            and isinstance(self.gate, GateOptions)
            and (self.gate.protect or self.gate.protect_checks)
        ):
            own = (
                self.item_gate
                if isinstance(self.item_gate, GateOptions)
                else GateOptions(check=(self.item_gate,))
            )
            protect = tuple(dict.fromkeys((*own.protect, *self.gate.protect)))
            commands = (*own.protected_commands, *self.gate.protected_commands)
            gate = own.model_copy(update={"protect": protect, "protect_checks": commands or False})
        return {**options, "gate": gate}


@final
class AskOptions(Options):
    choices: tuple[str, ...] = ()
    default: str | None = None
    label: str | None = None
    phase: str | None = None

    @model_validator(mode="after")
    def _check_default(self) -> Self:
        if self.choices and self.default not in (None, *self.choices):
            raise Refusal("The default of ask() is not among its choices. Make it one of them.")
        return self


OPTIONS: dict[str, Any] = {
    "agent": AgentOptions,
    "shell": ShellOptions,
    "check": CheckOptions,
    "ask": AskOptions,
    "git": GitOptions,
    "read": ReadOptions,
    "worktree": WorktreeOptions,
    "merge": MergeOptions,
    "change": ChangeOptions,
}
_UNCLEAR = (
    "{}() has no option {!r}, and will not run without the limit that it may mean. "
    "An agent takes access, isolation, workingDir, or an agentType with a list of tools."
)
OptionsT = TypeVar("OptionsT", bound=Options)


def _refuse(message: str) -> None:
    raise Refusal(message)


def read_options(
    kind: type[OptionsT], function: str, given: Any, object_to: Callable[[str], None] = _refuse
) -> tuple[OptionsT, list[str]]:
    """The options and the warnings about them. Raises `Refusal`.

    `object_to` is told of what is not understood, but leaves the options readable.
    """
    if not isinstance(given, dict | None):
        raise Refusal(f"The options of {function}() must be an object, not {one_line(repr(given), 60)}.")
    if given and len(given) > MAX_OPTIONS:
        raise Refusal(
            f"The options of {function}() have {len(given):,} keys. Put data in the prompt instead."
        )
    known: dict[str, Any] = {}
    warnings = []
    for key, value in (given or {}).items():
        name = option_name(kind, key[:NAME_CHARS])
        is_foreign = name is None or (name == "worktree" and isinstance(value, bool))
        reading = reading_of(key, value) if is_foreign and value is not None else None
        if name and not is_foreign:
            known |= {} if value is None else {name: value}
        elif reading in kind.model_fields:
            known[str(reading)] = True
        elif not name and (meant := near_miss(key[:NAME_CHARS], _names(kind))) and reading != "nothing":
            object_to(f"{function}() has no option {one_line(key, 60)!r}. Did you mean {meant!r}?")
        elif name and reading != "nothing":
            object_to(f"The option worktree of {function}() takes the name of a worktree, not true.")
        elif reading not in (None, "nothing"):
            object_to(_UNCLEAR.format(function, one_line(key, 60)))
        elif reading is None and value is not None:
            warnings.append(f"{function}() has no option {one_line(key, 60)!r}; it was ignored.")
    if "acceptance" in known:
        warnings.append("The option acceptance is not checked and never decides ok. Use gate or schema.")
    try:
        options = kind.model_validate(known)
    except ValidationError as error:
        first = error.errors()[0]
        name, got = to_camel(str(first["loc"][0])), one_line(repr(first["input"]), 60)
        raise Refusal(f"Bad option {name} of {function}(): {first['msg']}; got {got}.") from None
    schema = options.output_schema if isinstance(options, _AgentFields) else None
    if schema and (objection := sketch_objection(schema)):
        object_to(objection)
    return options, warnings


@lru_cache(maxsize=1024)
def option_name(kind: type[Options], key: str) -> str | None:
    """The option that `key` spells, or None for an unknown key."""
    names = (field.alias or name for name, field in kind.model_fields.items())
    return next((name for name in names if key in (name, to_camel(name))), None)


def _names(kind: type[Options]) -> list[str]:
    return [to_camel(field.alias or name) for name, field in kind.model_fields.items()]


def near_miss(word: str, candidates: Iterable[str]) -> str | None:
    def plain(text: str) -> str:
        return text.lower().replace("_", "").replace("-", "")

    by_plain = {plain(candidate): candidate for candidate in candidates}
    # A swap of two letters scores low in a short word, but keeps its letters.
    swapped = [text for text in by_plain if sorted(text) == sorted(plain(word))]
    matches = swapped or difflib.get_close_matches(plain(word), by_plain, n=1, cutoff=0.8)
    return by_plain[matches[0]] if matches else None
