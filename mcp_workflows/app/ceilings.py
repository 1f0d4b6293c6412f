"""A run's settings: what the launch chose, within the user's ceilings unless the user chose it."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeVar

from mcp_workflows.config.settings import unless_off
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Choices, Launch, RunSettings
from mcp_workflows.domain.limits import MAX_CONCURRENCY
from mcp_workflows.workspace.allowed_folders import AllowedFolders

Number = TypeVar("Number", int, float)


def inherit(given: Choices, old: Choices) -> Choices:
    return replace(old, **{name: value for name, value in vars(given).items() if value is not None})


def granted(choices: Choices, settings: RunSettings) -> Choices:
    """The choices that the run really got. One that a ceiling lowered is left out.

    Otherwise a resume from the command line would inherit it, and treat it as the user's own choice.
    """
    chosen = {name: getattr(choices, name) for name in ("concurrency", "budget_tokens", "budget_usd")}
    held_back = [name for name, value in chosen.items() if unless_off(value) != getattr(settings, name)]
    return Choices(**{name: value for name, value in vars(choices).items() if name not in held_back})


def settle(
    launch: Launch, choices: Choices, folders: AllowedFolders, directory: Path, model: str
) -> tuple[RunSettings, list[str]]:
    """The settings and the warnings about them. Raises `Refusal`."""
    config = folders.config
    warnings: list[str] = []

    def within(name: str, chosen: Number | Literal["off"] | None, ceiling: Number | None) -> Number | None:
        if chosen is None:
            return ceiling
        value = None if isinstance(chosen, str) else chosen
        if launch.from_user or ceiling is None or (value is not None and value <= ceiling):
            return value
        warnings.append(f"{name} stays at {ceiling:,}, not {chosen}: only the user's config can raise it.")
        return ceiling

    access = choices.access or Access.READ
    if not launch.from_user:
        _check_reach(access, folders, web=bool(choices.web))
    if choices.concurrency is not None and choices.concurrency < 1:
        raise Refusal(f"concurrency must be from 1 to {MAX_CONCURRENCY}, not {choices.concurrency}.")
    concurrency = within("concurrency", choices.concurrency, config.concurrency) or config.concurrency
    if concurrency > MAX_CONCURRENCY:
        raise Refusal(f"concurrency must be from 1 to {MAX_CONCURRENCY}, not {concurrency}.")
    if launch.from_user and choices.budget_tokens is not None:
        config = config.model_copy(update={"budget_tokens": choices.budget_tokens})
    settings = RunSettings(
        project=str(folders.project),
        directory=str(directory),
        model=model,
        access=access,
        web=bool(choices.web),
        concurrency=concurrency,
        max_agent_calls=config.max_agent_calls,
        budget_tokens=within("budget_tokens", choices.budget_tokens, unless_off(config.budget_tokens)),
        budget_usd=within("budget_usd", choices.budget_usd, unless_off(config.budget_usd)),
        max_unpriced_tokens=config.unpriced_token_cap,
        reuse=launch.reuse,
        retry_failed=launch.retry_failed,
        dry_run=launch.dry_run,
        attended=launch.attended,
        economy=bool(choices.economy),
        timeout_seconds=launch.timeout_seconds,
    )
    return settings, warnings


def _check_reach(access: Access, folders: AllowedFolders, *, web: bool) -> None:
    config, file = folders.config, folders.home.config_file
    if not config.max_access.covers(access):
        raise Refusal(
            f"access {access} is above the user's ceiling, {config.max_access}. "
            f'Ask for less, or have the user set max_access = "{access}" in {file}.'
        )
    if web and not config.allow_web:
        raise Refusal(f"The user has turned the web off. They can set allow_web = true in {file}.")
