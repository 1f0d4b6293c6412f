"""The order of the checks. One that fails hides only those that depend on it."""

from collections.abc import Iterator

from mcp_workflows.cli.doctor import confinement, models, system, trials, workers
from mcp_workflows.cli.doctor.diagnosis import Diagnosis, broken, fine
from mcp_workflows.config.home import Home
from mcp_workflows.config.loading import load_config
from mcp_workflows.config.settings import Config
from mcp_workflows.domain.errors import Refusal


def examine(call_agent: bool) -> Iterator[Diagnosis]:
    home, config = Home.locate(), None
    try:
        config = load_config(home)
    except Refusal as refusal:
        yield broken("config", str(refusal), "Correct the file. Until then, every launch is refused.")
    else:
        absent = "" if home.config_file.exists() else " does not exist, so the defaults apply"
        yield fine("config", f"{home.config_file}{absent}")

    entries, unreadable = models.registered_entries()
    if config:
        yield from models.check_models(config, entries)
        for entry in entries:
            yield from models.check_entry(entry)
    yield from unreadable
    yield system.check_runs_folder(home)
    yield (scripts := confinement.check_scripts(config or Config()))
    yield from confinement.check_commands()
    yield system.check_git()
    if config and config.temporal:
        yield from workers.check_workers(config.temporal)
    scripts_run = scripts.status != "broken"
    if config and scripts_run:
        yield from system.check_saved_workflows(home, config)
    yield trials.check_server()
    if call_agent and config and scripts_run:
        yield trials.check_agent(config, entries)
