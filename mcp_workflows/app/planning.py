"""Checks a launch from end to end, so that whatever is refused is refused before anything is spent."""

import json
import os
from dataclasses import replace
from pathlib import Path

import anyio

from mcp_workflows.agents.providers import SAMPLING
from mcp_workflows.agents.routing import can_search, check_spec, default_model, expanded, fallback_models
from mcp_workflows.agents.skills import skill_folders
from mcp_workflows.app.ceilings import granted, inherit, settle
from mcp_workflows.app.resuming import first_workspace, resumed
from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Access, Grants
from mcp_workflows.domain.backend import MOCK
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.given_answers import GivenAnswers
from mcp_workflows.domain.launch import Choices, Launch
from mcp_workflows.domain.script import Script
from mcp_workflows.engine.plan import Plan, check_needs, check_search
from mcp_workflows.scripts.arguments import check_args, decode_args
from mcp_workflows.scripts.reading import load_script, read_script
from mcp_workflows.scripts.saved import Library, library_for
from mcp_workflows.store.history import History, read_history
from mcp_workflows.store.runs import StoredRun, new_run_id
from mcp_workflows.workspace.access.grants import checked_grants
from mcp_workflows.workspace.access.layers import commands_confined
from mcp_workflows.workspace.allowed_folders import AllowedFolders, located
from mcp_workflows.workspace.programs import INSIDE_AGENT


async def plan_launch(launch: Launch, home: Home, old: StoredRun | None, *, sampling: bool) -> Plan:
    if os.environ.get(INSIDE_AGENT):
        raise Refusal("A workflow's agent cannot start workflows. Do the task yourself.")
    config = load_config(home)
    history = await _history(old) if old else None
    if launch.answers is not None:
        _check_answers(launch)
        # An earlier dry run's answers would be replayed in place of these.
        history = history and replace(history, records=[each for each in history.records if not each.made_up])
    choices = _choices(launch, history, config)
    folders, directory = _folders(launch, choices, history, AllowedFolders(launch.project, home, config))
    choices = replace(choices, cwd=str(directory))
    library = library_for(folders.root_of(directory), home, config.extra_dirs, directory)
    args = decode_args(launch.args)
    about_script: list[str] = []
    script = _given_script(launch, folders, library) or (
        library.find(launch.name, args, about_script.append) if launch.name else None
    )
    if old and history:
        script = script or _old_script(old, history)
        args = _old_args(old) if launch.args is None else args
    if script is None:
        raise Refusal("There is nothing to run. Give a script, a script_path, or a saved workflow's name.")
    model = _model(launch, choices, history, folders, sampling=sampling)
    settings, warnings = settle(launch, choices, folders, directory, model)
    warnings += about_script
    check_needs(script, settings.access, web=settings.web)
    check_args(script, args)
    if config.temporal and _is_remote(model, config) and not launch.dry_run:
        from mcp_workflows.agents.remote.workers import reach_workers

        await reach_workers(config.temporal, directory)
    if settings.access is not Access.FULL and not commands_confined():
        warnings.append("This system cannot confine commands, so they are offered only at full access.")
    if settings.access is Access.WRITE and home.runs.is_relative_to(folders.root_of(directory)):
        warnings.append(
            f"{home.data_dir} lies in the workspace and is closed to agents, so commands cannot add or "
            "remove files directly in the folders above it. Set MCP_WORKFLOWS_HOME to a folder outside."
        )
    if settings.access is Access.READ and (choices.allowed_hosts or choices.pass_env or choices.write_paths):
        warnings.append(
            "--allow-host, --pass-env and --write-path do nothing at read access. Add --access write."
        )
    run_id, workspace = new_run_id(), folders.root_of(directory)
    first = history.started.settings if history else None
    scratch = (
        Path(first.scratch).name if first and first.scratch else history.started.run_id if history else run_id
    )
    settings = replace(
        settings,
        can_search=launch.dry_run or model == MOCK or can_search(expanded(model, config).model, config),
        answers=launch.answers,
        scratch=str(home.scratch_of(scratch)),
        workspace=str(workspace),
        key_workspace=str(workspace) if history is None else first_workspace(history, folders),
    )
    check_search(script, settings)
    if not config.temporal:
        config = config.model_copy(
            update={"read_paths": (*config.read_paths, *skill_folders(directory, workspace))}
        )
    folders = replace(
        folders, config=config, grants=users_grants(choices, folders), scratch=home.scratch_of(scratch)
    )
    plan = Plan(
        script, args, settings, granted(choices, settings), folders, library, history, tuple(warnings), run_id
    )
    return await resumed(plan, launch, old) if old else plan


