"""What a launch asks for, and the settings that the run gets."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mcp_workflows.domain.access import Access

Reuse = Literal["current", "finished", "verified", "all"]


@dataclass(frozen=True)
class Choices:
    """The settings that a launch named itself. A resume inherits these; the rest follow the config."""

    model: str | None = None
    access: Access | None = None
    web: bool | None = None
    cwd: str | None = None
    concurrency: int | None = None
    budget_tokens: int | Literal["off"] | None = None
    budget_usd: float | Literal["off"] | None = None
    economy: bool | None = None
    # Only flags of `run` set these. They add to the config's.
    allowed_hosts: tuple[str, ...] | None = None
    pass_env: tuple[str, ...] | None = None
    write_paths: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Launch:
    project: Path
    script_path: str | None = None
    script: str | None = None
    name: str | None = None
    language: str | None = None
    args: Any = None
    choices: Choices = field(default_factory=Choices)
    resume: str | None = None
    reuse: Reuse = "current"
    retry_failed: bool = True
    dry_run: bool = False
    # What a dry run's agents answer, as JSON text.
    answers: str | None = None
    save_as: str | None = None
    # The run stops itself after this long.
    timeout_seconds: float | None = None
    # Command-line flags are the user's own, so they may exceed the config's ceilings.
    from_user: bool = False
    # Somebody may answer `ask()`.
    attended: bool = True


@dataclass(frozen=True)
class RunSettings:
    project: str
    directory: str
    model: str
    access: Access
    web: bool
    concurrency: int
    max_agent_calls: int
    budget_tokens: int | None
    budget_usd: float | None
    max_unpriced_tokens: int | None
    reuse: Reuse = "finished"
    retry_failed: bool = True
    dry_run: bool = False
    attended: bool = True
    economy: bool = False
    can_search: bool = True
    timeout_seconds: float | None = None
    # The folder that the run and its resumes share. Its name is the id of the first of them.
    scratch: str | None = None
    # The workspace, and the one that stands for it in keys: that of the first run of the chain.
    workspace: str | None = None
    key_workspace: str | None = None
    # What a dry run's agents answer, as JSON text.
    answers: str | None = None
