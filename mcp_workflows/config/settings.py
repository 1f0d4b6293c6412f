"""The keys of config.toml."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from mcp_workflows.domain.access import Access, Ceilings
from mcp_workflows.domain.backend import Effort, Tier
from mcp_workflows.domain.limits import MAX_AGENT_CALLS, MAX_CONCURRENCY

# Each name has a file in agents/models.
ApiName = Literal[
    "anthropic", "openai", "openai-chat", "google", "ollama", "openrouter", "bedrock", "vertex", "azure"
]
Off = Literal["off"]
Number = TypeVar("Number", int, float)

_DEFAULT_UNPRICED_TOKENS = 5_000_000


def read_tokens(value: Any) -> int | Off:
    text = str(value).strip().lower()
    if text == "off":
        return "off"
    # A fraction needs a suffix: 200.000 is how much of the world writes 200,000.
    if match := re.fullmatch(r"(\d{1,3}(?:[,_]\d{3}){1,5}|\d{1,18}(?:\.0|\.\d+(?= ?[km]))?) ?([km]?)", text):
        tokens = round(float(re.sub("[,_]", "", match[1])) * {"": 1, "k": 1e3, "m": 1e6}[match[2]])
        if tokens > 0:
            return tokens
    raise ValueError('write a number of tokens above 0, such as 200000, "500k" or "1.5m", or "off"')


def read_dollars(value: Any) -> float | Off:
    text = str(value).strip().lower().removeprefix("$")
    if text == "off":
        return "off"
    if re.fullmatch(r"\d*\.?\d+(e-\d+)?", text) and float(text) > 0:
        return float(text)
    raise ValueError('write an amount in USD above 0, such as 10 or 2.50, or "off"')


def unless_off(limit: Number | Off | None) -> Number | None:
    return None if isinstance(limit, str) else limit


def _absolute(path: Path) -> Path:
    with suppress(RuntimeError):
        path = path.expanduser()
    if not path.is_absolute():
        raise ValueError("write an absolute path, or one that starts with ~")
    return path.resolve()


def _as_choice(value: Any) -> Any:
    return {"model": value} if isinstance(value, str) else value


Tokens = Annotated[int | Off, BeforeValidator(read_tokens)]
Dollars = Annotated[float | Off, BeforeValidator(read_dollars)]
Folder = Annotated[Path, AfterValidator(_absolute)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Name = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class ModelChoice(Section):
    """What a tier or an alias stands for."""

    model: str | None = None
    effort: Effort | None = None


class TierChoice(ModelChoice):
    # With None, the tier uses the `fallback` at the top of the config.
    fallback: tuple[Name, ...] | None = None


class Provider(Section):
    """`[providers.NAME]`, used as `NAME:model`, or with `command` as `acp:NAME`."""

    # Defaults to NAME if that is an API's own name, else to openai-chat.
    api: ApiName | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    api_key: str | None = Field(None, repr=False)
    context_window: Count | None = None
    max_output_tokens: Count | None = None
    # A value may name variables, as in "Bearer ${TOKEN}".
    headers: dict[str, str] | None = Field(default=None, repr=False)
    stall_seconds: Seconds | None = None
    service_tier: Literal["default", "flex"] | None = None
    # Lets OpenAI keep the requests that go to its Responses API.
    store: bool | None = None
    # Of Bedrock and Vertex.
    region: Name | None = None
    project: Name | None = None
    # The program of a coding agent, with its arguments.
    command: tuple[str, ...] | None = None


class Price(Section):
    """USD per million tokens."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class Temporal(Section):
    """Runs agents on `mcp-workflows worker` processes."""

    address: Name
    # A git URL or an absolute path. Where runs are launched, also the name of one of the project's remotes.
    git_remote: Name
    namespace: Name = "default"
    task_queue: Name = "mcp-workflows"
    # Unless set, on if there is an API key or a certificate.
    tls: bool | None = None
    tls_ca_file: Folder | None = None
    tls_cert_file: Folder | None = None
    tls_key_file: Folder | None = None
    api_key_env: Name | None = None
    # A worker, or a run's owner, that is silent for this long counts as dead.
    silence_seconds: Annotated[Seconds, Field(ge=3, le=3600)] = 30


class McpServer(Section):
    """`[mcp_servers.NAME]`: a program to start, or a `url`."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field({}, repr=False)
    url: str | None = None
    headers: dict[str, str] = Field({}, repr=False)
    always: bool = False
    read_tools: tuple[str, ...] = ()


class Config(Section):
    model: str | None = None
    fallback: tuple[Name, ...] = ()
    tiers: dict[Tier, Annotated[TierChoice, BeforeValidator(_as_choice)]] = {}
    aliases: dict[str, Annotated[ModelChoice, BeforeValidator(_as_choice)]] = {}
    allowed_models: tuple[str, ...] = ()
    providers: dict[str, Provider] = {}
    # By model spec.
    prices: dict[str, Price] = {}
    temporal: Temporal | None = None
    mcp_servers: dict[str, McpServer] = {}

    max_access: Access = Access.WRITE
    allow_web: bool = True
    workspaces: tuple[Folder, ...] = ()
    read_paths: tuple[Folder, ...] = ()
    extra_dirs: tuple[Folder, ...] = ()
    allowed_hosts: tuple[Name, ...] = ()
    pass_env: tuple[Name, ...] = ()
    write_paths: tuple[Folder, ...] = ()
    allow_loopback: bool = False
    allow_unconfined_scripts: bool = False

    concurrency: Annotated[Count, Field(le=MAX_CONCURRENCY)] = 16
    max_agent_calls: Annotated[Count, Field(le=MAX_AGENT_CALLS)] = 1000
    budget_tokens: Tokens | None = None
    budget_usd: Dollars = 25.0
    max_unpriced_tokens: Tokens | None = None
    max_turns: Count = 200
    # Unless this is set, as many checks run at once as the machine has cores.
    max_checks: Count | None = None
    max_live_runs: Count = 8
    max_wait_seconds: Seconds = 45
    script_memory_mb: Count = 256
    script_compute_seconds: Seconds = 10
    command_timeout_seconds: Seconds = 600
    command_memory_mb: Count | None = None
    command_processes: Count = Ceilings.processes
    command_scratch_mb: Count | None = None
    sampling_timeout_seconds: Seconds = 300
    throttle_timeout_seconds: Seconds = 600
    stall_seconds: Seconds | None = None

    @property
    def ceilings(self) -> Ceilings:
        return Ceilings(self.command_memory_mb, self.command_processes, self.command_scratch_mb)

    @property
    def unpriced_token_cap(self) -> int | None:
        """Stands in for `budget_usd` where a price is unknown. It makes room for `budget_tokens`."""
        if self.max_unpriced_tokens is not None:
            return unless_off(self.max_unpriced_tokens)
        if self.budget_tokens == "off":
            return None
        return max(_DEFAULT_UNPRICED_TOKENS, self.budget_tokens or 0)


SECTIONS: dict[str, type[Section]] = {
    "tiers": TierChoice,
    "aliases": ModelChoice,
    "providers": Provider,
    "prices": Price,
    "temporal": Temporal,
    "mcp_servers": McpServer,
}