def _check_answers(launch: Launch) -> None:
    if not launch.dry_run:
        raise Refusal("answers are only for a dry run. Add dry_run: true or --dry-run, or leave them out.")
    GivenAnswers(launch.answers or "")


async def _history(old: StoredRun) -> History:
    if old.is_live():
        raise Refusal(f"{old.folder.run_id} is still live. Wait for it to end, or stop it, and then resume.")
    return await anyio.to_thread.run_sync(read_history, StoredRun(old.folder).reader)


def users_grants(flags: Choices, folders: AllowedFolders) -> Grants:
    """The config's, and those of the user's flags."""
    config = folders.config
    grants = Grants(
        (*config.allowed_hosts, *(flags.allowed_hosts or ())),
        (*config.pass_env, *(flags.pass_env or ())),
        (*config.write_paths, *map(Path, flags.write_paths or ())),
        config.allow_loopback,
    )
    return checked_grants(grants, folders.home)


def _choices(launch: Launch, history: History | None, config: Config) -> Choices:
    given = launch.choices
    if given.write_paths:
        given = replace(
            given,
            write_paths=tuple(
                str(located(launch.project, path, "--write-path")) for path in given.write_paths
            ),
        )
    if history is None:
        return given
    old = history.started.choices
    # Trying a script on mock is no wish to stay on it.
    if old.model == MOCK and default_model(config):
        old = replace(old, model=None)
    # Only the user grants these, so a resume by an assistant does not inherit them.
    if not launch.from_user:
        old = replace(old, allowed_hosts=None, pass_env=None, write_paths=None)
    return inherit(given, old)


def _folders(
    launch: Launch, choices: Choices, history: History | None, folders: AllowedFolders
) -> tuple[AllowedFolders, Path]:
    if launch.from_user and launch.choices.cwd:
        folder = located(launch.project, launch.choices.cwd, "--cwd")
        folders = folders if folders.root_holding(folder) else replace(folders, project=folder)
        return folders, folders.directory(launch.project, str(folder), "--cwd")
    if launch.from_user and history:
        folders = replace(folders, project=Path(history.started.settings.project))
    return folders, folders.directory(folders.project, choices.cwd or ".", "The working directory")


def _given_script(launch: Launch, folders: AllowedFolders, library: Library) -> Script | None:
    if launch.script_path:
        if launch.from_user:
            return load_script(located(launch.project, launch.script_path, "The script"), launch.language)
        path = folders.script_path(launch.project, launch.script_path, library.folders)
        return load_script(path, launch.language)
    if launch.script is not None:
        return read_script(launch.script, launch.language)
    return None


def _old_script(old: StoredRun, history: History) -> Script:
    started = history.started
    script = load_script(old.folder.script(started.language), started.language)
    return replace(script, meta=replace(script.meta, name=script.meta.name or started.name))


def _old_args(old: StoredRun) -> object:
    try:
        return json.loads(old.folder.args.read_bytes())
    except (OSError, ValueError) as error:
        raise Refusal(f"{old.folder.args} cannot be read ({error}). Give args again.") from None


def _model(
    launch: Launch, choices: Choices, history: History | None, folders: AllowedFolders, *, sampling: bool
) -> str:
    config = folders.config
    old = history.started.settings if history else None
    earlier = old.model if old and not old.dry_run else None
    model = default_model(config, choices.model) or earlier or (SAMPLING if sampling else None)
    if launch.dry_run:
        return model or MOCK
    if model is None or (expanded(model, config).model == SAMPLING and not sampling):
        why = "No model is configured" if model is None else "The model is sampling"
        raise Refusal(
            f"{why}, and no MCP client that offers sampling is attached. Set a model with:\n"
            "  mcp-workflows config set model anthropic:claude-haiku-4-5\n"
            f"That writes {folders.home.config_file}; MCP_WORKFLOWS_MODEL and --model work too. Or: "
            "openai:…, google:…, ollama:…, claude-code or codex (no key), mock (placeholders)."
        )
    # A fallback that cannot be used would otherwise show only when it is needed.
    for spec in (model, *(fallback_models(config) if model != MOCK else ())):
        if _is_remote(spec, config):
            from mcp_workflows.agents.remote.backend import check_remote_model

            check_remote_model(expanded(spec, config).model)
        else:
            check_spec(spec, config)
    return model


def _is_remote(model: str, config: Config) -> bool:
    return config.temporal is not None and expanded(model, config).model != MOCK
