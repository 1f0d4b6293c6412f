"""A launch that has passed every check: all that a run starts from."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Access, Scope
from mcp_workflows.domain.change import Landing
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.events import BaseChosen
from mcp_workflows.domain.launch import Choices, RunSettings
from mcp_workflows.domain.mcp import Mentions
from mcp_workflows.domain.script import Script
from mcp_workflows.domain.usage import NO_USAGE, Usage
from mcp_workflows.engine.earlier_worktrees import EarlierWorktrees
from mcp_workflows.scripts.arguments import check_args, decode_args
from mcp_workflows.scripts.reading import load_script
from mcp_workflows.scripts.saved import Library
from mcp_workflows.store.history import History
from mcp_workflows.workspace.access.project_folders import project_folders, projects_at
from mcp_workflows.workspace.allowed_folders import AllowedFolders
from mcp_workflows.workspace.commands.running import CommandResult


@dataclass(frozen=True)
class Plan:
    """A script with its args, settings and history. Whatever could refuse the launch has been checked."""

    script: Script
    args: Any
    settings: RunSettings
    choices: Choices
    folders: AllowedFolders
    library: Library
    history: History | None
    warnings: tuple[str, ...]
    run_id: str
    earlier: EarlierWorktrees = field(default_factory=EarlierWorktrees)
    bases: tuple[BaseChosen, ...] = ()
    landings: tuple[Landing, ...] = ()
    usage_before: Usage = NO_USAGE
    # What a dry run's commands gave.
    dry_results: dict[object, CommandResult | str] = field(default_factory=dict)

    @property
    def config(self) -> Config:
        return self.folders.config

    @property
    def directory(self) -> Path:
        return Path(self.settings.directory)

    def scope(self, path: str | None, access: Access, option: str) -> Scope:
        """The scope of the folder that a call's `option` names, or else of the run's folder.

        Raises `Refusal`.
        """
        if (path, access) not in self._scopes:
            directory = self.folders.allowed(self.directory, path, option) if path else self.directory
            self._scopes[path, access] = self.folders.scope(directory, access, web=self.settings.web)
        return self._scopes[path, access]

    @cached_property
    def mentions(self) -> Mentions:
        mentions = Mentions()
        mentions.allow(f"{self.script.source} {json.dumps(self.args)}")
        return mentions

    @cached_property
    def _scopes(self) -> dict[tuple[str | None, Access], Scope]:
        return {}

    def project_around(self, directory: Path) -> Path:
        """The top folder of the project around a folder. An entry of `workspaces` may hold many projects."""
        workspace = self.folders.root_of(directory)
        own = workspace if workspace == self.folders.project else projects_at(directory, workspace)[0]
        return project_folders(own)[-1]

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
        return self.folders.root_of(self.directory)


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
            script = load_script(plan.folders.script_path(plan.directory, path, plan.library.folders))
        case str(name) | {"name": str(name)}:
            script = plan.library.find(name, decode_args(given_args))
        case _:
            raise Refusal(
                "workflow() takes the name of a saved workflow, or {scriptPath}, and then its args."
            )
    args = decode_args(given_args)
    check_needs(script, plan.settings.access, web=plan.settings.web)
    check_search(script, plan.settings)
    check_args(script, args)
    # The script's args grant nothing here, as its caller may have made them from a diff.
    plan.mentions.allow(script.source)
    return script, args
