"""A launch that has passed every check: all that a run starts from."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Choices, RunSettings
from mcp_workflows.domain.script import Script
from mcp_workflows.domain.worktree import Worktree
from mcp_workflows.scripts.arguments import check_args, decode_args
from mcp_workflows.scripts.reading import load_script
from mcp_workflows.scripts.saved import Library
from mcp_workflows.store.history import History
from mcp_workflows.workspace.commands.running import CommandResult
from mcp_workflows.workspace.places import Places


@dataclass(frozen=True)
class Plan:
    """A script with its args, settings and history. Whatever could refuse the launch has been checked."""

    script: Script
    args: Any
    settings: RunSettings
    choices: Choices
    places: Places
    library: Library
    history: History | None
    warnings: tuple[str, ...]
    run_id: str
    # The worktrees that the earlier runs of the chain kept.
    worktrees: tuple[Worktree, ...] = ()
    # What a dry run's commands gave.
    dry_results: dict[object, CommandResult | str] = field(default_factory=dict)

    @property
    def config(self) -> Config:
        return self.places.config

    @property
    def directory(self) -> Path:
        return Path(self.settings.directory)

    def in_keys(self, directory: Path) -> str:
        """A folder as keys name it, so that they stay the same in another clone of the workspace."""
        first, workspace = self.settings.key_workspace, self.workspace
        return str(
            Path(first, directory.relative_to(workspace))
            if first and directory.is_relative_to(workspace)
            else directory
        )

    @cached_property
    def workspace(self) -> Path:
        return self.places.root_of(self.directory)


def check_needs(script: Script, access: Access, *, web: bool) -> None:
    """Refuses a script whose meta asks for more than the run has."""
    needed = script.meta.access
    if needed and not access.covers(needed):
        raise Refusal(
            f"{script.name} needs {needed} access (meta.access), but the run has {access}. "
            f'Launch it with access: "{needed}", or --access {needed}.'
        )
    if script.meta.web and not web:
        raise Refusal(f"{script.name} needs the web (meta.web). Launch it with web: true, or --web.")


def check_search(script: Script, settings: RunSettings) -> None:
    if script.meta.search and not settings.can_search:
        raise Refusal(
            f"{script.name} needs a model that can search the web, and {settings.model} cannot. "
            "Use an anthropic:, openai: or google: model, or claude-code or codex."
        )


def nested_script(plan: Plan, reference: Any, given_args: Any) -> tuple[Script, Any]:
    """The script and its args. Raises `Refusal`."""
    match reference:
        case {"scriptPath": str(path)} | {"script_path": str(path)}:
            script = load_script(plan.places.script_path(plan.directory, path, plan.library.folders))
        case str(name) | {"name": str(name)}:
            script = plan.library.find(name)
        case _:
            raise Refusal(
                "workflow() takes the name of a saved workflow, or {scriptPath}, and then its args."
            )
    args = decode_args(given_args)
    check_needs(script, plan.settings.access, web=plan.settings.web)
    check_search(script, plan.settings)
    check_args(script, args)
    return script, args
