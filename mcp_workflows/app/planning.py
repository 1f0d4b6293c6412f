"""Checks a launch from end to end, so that whatever is refused is refused before anything is spent."""

import json
import os
from dataclasses import replace
from pathlib import Path

import anyio

from mcp_workflows.agents.coding import INSIDE_AGENT
from mcp_workflows.agents.providers import SAMPLING
from mcp_workflows.agents.remote.backend import check_remote_model, reach_workers
from mcp_workflows.agents.routing import check_spec, default_model, expanded
from mcp_workflows.app.ceilings import granted, inherit, settle
from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.access import Access
from mcp_workflows.domain.backend import MOCK
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.launch import Choices, Launch, RunSettings
from mcp_workflows.domain.script import Script
from mcp_workflows.domain.text import counted
from mcp_workflows.engine.plan import Plan, check_needs
from mcp_workflows.scripts.arguments import check_args, decode_args
from mcp_workflows.scripts.reading import load_script, read_script
from mcp_workflows.scripts.saved import Library
from mcp_workflows.store.history import History, read_history
from mcp_workflows.store.runs import RunStore, StoredRun
from mcp_workflows.workspace.changes import edited_since
from mcp_workflows.workspace.commands import commands_confined
from mcp_workflows.workspace.places import Places, holds_home, located


def library_for(project: Path, home: Home, config: Config) -> Library:
    return Library(None if holds_home(project) else project, home, config.extra_dirs)


async def plan_launch(launch: Launch, home: Home, old: StoredRun | None, *, sampling: bool) -> Plan:
    if os.environ.get(INSIDE_AGENT):
        raise Refusal("A workflow's agent cannot start workflows. Do the task yourself.")
    config = load_config(home)
    history = await _history(old) if old else None
    choices = _choices(launch, history, config)
    places, directory = _places(launch, choices, history, Places(launch.project, home, config))
    choices = replace(choices, cwd=str(directory))
    library = library_for(places.root_of(directory), home, config)
    script = _given_script(launch, places, library)
    args = decode_args(launch.args)
    if old and history:
        script = script or _old_script(old, history)
        args = _old_args(old) if launch.args is None else args
    if script is None:
        raise Refusal("There is nothing to run. Give a script, a script_path, or a saved workflow's name.")
    model = _model(launch, choices, history, places, sampling=sampling)
    settings, warnings = settle(launch, choices, places, directory, model)
    check_needs(script, settings.access, web=settings.web)
    check_args(script, args)
    if config.temporal and _is_remote(model, config) and not launch.dry_run:
        await reach_workers(config.temporal, directory)
    if settings.access is not Access.FULL and not commands_confined():
        warnings.append("This system cannot confine commands, so they are offered only at full access.")
    if settings.access is Access.WRITE and home.runs.is_relative_to(places.root_of(directory)):
        warnings.append(
            f"{home.data_dir} lies in the workspace and is closed to agents, so commands cannot add or "
            "remove files directly in the folders above it. Set MCP_WORKFLOWS_HOME to a folder outside."
        )
    if old and history:
        warnings += await _resume_warnings(history, settings, home)
        warnings += await anyio.to_thread.run_sync(_worktrees_left_behind, StoredRun(old.folder), history)
    return Plan(script, args, settings, granted(choices, settings), places, library, history, tuple(warnings))


async def _history(old: StoredRun) -> History:
    if old.is_live():
        raise Refusal(f"{old.folder.run_id} is still live. Wait for it to end, or stop it, and then resume.")
    return await anyio.to_thread.run_sync(read_history, old.reader)


def _choices(launch: Launch, history: History | None, config: Config) -> Choices:
    if history is None:
        return launch.choices
    old = history.started.choices
    # Trying a script on mock is no wish to stay on it.
    if old.model == MOCK and default_model(config):
        old = replace(old, model=None)
    return inherit(launch.choices, old)


def _places(launch: Launch, choices: Choices, history: History | None, places: Places) -> tuple[Places, Path]:
    if launch.from_user and launch.choices.cwd:
        folder = located(launch.project, launch.choices.cwd, "--cwd")
        places = places if places.root_holding(folder) else replace(places, project=folder)
        return places, places.directory(launch.project, str(folder), "--cwd")
    if launch.from_user and history:
        places = replace(places, project=Path(history.started.settings.project))
    return places, places.directory(places.project, choices.cwd or ".", "The working directory")


def _given_script(launch: Launch, places: Places, library: Library) -> Script | None:
    if launch.script_path:
        if launch.from_user:
            return load_script(located(launch.project, launch.script_path, "The script"), launch.language)
        path = places.script_path(launch.project, launch.script_path, library.folders)
        return load_script(path, launch.language)
    if launch.script is not None:
        return read_script(launch.script, launch.language)
    return library.find(launch.name) if launch.name else None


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
    launch: Launch, choices: Choices, history: History | None, places: Places, *, sampling: bool
) -> str:
    config = places.config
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
            f"That writes {places.home.config_file}; MCP_WORKFLOWS_MODEL and --model work too. Or: "
            "openai:…, google:…, ollama:…, claude-code or codex (no key), mock (placeholders)."
        )
    if _is_remote(model, config):
        check_remote_model(expanded(model, config).model)
    else:
        check_spec(model, config)
    return model


def _is_remote(model: str, config: Config) -> bool:
    return config.temporal is not None and expanded(model, config).model != MOCK


def _resumed_as(run_id: str, store: RunStore) -> str | None:
    """The latest resume of the run that got answers of its own."""
    for summary in store.summaries():
        real = summary.get("resumed_from") == run_id and not summary["dry_run"] and summary["model"] != MOCK
        if real and summary["agents"]["succeeded"] > summary["agents"]["replayed"]:
            return str(summary["run_id"])
    return None


async def _resume_warnings(history: History, settings: RunSettings, home: Home) -> list[str]:
    old, warnings = history.started, []
    if not old.settings.access.covers(settings.access) or (settings.web and not old.settings.web):
        warnings.append(f"{old.run_id} had less access. Launch without resuming it to have its calls redone.")
    if later := await anyio.to_thread.run_sync(_resumed_as, old.run_id, RunStore(home.runs)):
        warnings.append(
            f"{old.run_id} was already resumed as {later}, whose new answers this run does not have. "
            f"To reuse those too, resume {later} instead."
        )
    ours = (*home.private, home.worktrees)
    if settings.reuse == "finished" and (
        edited := await edited_since(Path(settings.directory), history.current_at, ours)
    ):
        warnings.append(
            f"The workspace was edited after {old.run_id} got its answers ({', '.join(edited)}), so "
            'they may be out of date. reuse: "verified" runs again the calls that saw what changed.'
        )
    return warnings


def _worktrees_left_behind(old: StoredRun, history: History) -> list[str]:
    """A call that runs again gets a new worktree, so this run's report would not list its old one."""
    if history.started.settings.access is Access.READ:
        return []
    outcomes = (record.outcome for record in history.records if record.succeeded)
    finished = {outcome.worktree.path for outcome in outcomes if outcome and outcome.worktree}
    left = [tree for tree in old.state().worktrees.values() if tree.kept and tree.path not in finished]
    if not left:
        return []
    where = counted(len(left), "worktree")
    return [f"The run before left unfinished work in {where}. See: mcp-workflows status {old.folder.run_id}"]
